"""Every public argument, method and attribute of Airflow's classes works here, or is refused by name."""

import json
from functools import cache
from pathlib import Path

import pytest
import record_classes
import samples
from record_classes import UNKNOWN, plain

from tideloop.engine import compat
from tideloop.engine.model.refusals import Refused

HERE = Path(__file__).parent
RECORDED = {version: json.loads((HERE / f"classes-{version}.json").read_text()) for version in (2, 3)}
each_class = pytest.mark.parametrize(
    ("version", "name"), [(version, name) for version, classes in RECORDED.items() for name in classes]
)

MADE_BY_CALLS = {"MappedOperator", "MappedTaskGroup", "TaskDecorator"}
"""`expand` and `@task` make these, and no DAG calls their constructors."""

# The attributes whose value differs from Airflow's on purpose.
DIFFERENT = {
    "run_ordering": "It has Airflow 3's name for the logical date.",
    "CronDataIntervalTimetable.summary": "A preset is shown as it was written.",
    "CronTriggerTimetable.summary": "A preset is shown as it was written.",
    "CronDataIntervalTimetable.description": "A cron expression is not put into words.",
    "CronTriggerTimetable.description": "A cron expression is not put into words.",
    "last_loaded": "It is the time of the load.",
    "target_datetime": "It is on the day on which the sensor starts.",
    "relative_fileloc": "Airflow 3 sets it only as it loads a folder.",
    "latest_execution_date": "It depends on the runs in the database of the recording.",
    "filepath": "It depends on where the recording was made.",
    "operator_extra_links": "A link is an object of ours, and has its name in extra_links.",
    "operator_extra_link_dict": "As operator_extra_links.",
    "partial_kwargs": "It has the options of both Airflows.",
    "shallow_copy_attrs": "A @task copies its op_kwargs shallowly too.",
    "durable": "None leaves it to the DAG's dialect.",
    "poll_interval": "A state change wakes the sensor, so it is only another name for poke_interval.",
    "logical_date": "A marker keeps the template for it under both Airflows.",
    "normalized_uri": "It is the URI for every scheme.",
    "extra": "An asset without one has an empty dict, as in Airflow 3.",
    "expand_input": "It is an object of ours, whose value is Airflow's.",
    "is_paused": "Airflow says None of a DAG that is not in its database.",
    "used_group_ids": "Airflow 2 also has None in it, for the root group.",
    **dict.fromkeys(
        (
            "AIRFLOW_SERIALIZABLE_CONTEXT_KEYS",
            "BASE_SERIALIZABLE_CONTEXT_KEYS",
            "PENDULUM_SERIALIZABLE_CONTEXT_KEYS",
        ),
        "It has the keys of both Airflows.",
    ),
    "context": "A notifier without one has an empty dict, as in Airflow 3.",
}


# Names that the samples lack, but which Airflow has elsewhere: private, on a related class, or in an older release.
ALSO_AIRFLOWS = {
    *("_dag_id", "_do_render_template_fields", "_get_dttm_filter", "_get_next_poke_interval", "_group_id"),
    *("_handle_execution_date_fn", "_render_nested_template_fields", "deferrable", "determine_kwargs"),
    *("end_from_trigger", "execute_complete", "expand_input", "get_mapped_ti_count", "logger"),
    *("get_parse_time_mapped_ti_count", "iter_mapped_dependencies", "provide_context", "deps_for"),
    *("set_xcomargs_dependencies", "show_return_value_in_logs", "python_callable", "skip", "skip_all_except"),
    *("do_branch", "_ensure_venv_cache_exists", "_execute_python_callable_in_subprocess", "_prepare_venv"),
    *("_iter_serializable_context_keys", "_read_result", "_requirements_list", "_write_args"),
    "_write_string_args",
}
OUR_ARGUMENTS = {"stable_for"}


@cache
def built(version):
    with compat.installed():
        return samples.build(version)


def recorded(version, name):
    """What was recorded for an operator includes what all operators have."""
    own = RECORDED[version][name]
    if not isinstance(built(version)[name], type(built(version)["BaseOperator"])) or name in MADE_BY_CALLS:
        return own
    base = RECORDED[version]["BaseOperator"]
    return own | {part: base[part] | own[part] for part in ("methods", "values")}


def read(sample, attribute):
    try:
        return getattr(sample, attribute)
    except Refused as error:
        assert attribute in str(error)
        return error


def names(signature):
    return [word.rstrip("=") for word in signature.split() if word != "*"]


def matches(ours, theirs):
    if theirs == UNKNOWN:
        return True
    if isinstance(theirs, list) and isinstance(ours, list):
        return len(ours) == len(theirs) and all(map(matches, ours, theirs))
    if isinstance(theirs, str) and isinstance(ours, str):
        return ours.replace(str(HERE), "HERE") == theirs
    return ours == theirs


@each_class
def test_a_constructor_names_each_of_airflows_arguments(version, name):
    ours = record_classes.arguments(type(built(version)[name]))
    missing = set(recorded(version, name)["arguments"]) - set(ours)
    assert not missing or name in MADE_BY_CALLS


@each_class
def test_a_method_takes_airflows_arguments_or_is_refused(version, name):
    missing = {}
    for method, signature in recorded(version, name)["methods"].items():
        ours = read(built(version)[name], method)
        if not isinstance(ours, Refused):
            takes_any = "**" in str(record_classes.inspect.signature(ours))
            lacking = set(names(signature)) - set(names(record_classes.parameters(ours)))
            if lacking and not takes_any:
                missing[method] = lacking
    assert not missing


@each_class
def test_an_attribute_has_airflows_value_or_is_refused(version, name):
    different = {}
    for attribute, theirs in recorded(version, name)["values"].items():
        ours = read(built(version)[name], attribute)
        if attribute == "template_fields":  # it has those of both Airflows
            assert set(ours) >= set(theirs)
        elif attribute in DIFFERENT or f"{name}.{attribute}" in DIFFERENT:
            continue
        elif not (isinstance(ours, Refused) or matches(plain(ours), theirs)):
            different[attribute] = plain(ours), theirs
    assert not different


def airflows_names(name):
    found = [recorded(version, name) for version in RECORDED if name in RECORDED[version]]
    return {each for classes in found for part in classes.values() for each in part}


@pytest.mark.parametrize("name", [*samples.TASKS, "BaseOperator", "BaseSensorOperator", "DAG", "TaskGroup"])
def test_a_subclass_is_free_to_use_every_name_that_is_not_airflows(name):
    sample = built(3)[name]
    ours = {each for each in dir(sample) if not each.startswith(("__", "tl_", "_tl_"))}
    theirs = {each for kind in (name, "BaseOperator", "BaseSensorOperator") for each in airflows_names(kind)}
    assert " ".join(sorted(ours - theirs - ALSO_AIRFLOWS - OUR_ARGUMENTS)) == ""
