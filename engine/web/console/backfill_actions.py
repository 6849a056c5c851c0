"""Starting and steering backfills. As in `actions`, a GET gives the dialog with its preview, and a POST does it."""

from datetime import timedelta
from typing import Annotated, Literal

import fastapi
from fastapi import APIRouter, Response

from ...model.errors import AirflowBadRequest, TideloopError, counted
from ...model.instants import to_datetime, to_tzinfo
from ...model.plans import seal
from ...model.specs import DagSpec
from ...model.views import BackfillInfo
from .actions import whole_number
from .params import read_object
from .view import Fields, Still, View
from .wording import Times

router = APIRouter(prefix="/actions/backfill")
BackfillId = Annotated[int, fastapi.Query(le=2**53)]


@router.get("")
async def backfill_dialog(view: Still, dag_id: str) -> Response:
    card = await view.services.directory.dag_card(dag_id)
    form = await view.fields()
    calendar = _calendar(view, card.spec)
    if "filled" not in form:
        today = to_datetime(calendar.now).astimezone(calendar.zone).date()
        form = Fields({"start": f"{today - timedelta(7)}T00:00", "end": f"{today - timedelta(1)}T23:59"})
    plan = problem = None
    try:
        plan = await _backfill(view, card.spec, form, preview=True)
    except TideloopError as error:
        problem = str(error)
    shown = seal(plan) if plan else "nothing"
    return view.page(
        "dialogs/backfill", card=card, form=form, plan=plan, seal=shown, problem=problem, calendar=calendar
    )


@router.post("")
async def backfill(view: Still, dag_id: str) -> Response:
    card = await view.services.directory.dag_card(dag_id)
    started = await _backfill(view, card.spec, await view.fields(), preview=False)
    return view.done(
        f"A backfill of {counted(started.total, 'date')} has started.", view.to.dag(dag_id, "backfills")
    )


@router.get("/cancel")
async def cancel_dialog(view: Still, backfill_id: BackfillId) -> Response:
    await view.services.backfills.require_unfinished_backfill(backfill_id)
    return view.page("dialogs/cancel", backfill=await view.services.backfills.backfill_status(backfill_id))


@router.post("/{change}")
async def change_backfill(
    view: Still, change: Literal["pause", "unpause", "cancel"], backfill_id: BackfillId
) -> Response:
    commands = {
        "pause": view.services.backfills.pause_backfill,
        "unpause": view.services.backfills.unpause_backfill,
        "cancel": view.services.backfills.cancel_backfill,
    }
    changed = await view.who.do(commands[change], backfill_id)
    return view.done(f"The backfill is {changed.state}.")


def _calendar(view: View, spec: DagSpec) -> Times:
    """Read and write times in the DAG's own zone, since a range of its days is a different one in the reader's."""
    times = Times("UTC", view.when.now)
    times.zone = to_tzinfo(spec.zone)
    times.name = spec.timezone
    return times


async def _backfill(view: View, spec: DagSpec, form: Fields, preview: bool) -> BackfillInfo:
    start, end = (_calendar(view, spec).read(name, form.get(name, "")) for name in ("start", "end"))
    if start is None or end is None:
        raise AirflowBadRequest("Give a start and an end.")
    return await view.who.do(
        view.services.backfills.backfill,
        spec.dag_id,
        start,
        end,
        conf=read_object("conf", form.get("conf", "")),
        reprocess=form.get("reprocess", "none"),
        backwards="backwards" in form,
        max_active_runs=whole_number("number of runs at once", form.get("max_active_runs", "")),
        continue_on_failures="stop_on_failure" not in form,
        preview=preview,
        confirmed=form.get("confirmed"),
    )
