"""`ObjectStoragePath`: a path on S3, GCS, Azure or the disk, reached with one of our connections."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from importlib import import_module
from typing import Any, ClassVar, Self
from urllib.parse import urlsplit

from ..imports.providers import providers
from ..model.errors import AirflowException

_upath: Any = import_module("upath")
_Base: Any = import_module("upath.extensions").ProxyUPath


class _Store:
    """Stands for a file system until it is used, since a DAG file makes its paths as it loads."""

    def __init__(self, protocol: str, conn_id: str, options: dict[str, Any]) -> None:
        self.protocol_name = protocol
        self.conn_id = conn_id
        self.options = options

    @cached_property
    def fs(self) -> Any:
        if self.protocol_name in ("", "file", "local", "memory"):
            return import_module("fsspec").filesystem(self.protocol_name or "file", **self.options)
        for provider in providers().values():
            for module in map(import_module, provider.data.get("filesystems", ())):
                if self.protocol_name in module.schemes:
                    return module.get_fs(self.conn_id, self.options)
        raise AirflowException(
            f"No installed provider serves {self.protocol_name}:// paths. Install it with `tideloop providers install`."
        )

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(self.fs, name)


class ObjectStoragePath(_Base):
    """A path in object storage, with the methods of `pathlib.Path`.

    The connection is `conn_id`, or the user in `s3://conn_id@bucket/key`.
    """

    __version__: ClassVar[int] = 1
    sep: ClassVar[str] = "/"
    root_marker: ClassVar[str] = "/"
    conn_id: str | None

    def __init__(self, *parts: Any, conn_id: str | None = None, **options: Any) -> None:
        first = parts[0] if parts else ""
        if isinstance(first, ObjectStoragePath):
            conn_id = conn_id or first.conn_id
            parts = (first.__wrapped__, *parts[1:])
        elif (user := urlsplit(str(first)).username) is not None:
            conn_id = conn_id or user
            parts = (str(first).replace(f"{user}@", "", 1), *parts[1:])
        self.__wrapped__ = path = _upath.UPath(*parts, **options)
        self.conn_id = conn_id
        self._store = _Store(path.protocol, conn_id, dict(path.storage_options)) if conn_id else None
        if self._store is not None:
            path._fs_cached = self._store

    def _from_upath(self, path: Any, /) -> Self:
        twin = object.__new__(type(self))
        twin.__wrapped__ = path
        twin.conn_id = self.conn_id
        twin._store = self._store
        if self._store is not None:
            path._fs_cached = self._store
        return twin

    @property
    def fs(self) -> Any:
        return self.__wrapped__.fs if self._store is None else self._store.fs

    @property
    def bucket(self) -> str:
        return urlsplit(str(self.__wrapped__)).netloc

    container = bucket

    @property
    def key(self) -> str:
        return self.path.removeprefix(self.bucket).lstrip("/")

    @property
    def namespace(self) -> str:
        return f"{self.protocol}://{self.bucket}" if self.bucket else self.protocol

    def size(self) -> int:
        return self.fs.size(self.path)

    def checksum(self) -> int:
        return self.fs.checksum(self.path)

    def ukey(self) -> str:
        return self.fs.ukey(self.path)

    def read_block(self, offset: int, length: int, delimiter: bytes | None = None) -> bytes:
        return self.fs.read_block(self.path, offset, length, delimiter)

    def samestore(self, other: object) -> bool:
        if not isinstance(other, ObjectStoragePath):
            return False
        return (self.protocol, self.conn_id) == (other.protocol, other.conn_id)

    def sign(self, expiration: int = 100, **options: Any) -> str:
        return self.fs.sign(self.path, expiration=expiration, **options)

    def copy(self, dst: Any, recursive: bool = False) -> Any:
        target = dst if isinstance(dst, ObjectStoragePath) else ObjectStoragePath(dst)
        if self.is_dir() and not recursive:
            raise IsADirectoryError(f"{self} is a folder. Pass recursive=True.")
        if self.is_file() and target.is_dir():
            target /= self.name
        return target._from_upath(self.__wrapped__.copy(target.__wrapped__))

    def move(self, path: Any, recursive: bool = False) -> Any:
        target = self.copy(path, recursive)
        self.fs.rm(self.path, recursive=recursive)
        return target

    def tl_with_path(self, render: Callable[[str], str]) -> Self:
        """A copy whose path has been rendered as a template."""
        return type(self)(render(str(self.__wrapped__)), conn_id=self.conn_id, **self.storage_options)

    def serialize(self) -> dict[str, Any]:
        return {"path": str(self.__wrapped__), "conn_id": self.conn_id, "kwargs": dict(self.storage_options)}

    @classmethod
    def deserialize(cls, data: dict[str, Any], version: int) -> Self:
        return cls(data["path"], conn_id=data["conn_id"], **data["kwargs"])

    def __reduce__(self) -> tuple[Any, ...]:
        return self.deserialize, (self.serialize(), self.__version__)

    def __str__(self) -> str:
        text = str(self.__wrapped__)
        return text.replace("://", f"://{self.conn_id}@", 1) if self.conn_id else text
