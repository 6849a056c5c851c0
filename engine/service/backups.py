"""A backup is a folder with the store, its key and the settings, and so is itself a home."""

import os
import re
import shutil
import tempfile
import time
from collections.abc import Generator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from ..model.errors import AirflowBadRequest, AlreadyExists, HomeError, HomeTaken
from ..model.settings import Settings
from ..store.checks import check
from ..store.errors import StoreError
from ..store.files import copy_store, replace_durably, write_durably
from ..store.logs import Logs
from ..store.offline import prepare_copy, remove_wal
from ..store.vault import read_keys, write_keys
from .home import LockFile, prepare

_SETTINGS = "tideloop.toml"
_KEY_SETTING = re.compile(rb"""(?im)^(\xef\xbb\xbf)?([ \t"']*secret.key.file)""")


def check_store(settings: Settings, quick: bool) -> list[str]:
    """List what is wrong with the home's store and its key. This blocks, and changes nothing."""
    return check(settings.store_file, settings.key_file, quick)


def back_up(settings: Settings, target: Path, with_key: bool) -> None:
    """Copy the store, its key and the settings into a new folder.

    This blocks. It only reads the home, whether or not an engine is running there.
    """
    if not settings.store_file.is_file():
        raise HomeError(
            f"There is no store at {settings.store_file}. Set TIDELOOP_HOME to the home to back up."
        )
    with _failing_as(f"Cannot back up to {target}"):
        if os.path.lexists(target) and (not target.is_dir() or any(target.iterdir())):
            raise AlreadyExists(f"{target} already exists. Give the backup a folder that is new or empty.")
        target.parent.mkdir(parents=True, exist_ok=True)
        # The store takes its name last, so a folder that has one is a whole backup.
        with tempfile.TemporaryDirectory(".partial", ".", _made(target)) as folder:
            copy = Settings(home=folder).store_file
            while True:
                keys = read_keys(settings.key_file)
                copy_store(settings.store_file, copy)
                if keys == read_keys(settings.key_file):  # else a rotation came in between
                    break
            if problems := check(copy, None, rows=False):
                raise HomeError(f"No backup was made. {problems[0]}")
            backup = Settings(home=str(target))
            if keys and with_key:
                write_keys(backup.key_file, keys)
            with suppress(FileNotFoundError):
                # Served as a home, the backup must use its own key, and never rotate the original's.
                text = Path(settings.home, _SETTINGS).read_bytes()
                write_durably(target / _SETTINGS, _KEY_SETTING.sub(rb"\1# \2", text))
            replace_durably(copy, backup.store_file)


def restore(settings: Settings, source: Path, pause: bool) -> Path | None:
    """Put a backup of any format in the place of the store, and return the folder that the former store moved to.

    This blocks. The result is None if the home had no store.
    """
    backup = Settings(home=str(source if source.is_dir() else source.parent))
    store = backup.store_file if source.is_dir() else source
    if store.resolve() == settings.store_file.resolve():
        raise AirflowBadRequest(f"{source} is the home itself. Name a backup.")
    key_file = backup.key_file if backup.key_file.exists() else settings.key_file
    if problems := check(store, key_file, rows=False):
        raise AirflowBadRequest(f"Nothing was restored. {problems[0]}")
    prepare(settings)
    with closing(LockFile(settings.home, "leader.lock")) as lock, _failing_as(f"Cannot restore {source}"):
        if not lock.try_lock():
            raise HomeTaken(
                f"An engine is running on {settings.home}. Stop it, and any that stands by, first."
            )
        with tempfile.TemporaryDirectory(".partial", ".", settings.home) as folder:
            draft = Settings(home=folder).store_file
            copy_store(store, draft)
            prepare_copy(draft, _last_logged_run(settings.home), pause)
            former = _set_aside(settings)
            # With both keys in place, a crash at any step leaves a store that can be read.
            keys = read_keys(key_file)
            old_keys = read_keys(settings.key_file)
            is_new_key = bool(keys) and keys != old_keys
            if is_new_key:
                write_keys(settings.key_file, keys + old_keys)
            remove_wal(settings.store_file)
            replace_durably(draft, settings.store_file)
            if is_new_key:
                write_keys(settings.key_file, keys)
        theirs = Path(backup.home, _SETTINGS)
        ours = Path(settings.home, _SETTINGS)
        if theirs.exists() and not ours.exists():
            write_durably(ours, theirs.read_bytes())
    return former


def _last_logged_run(home: str) -> int:
    """The highest key that a log is named by. No new run may take the key of a run which the backup lacks."""
    return max((max(folder) for folder in Logs(home).files()), default=0)


def _set_aside(settings: Settings) -> Path | None:
    """Keep the present store's files in a new folder. It may be too damaged for SQLite to copy."""
    if not settings.store_file.exists():
        return None
    folder = tempfile.mkdtemp(prefix=time.strftime("replaced-%Y%m%d-%H%M%S-"), dir=settings.home)
    former = Settings(home=folder)
    for suffix in ("", "-wal"):
        old = f"{settings.store_file}{suffix}"
        kept = f"{former.store_file}{suffix}"
        if os.path.exists(old):
            try:
                os.link(old, kept)
            except OSError:
                shutil.copy(old, kept)
    if keys := read_keys(settings.key_file):
        write_keys(former.key_file, keys)
    return Path(folder)


def _made(folder: Path) -> Path:
    folder.mkdir(0o700, exist_ok=True)
    return folder


@contextmanager
def _failing_as(message: str) -> Generator[None]:
    try:
        yield
    except (OSError, StoreError) as error:
        raise HomeError(f"{message}: {error}.") from error
