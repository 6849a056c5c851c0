"""What the random DAG files import: tasks and callbacks that write down what they see.

It runs unchanged under Airflow 2, Airflow 3 and Tideloop, so it imports only what all three have.
"""

import json
import os
from pathlib import Path

from airflow.exceptions import AirflowFailException, AirflowSkipException
from outcomes import instance_name, plain

ERRORS = {"fail": ValueError, "fatal": AirflowFailException, "skip": AirflowSkipException}
FACTS = {
    "params": lambda context: dict(context["params"]),
    "conf": lambda context: context["dag_run"].conf,
    "dates": lambda context: [context[key] for key in ("ds", "ts", "logical_date", "data_interval_end")],
    "width": lambda context: context.get("expanded_ti_count"),
    "max_tries": lambda context: context["ti"].max_tries,
    "state": lambda context: context["ti"].state,
    "key": lambda context: context["task_instance_key_str"],
    "upstream": lambda context: context["task"].upstream_task_ids,
    "downstream": lambda context: context["task"].downstream_task_ids,
    "rule": lambda context: context["task"].trigger_rule,
    "role": lambda context: [context["task"].is_setup, context["task"].is_teardown],
    "field": lambda context: getattr(context["task"], "a", None),
    "own_result": lambda context: context["ti"].xcom_pull(task_ids=context["ti"].task_id),
}


def look(question, *args, **kwargs):
    """The answer to a question, or the fact that it raises."""
    try:
        return plain(question(*args, **kwargs))
    except Exception:
        return "<raises>"


def note(context, who, event, facts):
    with Path(os.environ["DIFFERENTIAL_NOTES"], context["dag"].dag_id).open("a") as notes:
        print(json.dumps([who, event, facts]), file=notes)


def note_task(context, event, facts):
    ti = context["ti"]
    note(context, f"{instance_name(ti.task_id, ti.map_index)}#{ti.try_number}", event, facts)


def current_context():
    from airflow.operators.python import get_current_context

    return get_current_context()


def does(ends=None, on_try=None, on_index=None, returns=None, pushes=None, pulls=(), sees=()):
    """Make a task's function. It `ends` badly on every try and index, or only on the one named."""

    def work(a=None, b=None):
        context = current_context()
        ti = context["ti"]
        facts = {name: look(plain, value) for name, value in {"a": a, "b": b}.items() if value is not None}
        facts |= {name: look(FACTS[name], context) for name in sees}
        facts |= {f"pull {pull}": look(ti.xcom_pull, **pull) for pull in pulls}
        note_task(context, "run", facts)
        if pushes:
            ti.xcom_push(key=pushes, value=f"{instance_name(ti.task_id, ti.map_index)}#{ti.try_number}")
        if ends and on_try in (None, ti.try_number) and on_index in (None, ti.map_index):
            raise ERRORS[ends]("planned")
        return returns(context) if callable(returns) else returns

    return work


def own_name(context):
    return instance_name(context["ti"].task_id, context["ti"].map_index)


def index_is_odd(context):
    return context["ti"].map_index % 2 == 1


def none_at_first_index(context):
    return own_name(context) if context["ti"].map_index else None


def picks(*places, bare=False):
    """Make a branch's choice: its children at these places, which shift with its map index."""

    def choose(context):
        ti = context["ti"]
        children = sorted(context["dag"].get_task(ti.task_id).downstream_task_ids)
        if not children:
            return None
        chosen = sorted({children[(place + ti.map_index) % len(children)] for place in places})
        return chosen[0] if bare else chosen

    return choose


def wrap(item):
    return [item]


def as_arguments(item):
    return {"a": item}


def skip_ones(item):
    if item == 1:
        raise AirflowSkipException("planned")
    return item


def tells(event, sees=(), raises=False):
    """Make a task's callback."""

    def callback(context):
        facts = {name: look(FACTS[name], context) for name in sees}
        error = context.get("exception")
        facts["planned"] = error and "planned" in str(error) and type(error).__name__
        note_task(context, event, facts)
        if raises:
            raise RuntimeError("The callback fails.")

    return callback


def hook(ends):
    """Make a `pre_execute` or a `post_execute`."""

    def call(context, result="no result"):
        note_task(
            context, "hook", {"result": plain(result), "own_result": look(FACTS["own_result"], context)}
        )
        if ends:
            raise ERRORS[ends]("planned")

    return call


def tells_run(event):
    """Make a DAG's callback."""

    def callback(context):
        facts = {
            "reason": context["reason"],
            "state": look(lambda: context["dag_run"].state),
            "task": look(lambda: context["ti"].task_id),
            "conf": look(FACTS["conf"], context),
            "ds": context.get("ds"),
        }
        note(context, "dag", event, facts)

    return callback
