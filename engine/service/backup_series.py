"""A series of backups in a folder or an object store: adding one, dropping the oldest, and fetching the latest.

The daemon runs this module as a process, so that a store's libraries and a hung upload stay outside it.
"""

import re
import shutil
import sys
import tempfile
from collections.abc import Generator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from ..model.errors import AirflowBadRequest, HomeError, TideloopError, describe
from ..model.instants import Micros, to_datetime
from ..model.masking import redact_urls
from ..model.settings import Settings
from .backups import back_up, restore

_NAME = re.compile(r"(\d{6,})-\d{8}T\d{6}Z-([0-9a-f]{8})")
_STORE = Settings().store_file.name


class Job(msgspec.Struct):
    settings: Settings
    home_id: str
    now: Micros


class _Backup(NamedTuple):
    number: int
    """Backups are ordered by this and not by their time, since a clock may have been wrong."""
    home_id: str
    folder: Any

    @property
    def is_whole(self) -> bool:
        return (self.folder / _STORE).exists()


def add_to_series(job: Job) -> None:
    """Back up to the setting `backup_to`, and then delete all but the latest `backup_keep`."""
    settings = job.settings
    place = settings.backup_to
    with _reaching(place):
        root = _path(place, settings.home)
        earlier = _series(root)
        if any(each.home_id != job.home_id for each in earlier):
            # Otherwise a new, empty home would push out the backups that it was meant to be restored from.
            raise HomeError(
                f"{place} has the backups of another home. Restore from it, or set backup_to to another place."
            )
        number = earlier[-1].number + 1 if earlier else 1
        target = root / f"{number:06}-{to_datetime(job.now):%Y%m%dT%H%M%SZ}-{job.home_id}"
        if isinstance(target, Path):
            back_up(settings, target, settings.backup_with_key)
        else:
            with tempfile.TemporaryDirectory(".partial", ".", settings.home) as draft:
                back_up(settings, Path(draft), settings.backup_with_key)
                _copy(Path(draft), target)
        whole = [each for each in reversed(earlier) if each.is_whole]
        for backup in set(earlier) - set(whole[: settings.backup_keep - 1]):
            # The store goes first, so that what a crash leaves is not taken for a whole backup.
            (backup.folder / _STORE).unlink(missing_ok=True)
            _remove(backup.folder)


def restore_from(settings: Settings, place: str, pause: bool) -> Path | None:
    """Restore a backup, or the latest of a series. Return the folder that the former store moved to."""
    with tempfile.TemporaryDirectory() as copy:
        with _reaching(place):
            source = _path(place, ".")
            if not (source.is_file() or (source / _STORE).exists()):
                whole = [each.folder for each in _series(source) if each.is_whole]
                if not whole:
                    raise AirflowBadRequest(
                        f"Nothing was restored. There is no store in {place}, nor a backup."
                    )
                source = whole[-1]
            if not isinstance(source, Path):
                _copy(source.parent if source.is_file() else source, Path(copy))
                source = Path(copy)
        return restore(settings, source, pause)


def _path(place: str, base: str) -> Any:
    if "://" in place:
        return import_module("upath").UPath(place)
    return (base / Path(place).expanduser()).absolute()


def _series(root: Any) -> list[_Backup]:
    """List the backups in a place, oldest first. Whatever else lies there is left alone."""
    if not root.exists():
        return []
    named = ((_NAME.fullmatch(folder.name), folder) for folder in root.iterdir())
    return sorted(
        (_Backup(int(name[1]), name[2], folder) for name, folder in named if name),
        key=lambda each: each.number,
    )


def _copy(source: Any, target: Any) -> None:
    """Copy a backup's files, the store last."""
    for file in sorted(source.iterdir(), key=lambda each: each.name == _STORE):
        with file.open("rb") as reader, (target / file.name).open("wb") as writer:
            shutil.copyfileobj(reader, writer, 8 << 20)


def _remove(folder: Any) -> None:
    if isinstance(folder, Path):
        shutil.rmtree(folder)
    elif folder.exists():
        folder.fs.rm(folder.path, recursive=True)


@contextmanager
def _reaching(place: str) -> Generator[None]:
    """Turn the errors of any store's library into one of ours."""
    try:
        yield
    except TideloopError:
        raise
    except ImportError as error:
        advice = "Install its fsspec package, as in `tideloop install s3fs`."
        raise HomeError(f"{redact_urls(place)} cannot be used: {error}. {advice}") from error
    except Exception as error:
        raise HomeError(f"{redact_urls(place)} cannot be used. {describe(error)}") from error


if __name__ == "__main__":
    try:
        add_to_series(msgspec.json.decode(sys.stdin.buffer.read(), type=Job))
    except TideloopError as error:
        sys.exit(str(error))
