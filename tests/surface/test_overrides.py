"""A method that Airflow calls on a subclass of a standard operator is called here too."""

import json

import pytest
from overrides import DATE, HERE, calls_of

from support.project import finish, reasons, states

# Airflow's scheduler asks these of a serialized copy, so an override has no effect outside of `dags test`.
OF_THE_SCHEDULER = {
    *("expand_mapped_task", "get_closest_mapped_task_group", "get_dag", "get_direct_relative_ids"),
    *("get_direct_relatives", "get_flat_relative_ids", "get_flat_relatives", "get_mapped_ti_count"),
    *("get_needs_expansion", "get_upstreams_only_setups", "get_upstreams_only_setups_and_teardowns"),
    *("has_dag", "iter_mapped_dependants", "iter_mapped_task_groups", "serialize_for_task_group"),
}
NOT_EXECUTED = {"EmptyOperator", "ExternalTaskMarker"}
"""Airflow's scheduler marks these as successful without running them."""
NEVER_CALLED = {"defer"}
"""A built-in sensor waits for free without deferring."""


@pytest.mark.parametrize("version", [2, 3])
async def test_each_method_is_called_when_it_alone_is_overridden(project, monkeypatch, version):
    recorded = json.loads((HERE / f"overrides-{version}.json").read_text())
    overridden = {
        f"{name}.{method}": (name, [method])
        for name, methods in recorded.items()
        if name not in NOT_EXECUTED
        for method in set(methods) - OF_THE_SCHEDULER - NEVER_CALLED
    }
    monkeypatch.syspath_prepend(HERE)
    monkeypatch.setenv("PYTHONPATH", str(HERE))
    # Each attempt loads its file, so one DAG of them all would cost their number squared. Sensors look for "sample".
    parts = {"sample": {}}
    for task_id, (name, methods) in overridden.items():
        parts.setdefault(name, {})[task_id] = name, methods
    for dag_id, part in parts.items():
        project.write(
            f"import overrides\ndag = overrides.build({version}, {part!r}, {dag_id!r})\n", f"{dag_id}.py"
        )
    async with project.engine() as engine:
        for dag_id in parts:
            run = await finish(engine, dag_id, logical_date=DATE)
            assert run.state == "success"
            assert "failed" not in (await states(engine, run)).values(), await reasons(engine, run)
    called = calls_of(project.trace())
    assert " ".join(task_id for task_id in overridden if task_id not in called) == ""
