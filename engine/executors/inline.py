"""Moved to `host`, `loop`, `thread` and `services`."""

from .host import InlineHost as InlineHost
from .loop import LoopAttempt as LoopAttempt
from .loop import guarding_subtasks as guarding_subtasks
from .services import Workshop as Workshop
from .thread import ThreadAttempt as ThreadAttempt
