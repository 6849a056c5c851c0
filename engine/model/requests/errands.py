"""Errands: work on an object store that the engine gives to a helper process, since it runs others' code."""

from msgspec import Struct

from ..records import RunRow
from .base import SlowRequest


class StoredXCom(Struct, array_like=True):
    """An XCom as the store has it, with its names."""

    dag_id: str
    run_id: str
    task_id: str
    map_index: int
    key: str
    text: str


class TryLog(Struct):
    """The log of a try: what its remote name is made of, and a file on this machine."""

    run: RunRow
    task_id: str
    map_index: int
    try_number: int
    path: str


class UploadLog(TryLog, tag=True):
    """See to it that the remote log has all that the file has."""


class FetchLog(TryLog, tag=True):
    """Write the remote log to the file. One that does not exist gives an empty file."""


class PurgeXCom(Struct, tag=True):
    """Have the XCom backend delete what it keeps for a value that is gone."""

    xcom: StoredXCom


Errand = UploadLog | FetchLog | PurgeXCom


class TakeErrand(SlowRequest[Errand]):
    """A helper has dealt with its last errand, and waits for the next."""

    failure: str | None
    """Why the last one failed, if it did."""


class TakeDiscardedXComs(SlowRequest[list[StoredXCom]]):
    """The values of the caller's earlier tries that have not been purged. Purging them is now up to the caller."""
