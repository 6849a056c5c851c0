"""Receipts, which keep the next engine from applying again what an attempt in a process has told this one.

A worker repeats a call that got no answer, and an outcome whose commit it did not hear of. The engine may have
died just after that commit, so a receipt goes into the same one. Each task keeps only its latest of either kind.
"""

from collections.abc import Generator
from contextlib import contextmanager
from contextvars import ContextVar

import msgspec

from ..model.records import Order
from ..store import writes
from ..store.rows import COUNTS_OWNER
from .driver import Driver

END = -1
"""Stands for a call's number in the receipt for an attempt's end."""


class Stored(msgspec.Struct, array_like=True):
    job: str
    call: int
    run: int | None = None
    """The key of the run that the call has started."""


class Receipt:
    """The receipt for one call, or the end, of one attempt."""

    def __init__(self, driver: Driver, order: Order, job: str, call: int) -> None:
        self.is_due = True
        self._driver = driver
        self._run = order.run.key
        self._key = f"{'end' if call == END else 'call'} {order.task.name if order.task else ''}"
        self._job = job
        self._call = call

    def issue(self, run: int | None = None) -> None:
        """Add the receipt to the next commit. Await nothing between the change and this."""
        if self.is_due and self._run in self._driver.core.runs:
            self.is_due = False
            value = msgspec.json.encode(Stored(self._job, self._call, run)).decode()
            self._driver.write(writes.SaveState(self._run, COUNTS_OWNER, self._key, value, None))

    def find(self) -> Stored | None:
        """Return the receipt if an engine has committed it."""
        text = self._driver.state_store.get(self._run, COUNTS_OWNER, self._key, 0)
        stored = None if text is None else msgspec.json.decode(text, type=Stored)
        return stored if stored and (stored.job, stored.call) == (self._job, self._call) else None


_PENDING: ContextVar[Receipt | None] = ContextVar("tideloop_pending_receipt", default=None)


@contextmanager
def pending(receipt: Receipt) -> Generator[None]:
    """Offer the receipt to the work that this block starts."""
    token = _PENDING.set(receipt)
    try:
        yield
    finally:
        _PENDING.reset(token)


def issue_pending(run: int | None = None) -> None:
    """Issue the receipt of the call that the change just made is for, if it is for one."""
    receipt = _PENDING.get()
    if receipt is not None:
        receipt.issue(run)
