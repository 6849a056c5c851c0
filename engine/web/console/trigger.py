"""Reading the form that triggers a DAG. It sends every value that it shows, as Airflow's does."""

from collections.abc import Generator
from contextlib import contextmanager
from typing import Any

from fastapi import Response

from ...model.errors import (
    AirflowBadRequest,
    AlreadyExists,
    BadRunId,
    DateOutOfRange,
    ParamValidationError,
)
from ...model.masking import MASK
from ...model.schemas import check_param, masked_param
from ...model.views import RunInfo
from .forms import refusal
from .params import Control, Field, form_fields, read_object
from .view import Fields, View


async def trigger_run(view: View, dag_id: str, form: Fields) -> RunInfo | Response:
    """Start the run that the form asks for, or return the refusal with all that is wrong in it."""
    services = view.services
    params = (await services.directory.dag_card(dag_id)).spec.params
    errors: dict[str, str] = {}
    conf = read_conf(form_fields(params, view.when, form), form, errors)
    date = None
    with _at("logical_date", errors):
        date = view.when.read("logical date", form.get("logical_date", ""))
    if errors:
        return refusal(errors)
    run_id = form.get("run_id", "").strip() or None
    try:
        return await view.who.do(services.runs.trigger, dag_id, conf, run_id=run_id, logical_date=date)
    except BadRunId as error:
        return refusal({"run_id": str(error)})
    except DateOutOfRange as error:
        return refusal({"logical_date": view.when.within(str(error))})
    except AlreadyExists as error:
        is_id_taken = run_id and await services.history.find_run(dag_id, run_id)
        return refusal({"run_id" if is_id_taken else "logical_date": str(error)})


def read_conf(fields: list[Field], form: Fields, errors: dict[str, str]) -> dict[str, Any]:
    """Build a run's conf. What the JSON box has overrides the fields."""
    overrides: dict[str, Any] = {}
    with _at("conf", errors):
        overrides = read_object("conf", form.get("conf", ""))
    conf: dict[str, Any] = {}
    for field in fields:
        control = f"param.{field.name}"
        sent = form.getlist(control)
        if not sent and f"shown.{field.name}" not in form:  # The DAG has gained it since the form was made.
            sent = field.shown
        is_default = field.is_untouched(sent) and not field.param.required
        if field.name in overrides:
            with _at("conf", errors):
                check_param(field.name, overrides[field.name], field.schema)
        elif not (is_default and field.param.is_opaque):
            with _at(control, errors):
                conf[field.name] = field.value(sent)
                if not is_default and field.control is not Control.FIXED:
                    _check(field, conf[field.name])
    return conf | overrides


def _check(field: Field, value: object) -> None:
    if MASK in field.param.default and MASK in repr(value) and field.control is not Control.CHOICE:
        raise masked_param(field.name)
    check_param(field.name, value, field.schema)


@contextmanager
def _at(control: str, errors: dict[str, str]) -> Generator[None]:
    """Note what goes wrong in this block as the error of that control."""
    try:
        yield
    except (AirflowBadRequest, ParamValidationError) as error:
        errors[control] = str(error)
