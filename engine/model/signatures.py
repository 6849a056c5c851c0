"""Reading what a user's function takes and returns.

From Python 3.14, an annotation may name what is imported only under TYPE_CHECKING, and reading it then raises.
"""

import inspect
import sys
from collections.abc import Callable
from typing import Any

if sys.version_info >= (3, 14):
    from annotationlib import Format

    _AS_TEXT: dict[str, Any] = {"annotation_format": Format.STRING}
else:
    _AS_TEXT: dict[str, Any] = {}


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    """`inspect.signature`. Where an annotation cannot be evaluated, all are given as text."""
    try:
        return inspect.signature(function)
    except NameError:
        return inspect.signature(function, **_AS_TEXT)
