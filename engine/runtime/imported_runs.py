"""Taking runs and schedules from another scheduler into an engine that goes on scheduling meanwhile."""

from ..model.imported_history import TAKEN, DagPast, Offer, Verdict, digest
from ..model.records import CursorRow, RunRow
from ..model.states import RUN_ENDED, RunState
from ..store import writes
from .deletions import RunRemoval
from .edits import edit_run_now
from .runtime import Runtime


def advance_schedules(runtime: Runtime, dags: list[DagPast]) -> None:
    """Move each schedule on to where the other scheduler's stands, unless it is further already."""
    moved: list[CursorRow] = []
    for dag in dags:
        entry = runtime.catalog.find(dag.dag_id)
        if entry is None or dag.cursor is None:
            continue
        if entry.plan.cursor is None or entry.plan.cursor < dag.cursor:
            entry.plan.cursor = dag.cursor
            entry.plan.forget()
            runtime.driver.replan(entry.dag)
            moved.append((dag.dag_id, *dag.cursor))
    if moved:
        runtime.driver.write(writes.SaveRows(cursors=moved))


def judge(runtime: Runtime, offer: Offer) -> tuple[Verdict, RunRow | None]:
    """Say what would become of an offered run. The second value is the run that the home has under that id."""
    history = runtime.driver.history
    old = history.run(offer.run.dag_id, offer.run.run_id)
    if old is None:
        verdict = Verdict.KEPT if _is_taken(runtime, offer.run) else Verdict.ADDED
        return verdict, None
    imported = history.imported_digest(old.key)
    if imported == offer.digest:
        return Verdict.UNCHANGED, old
    if imported is not None and old.logical_date == offer.run.logical_date and _is_as(runtime, old, imported):
        return Verdict.UPDATED, old
    return Verdict.KEPT, old


def _is_taken(runtime: Runtime, row: RunRow) -> bool:
    """Whether another run has this one's date, or is about to be stored under its id."""
    planner = runtime.planner
    if planner.is_uncommitted(row.dag_id, row.run_id):
        return True
    return row.logical_date is not None and planner.is_taken(row.dag_id, row.logical_date)


def _is_as(runtime: Runtime, row: RunRow, imported_digest: str) -> bool:
    """Whether this engine has left a run as it was imported."""
    driver = runtime.driver
    edit = None if driver.is_dirty(row.key) else edit_run_now(driver, row.key)
    if edit is None:
        return False
    with edit:
        active = driver.core.runs.get(row.key)
        if active is not None and (active.row.state is not RunState.QUEUED or active.backfill is not None):
            return False
        return digest(row, edit.tasks) == imported_digest


def take_in(runtime: Runtime, offers: list[Offer]) -> list[Verdict]:
    """Have the next commit store the runs that are still wanted, and delete the staged rows of the others."""
    driver = runtime.driver
    verdicts: list[Verdict] = []
    taken: list[Offer] = []
    unwanted: list[int] = []
    for offer in offers:
        row = offer.run
        verdict, old = judge(runtime, offer)
        entry = runtime.catalog.find(row.dag_id)
        verdicts.append(verdict if entry else Verdict.KEPT)
        if entry is None or verdict not in TAKEN:
            unwanted.append(row.key)
            continue
        taken.append(offer)
        if old is not None:
            unwanted.append(old.key)
            driver.core.discard_queued(old.key)
        runtime.planner.claim(entry.plan, row)
        if row.state not in RUN_ENDED:
            driver.core.restore_run(row, driver.history.tasks(row.key))
    with RunRemoval(runtime, unwanted) as removal:
        removal.delete()
    driver.write(
        writes.SaveRows(runs=[offer.run for offer in taken]),
        writes.SaveImportedDigests({offer.run.key: offer.digest for offer in taken}),
    )
    # A caller that is killed cancels its command, and this must follow the commit all the same.
    driver.committed().add_done_callback(lambda _: runtime.past.ask_again())
    return verdicts
