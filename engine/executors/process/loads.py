"""The jobs that the engine gives to a fresh fork, and what a load answers."""

import os

import msgspec

from ...loading.calls import Variation
from ...loading.steps import Step
from ...model.files import Signature
from ...model.records import Command, Order
from ...model.settings import Settings
from .frames import encode


class Source(msgspec.Struct, array_like=True):
    path: str
    folders: list[str]
    is_copy: bool = False
    """The folders are a Dask worker's copies of those that the settings name."""
    python_path: list[str] = []
    """A Dask worker's copies of the folders on the engine's `PYTHONPATH`. They go first on `sys.path`."""


class Job(msgspec.Struct, array_like=True, tag=True):
    """The first message to a fresh fork. `worker.py` lists what carries out each kind."""


class FileJob(Job):
    """A job that begins by loading a file."""

    source: Source


class WatchedJob(FileJob):
    """A job whose load is watched. It may leave at an import, to be begun again in another parent."""

    asks: bool = False
    """It leaves at a library that its parent lacks."""
    is_loose: bool = False
    """Its parent may hold other files' libraries too."""


class LoadFile(WatchedJob):
    """Describe the file's DAGs, and stay as the parent of its attempts if that would change nothing."""


class CheckFile(WatchedJob):
    """Report what `tideloop check` says of the file."""


class RenderTask(WatchedJob):
    """Report a task's rendered fields."""


class ServeTimetables(FileJob):
    """Answer questions about the file's timetables."""


class ServeListeners(FileJob):
    """Call the listeners of the plugin that stands in the place of the file."""


class ServeErrands(FileJob):
    """Do the engine's errands on object stores. The DAG folder stands in the place of the file."""


class RunTriggers(FileJob):
    """Run the triggers of the file's deferred tasks."""

    loads_file: bool


class HoldLibraries(FileJob):
    """Make these imports as the file would, and stay as a parent."""

    steps: list[Step]


class HoldListed(FileJob):
    """Import these modules of the setting `preload_modules`, and stay as a parent."""

    modules: list[str]


class RunAttempt(FileJob):
    order: Order


class RunCommand(Job):
    """Run a script for a task that is itself in the engine's process."""

    command: Command


class Loaded(msgspec.Struct, array_like=True):
    """The answer to a job that loads a file or imports libraries."""

    specs: bytes = encode([])
    """Still encoded: most loads give the same specs as the last, and those need no decoding."""
    error: str | None = None
    read: dict[bytes, Signature] = {}
    can_fork: bool = False
    variations: list[Variation] = []
    steps: list[Step] = []
    """The imports that could be made ahead for the file, or that a parent has made."""
    has_left: bool = False
    """It stopped at an import, because its parent holds too little or too much."""
    cpu_seconds: float = 0.0
    costs: dict[str, float] = {}
    """The seconds that each of a parent's new imports took."""
    steering: list[str] = []
    """The modules of a parent's that changed the environment or `sys.path`."""
    refused: str | None = None
    """The module that a parent could not hold. `error` says why."""
    late_imports: list[str] = []
    """The libraries that a checked file leaves for its tasks to import."""

    @property
    def inputs(self) -> dict[str, Signature]:
        return {os.fsdecode(path): version for path, version in self.read.items()}


def load_timeout_message(settings: Settings) -> str:
    return (
        f"The file took over {settings.load_timeout:g} s to load. "
        "Move slow work into a task, or raise the setting load_timeout."
    )
