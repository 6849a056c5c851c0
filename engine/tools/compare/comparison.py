"""The two comparisons: a folder in Airflow and in Tideloop, and two folders in Tideloop."""

import json
import os
import re
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

import msgspec
from msgspec.structs import replace

from ...authoring.configuration import verify_settings
from ...model.errors import TideloopError
from ...model.masking import Masker, secrets_in
from ...model.settings import Settings
from .differences import Difference, Kind, dags_in, differences
from .probe.outline import UNRENDERED
from .sides import FileOutline, Folder, Outlines


class Skipped(msgspec.Struct, frozen=True):
    """Something that could not be compared."""

    place: str
    reason: str


class Comparison(msgspec.Struct):
    before: str
    after: str
    dags: int
    """How many both sides have."""
    tasks: int
    differences: list[Difference]
    skipped: list[Skipped]


def compare_with_airflow(path: str, python: str, airflow_home: str, settings: Settings) -> Comparison:
    verify_settings(settings)
    folder = Folder(path, settings, _this_minute())
    ours = folder.in_tideloop()
    release, theirs = folder.in_airflow(python, airflow_home)
    found = differences(theirs, ours, same_engine=False)
    return _conclude((f"Airflow {release}", "Tideloop"), theirs, ours, found, ours, folder.in_tideloop)


def compare_folders(old_path: str, new_path: str, settings: Settings) -> Comparison:
    """Show what changes, for a home in which every DAG of the old folder is up to date."""
    verify_settings(settings)
    now = _this_minute()
    old_folder = Folder(old_path, settings, now)
    new_folder = Folder(new_path, settings, now)

    def outline_old(files: list[str]) -> Outlines:
        return _as_if_in(new_folder, old_folder, old_folder.in_tideloop(files, latest={}))

    old = outline_old([])
    latest = {dag_id: dag.latest for dag_id, (_, dag) in dags_in(old).items()}
    new = _as_if_in(new_folder, old_folder, new_folder.in_tideloop(latest=latest))
    found = differences(old, new, same_engine=True)
    return _conclude((old_path, new_path), old, new, found, old, outline_old)


def _this_minute() -> datetime:
    return datetime.now(UTC).replace(second=0, microsecond=0)


def _as_if_in(new: Folder, old: Folder, outlines: Outlines) -> Outlines:
    """Rewrite paths in the old folder as paths in the new, so that where a checkout lies is no difference."""
    roots = [old.root, new.root]
    if all(os.path.basename(root) == "dags" for root in roots):
        roots = [os.path.dirname(root) for root in roots]
    old_root, new_root = (json.dumps(root)[1:-1] for root in roots)
    either = "|".join(
        map(re.escape, sorted((old_root, new_root), key=len, reverse=True))
    )  # One may hold the other.
    text = re.sub(rf"(?:{either})(?![\w.-])", lambda _: new_root, json.dumps(msgspec.to_builtins(outlines)))
    return msgspec.convert(json.loads(text), dict[str, FileOutline])


def _conclude(
    names: tuple[str, str],
    before: Outlines,
    after: Outlines,
    found: list[Difference],
    first: Outlines,
    outline_again: Callable[[list[str]], Outlines],
) -> Comparison:
    """Set aside what differs even between two loads on one side, and mask the secrets in the rest.

    `first` is the side that was loaded first. Its second load comes last, so the other's clock lies between the two.
    """
    old_dags = dags_in(before)
    new_dags = dags_in(after)
    if not (old_dags or new_dags or found):
        raise TideloopError("Neither side has a DAG that loads. `tideloop check` says why.")
    files = sorted({each.file for each in found if each.dag_id and each.file in first})
    again = outline_again(files) if files else {}
    unsteady = differences({file: first[file] for file in again}, again, same_engine=False)
    varying = {
        each.place for each in unsteady if each.kind not in (Kind.FILE, Kind.DAG, Kind.TASK, Kind.EDGE)
    }
    masker = _masker(before, after)
    skipped = [
        Skipped(file, f"It loads on neither side. {masker.redact(outline.error)}")
        for file, outline in after.items()
        if outline.error and file in before and before[file].error
    ]
    skipped += (
        Skipped(_dotted(each.dag_id, each.task_id, each.name), "It changes from one load to the next.")
        for each in found
        if each.place in varying
    )
    shared = [
        (dag_id, old_dags[dag_id][1], dag) for dag_id, (_, dag) in new_dags.items() if dag_id in old_dags
    ]
    skipped += (
        Skipped(_dotted(dag_id, task_id, name), "Neither side can render it without a real run.")
        for dag_id, old, new in shared
        for task_id, task in new.tasks.items()
        for name, value in task.rendered.items()
        if value == UNRENDERED and task_id in old.tasks and old.tasks[task_id].rendered.get(name) == value
    )
    kept = [_masked(each, masker) for each in found if each.place not in varying]
    tasks = sum(len(old.tasks.keys() & new.tasks.keys()) for _, old, new in shared)
    return Comparison(*names, len(shared), tasks, kept, skipped)


def _dotted(*parts: str | None) -> str:
    return ".".join(filter(None, parts))


def _masker(*sides: Outlines) -> Masker:
    read = (each for side in sides for outline in side.values() for each in outline.secrets)
    return Masker(secret for name, value in read for secret in secrets_in(value, name))


def _masked(difference: Difference, masker: Masker) -> Difference:
    name = "" if difference.kind is Kind.EDGE else difference.name or ""

    def mask(value: Any) -> Any:
        return masker.redact(value, name)

    return replace(difference, before=mask(difference.before), after=mask(difference.after))
