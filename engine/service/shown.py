"""Masking what is stored whole for tasks to read, on its way to people: conf, XComs and the extras of events.

The work is done on a thread, since one value may take many megabytes.
"""

import json
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from msgspec.structs import replace

from ..model import values
from ..model.assets import EventRow
from ..model.masking import Masker
from ..model.results import FoundXCom, RunDetails
from ..runtime.runtime import Runtime

T = TypeVar("T")


async def runs(runtime: Runtime, found: Sequence[RunDetails]) -> list[RunDetails]:
    """Mask the conf of each run. A brief run has only the start of its text."""
    keys = [run.key for run in found if run.conf_text != "{}"]
    if not keys:
        return list(found)

    def shown(masker: Masker, run: RunDetails) -> RunDetails:
        try:
            text = masker.redact_json(run.conf_text)
        except ValueError:
            return replace(run, conf_text=masker.redact_start(run.conf_text))
        if text == run.conf_text:
            return run
        return replace(run, conf_text=text, conf=run.conf and json.loads(text))

    return await _masking(runtime, keys, lambda masker: [shown(masker, run) for run in found])


async def xcom(runtime: Runtime, run: int, key: str, text: str) -> str:
    """Mask an encoded XCom. One that has a secret comes back as plain JSON."""
    return await _masking(runtime, [run], lambda masker: masker.redact_json(text, key, values.readable))


async def mask_xcoms(runtime: Runtime, found: Sequence[FoundXCom]) -> None:
    """Mask XComs in place, also those of which only the start was read."""

    def mask(masker: Masker) -> None:
        for each in found:
            if len(each.text) == each.size:
                each.text = masker.redact_json(each.text, each.key, values.readable)
                each.size = len(each.text)
            elif (preview := values.preview(each.text)) is not None:
                each.text = json.dumps(masker.redact(preview, each.key))
                each.size = len(each.text)
            else:
                each.text = masker.redact_start(each.text, each.key)

    await _masking(runtime, _run_keys(runtime, found), mask)


async def asset_events(runtime: Runtime, found: Sequence[EventRow]) -> list[EventRow]:
    """Mask the extra of each event."""

    def shown(masker: Masker) -> list[EventRow]:
        return [replace(row, extra=masker.redact_json(row.extra)) for row in found]

    with_extras = [row for row in found if row.extra != "{}"]
    return await _masking(runtime, _run_keys(runtime, with_extras), shown) if with_extras else list(found)


def _run_keys(runtime: Runtime, found: Iterable[FoundXCom | EventRow]) -> list[int]:
    names = {(each.dag_id, each.run_id) for each in found if each.dag_id and each.run_id}
    rows = (runtime.driver.history.run(*name) for name in names)
    return [row.key for row in rows if row is not None]


async def _masking(runtime: Runtime, run_keys: list[int], work: Callable[[Masker], T]) -> T:
    with runtime.driver.known_secrets.of_runs(run_keys):
        return await runtime.infra.threads.run(work, runtime.driver.masker)
