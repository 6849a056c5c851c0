"""What can be done to a DAG, a run or a task. A GET gives the dialog with its preview, and a POST does it."""

from contextlib import suppress
from typing import Annotated, Any, TypeVar

import fastapi
from fastapi import APIRouter, Response

from ...model.errors import AirflowBadRequest, counted
from ...model.plans import Hearing, paused_dags, runs_in_words, seal
from ...model.records import task_key
from ...model.states import RunState, RunType, TaskState
from ...model.views import TaskRef
from .params import form_fields, read_object
from .trigger import trigger_run
from .view import Fields, Still, View

State = TypeVar("State", TaskState, RunState)
router = APIRouter(prefix="/actions")
Index = Annotated[int, fastapi.Query(ge=-1, le=2**31)]
_REACH = ("past", "future", "upstream", "downstream")


@router.post("/pause")
async def pause(view: Still, dag_id: str) -> Response:
    backfills = await view.who.do(view.services.dags.pause, dag_id)
    also = "".join(f" The backfill #{each} waits too." for each in backfills)
    return view.done(f"{dag_id} is paused. What is running goes on.{also}")


@router.get("/unpause")
async def unpause_dialog(view: Still, dag_id: str) -> Response:
    plan = await view.services.dags.preview_unpause(dag_id)
    return view.page("dialogs/unpause", plan=plan, seal=seal(plan), runs=runs_in_words(plan.starts))


@router.post("/unpause")
async def unpause(view: Still, dag_id: str) -> Response:
    confirmed = (await view.fields()).get("confirmed")
    started = await view.who.do(view.services.dags.unpause, dag_id, confirmed=confirmed)
    return view.done(f"{dag_id} is active, and starts {runs_in_words(started)} now.")


@router.get("/trigger")
async def trigger_dialog(view: Still, dag_id: str) -> Response:
    card = await view.services.directory.dag_card(dag_id)
    plan = await view.services.dags.preview_unpause(dag_id) if card.is_paused else None
    backlog = plan and (", ".join(plan.parts()) or "no runs")
    fields = form_fields(card.spec.params, view.when)
    return view.page("dialogs/trigger", card=card, fields=fields, backlog=backlog, seal=plan and seal(plan))


@router.post("/trigger")
async def trigger(view: Still, dag_id: str) -> Response:
    services = view.services
    form = await view.fields()
    if "unpause" in form and "confirmed" in form:
        await services.dags.check_unpause(dag_id, form["confirmed"])
    run = await trigger_run(view, dag_id, form)
    if isinstance(run, Response):
        return run
    if "unpause" in form:
        await view.who.do(services.dags.unpause, dag_id)
    return view.done(f"{dag_id} was triggered.", view.to.run(dag_id, run.run_id))


@router.api_route("/clear", methods=["GET", "POST"])
async def clear(
    view: Still, dag_id: str, run_id: str, task_id: str | None = None, index: Index = -1
) -> Response:
    form = await view.fields()
    is_preview = view.request.method == "GET"
    chosen = _checkboxes(form, (*_REACH, "recursive", "only_failed"), "downstream" if task_id else "")
    tasks = None if task_id is None else [task_key(task_id, index)]
    cleared = await view.who.do(
        view.services.repair.clear,
        dag_id,
        tasks,
        run_id=run_id,
        preview=is_preview,
        confirmed=form.get("confirmed"),
        **chosen,
    )
    if not is_preview:
        return view.done(f"{counted(len(cleared), 'task instance')} cleared.{_waits(cleared)}")
    return _preview(view, "clear", dag_id, run_id, task_id, index, cleared, chosen=chosen)


@router.api_route("/mark", methods=["GET", "POST"])
async def mark_task(view: Still, dag_id: str, run_id: str, task_id: str, index: Index = -1) -> Response:
    form = await view.fields()
    is_preview = view.request.method == "GET"
    chosen = _checkboxes(form, _REACH)
    state = _state(form, TaskState.SUCCESS, TaskState.FAILED, TaskState.SKIPPED)
    changed = await view.who.do(
        view.services.repair.mark_task,
        (dag_id, run_id),
        task_id,
        state,
        map_index=index,
        preview=is_preview,
        confirmed=form.get("confirmed"),
        **chosen,
    )
    if not is_preview:
        marked = sum(task.becomes is not None for task in changed)
        cleared = f", and {len(changed) - marked:,} cleared" if marked < len(changed) else ""
        return view.done(f"{counted(marked, 'task instance')} marked {state}{cleared}.{_waits(changed)}")
    return _preview(view, "mark", dag_id, run_id, task_id, index, changed, chosen=chosen, state=state)


@router.api_route("/mark-run", methods=["GET", "POST"])
async def mark_run(view: Still, dag_id: str, run_id: str) -> Response:
    repair = view.services.repair
    form = await view.fields()
    state = _state(form, RunState.SUCCESS, RunState.FAILED)
    if view.request.method == "GET":
        plan = await repair.preview_mark_run((dag_id, run_id), state)
        paused = paused_dags(plan.teardowns)
        return view.page(
            "dialogs/mark_run", run_id=run_id, state=state, plan=plan, seal=seal(plan), paused=paused
        )
    run = await view.who.do(repair.mark_run, (dag_id, run_id), state, confirmed=form.get("confirmed"))
    return view.done(f"The run is marked {state}{'' if run.ended_at else ', and ends after its teardowns'}.")


@router.api_route("/asset-event", methods=["GET", "POST"])
async def asset_event(view: Still, asset: str) -> Response:
    assets = view.services.assets
    if view.request.method == "GET":
        plan = await assets.preview_asset_event(asset)
        return view.page("dialogs/event", plan=plan, seal=seal(plan), starting=plan.having(Hearing.STARTS))
    form = await view.fields()
    extra = read_object("extra", form.get("extra", ""))
    event = await view.who.do(assets.add_asset_event, asset, extra, confirmed=form.get("confirmed"))
    return view.done(f"{event.name} is marked as updated.")


@router.api_route("/note", methods=["GET", "POST"])
async def note(
    view: Still, dag_id: str, run_id: str, task_id: str | None = None, index: Index = -1
) -> Response:
    services = view.services
    run = (dag_id, run_id)
    if view.request.method == "GET":
        about = await (
            services.history.run_record(run)
            if task_id is None
            else services.history.find_task(run, task_id, index)
        )
        return view.page("dialogs/note", note=about.note)
    text = (await view.fields()).get("note", "").replace("\r\n", "\n").strip()
    await view.who.do(services.runs.set_note, run, text, task_id, index)
    return view.done("The note is saved." if text else "The note is removed.")


@router.api_route("/delete", methods=["GET", "POST"])
async def delete(view: Still, dag_id: str, run_id: str | None = None) -> Response:
    if view.request.method == "GET":
        await view.services.history.require(dag_id, run_id)
        if run_id is None:
            effect = (
                "All its runs are deleted, with their tasks, XComs and logs. "
                "If its file remains, it is left paused."
            )
        else:
            effect = "It is stopped, and its tasks, XComs and logs are deleted."
            run = await view.services.history.run_record((dag_id, run_id))
            if run.run_type in (RunType.SCHEDULED, RunType.BACKFILL_JOB):
                effect += " Its interval is not scheduled again."
        return view.page("dialogs/delete", what=run_id or f"the history of {dag_id}", effect=effect)
    if run_id is None:
        runs = await view.who.do(view.services.deleting.delete_dag, dag_id)
        return view.done(f"{counted(runs, 'run')} of {dag_id} deleted.", view.to("/"))
    await view.who.do(view.services.deleting.delete_run, (dag_id, run_id))
    return view.done("The run is deleted.", view.to.dag(dag_id))


def whole_number(name: str, text: str) -> int | None:
    """Parse a form's number, which may be left empty."""
    if not text.strip():
        return None
    with suppress(ValueError):
        number = int(text)
        if abs(number) < 2**31:
            return number
    raise AirflowBadRequest(f"The {name} must be a whole number, not {text!r:.40}.")


def _checkboxes(form: Fields, names: tuple[str, ...], ticked_at_first: str = "") -> dict[str, Any]:
    """Read which boxes are ticked. An empty one sends nothing, so `filled` tells a filled form from a new one."""
    if "filled" in form:
        return {name: name in form for name in names}
    return {name: name == ticked_at_first for name in names}


def _state(form: Fields, *allowed: State) -> State:
    """Read the state that was chosen. The first that is allowed is the default."""
    chosen = form.get("state", allowed[0])
    for state in allowed:
        if state == chosen:
            return state
    raise AirflowBadRequest(f"The state must be one of {', '.join(allowed)}, not {chosen!r:.40}.")


def _preview(
    view: View,
    action: str,
    dag_id: str,
    run_id: str,
    task_id: str | None,
    index: int,
    tasks: list[TaskRef],
    **more: object,
) -> Response:
    runs = len({(task.dag_id, task.run_id) for task in tasks})
    names = {"dag_id": dag_id, "run_id": run_id, "task_id": task_id, "index": index}
    return view.page(
        "dialogs/repair",
        action=action,
        tasks=tasks,
        runs=runs,
        seal=seal(tasks),
        paused=paused_dags(tasks),
        **names,
        **more,
    )


def _waits(tasks: list[TaskRef]) -> str:
    return "".join(f" {dag_id} is paused, so its tasks wait." for dag_id in paused_dags(tasks))
