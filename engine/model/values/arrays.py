"""numpy's scalars and arrays."""

import base64
import io
import zlib
from collections.abc import Callable
from importlib import import_module
from typing import Any

from ..errors import XComError
from .tags import Packed, Packer, previewed, tagged


def compress(data: bytes) -> str:
    return base64.b64encode(zlib.compress(data, 1)).decode()


def decompress(text: str) -> bytes:
    return zlib.decompress(base64.b64decode(text))


def is_number(scalar: Any) -> bool:
    """Whether a Python bool, int or float holds all of a numpy scalar."""
    return scalar.dtype.kind in "biuf" and scalar.dtype.itemsize <= 8


def pack_scalar(scalar: Any, _: Packer) -> Packed:
    if is_number(scalar):
        return tagged("numpy", [scalar.item(), scalar.dtype.name])
    return previewed("numpy scalar", _save(scalar), str(scalar))


def pack_array(array: Any, pack: Packer) -> Packed:
    if type(array).__name__ not in ("ndarray", "memmap"):
        raise XComError(f"XCom cannot hold a {type(array).__name__}. Return a plain numpy array.")
    if array.dtype.kind == "O":
        return tagged("object array", [pack(array.ravel().tolist()), list(array.shape)])
    return previewed("array", _save(array), repr(array))


def pack_bare(array: Any) -> Packed:
    """An array without its preview, which takes longer to make than all the rest."""
    return tagged("array", _save(array))


def _save(array: Any) -> str:
    file = io.BytesIO()
    import_module("numpy").save(file, array, allow_pickle=False)
    return compress(file.getvalue())


def _load(text: str) -> Any:
    return import_module("numpy").load(io.BytesIO(decompress(text)), allow_pickle=False)


def object_array(items: list[Any]) -> Any:
    """One dimension, even if the items are lists."""
    return import_module("numpy").fromiter(items, object, len(items))


READERS: dict[str, Callable[[Any], Any]] = {
    "array": _load,
    "numpy": lambda parts: import_module("numpy").dtype(parts[1]).type(parts[0]),
    "numpy scalar": lambda text: _load(text)[()],
    "object array": lambda parts: object_array(parts[0]).reshape(parts[1]),
}
