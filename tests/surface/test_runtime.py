"""`ti`, `dag_run` and the context, against what real Airflow's tasks and callbacks saw. See record_runtime.py."""

import json
from fnmatch import fnmatchcase

import pytest
from record_runtime import SECRETS, answers_file, copy_dags, ending, read_notes

from tideloop.engine.model.refusals import refusals

pytestmark = pytest.mark.anyio

OWNERS = {"ti": "TaskInstance", "dag_run": "DagRun"}
MISSING = {"raises": "it is missing"}
DIFFERENT = {
    "2": {
        "*.queued_by_job_id": "There are no scheduler jobs.",
        "*.creating_job_id": "There are no scheduler jobs.",
        "*.dag_hash": "DAGs are not serialized.",
        "run's callback: ti.raw": "Airflow's is None because its object comes from the database.",
        "DagModel.relative_fileloc": "It is text, as in Airflow 3.",
        "mapped task: *.prev*": "Airflow's bug: it looks for the last run's instance under the index -1.",
        "mapped task: ti.*operator_name": "Airflow's bug: a mapped task loses its custom name.",
        "end of fail_the_run *.next": "Airflow schedules it in a run that has ended, and never starts it.",
    },
    "3": {
        "*.context_carrier": "There is no tracing.",
        "r* callback: context.prev_*": "Airflow's bug: it asks under an id that it has just replaced, or made up.",
        "run's callback: ti.end_date": "Airflow leaves it out of a run's callback.",
        "run's callback: ti.state": "Airflow leaves it out of a run's callback.",
        "run's callback: ti.is_mapped": "Airflow leaves it out of a run's callback.",
    },
}
"""By Airflow's version: what works and has another value on purpose, and why."""


def _is_private(parameter):
    return parameter.lstrip("*").startswith("_")


def lacking_parameters(theirs, ours):
    """Airflow's parameters that a call here could not pass, by name or at their place."""
    theirs, ours = theirs.split(), ours.split()
    takes_any = any(name.startswith("**") for name in ours)
    known = {name.lstrip("*") for name in ours}
    by_name = [name for name in theirs if not (takes_any or name.lstrip("*") in known or _is_private(name))]
    their_order = [name for name in theirs if name.isidentifier()]
    our_order = [name for name in ours if name.isidentifier()]
    has_room = len(our_order) >= len(their_order) or any(name.startswith("...") for name in ours)
    return by_name if has_room else [*by_name, *their_order[len(our_order) :]]


def has(fact, key):
    return isinstance(fact, dict) and key in fact


def fault(subject, name, theirs, ours, on_purpose):
    """What is wrong with one of our answers, if anything."""
    owner = subject.rpartition(": ")[2]
    owner = OWNERS.get(owner, owner)
    if name in refusals().get(owner, {}):
        is_refused = has(ours, "raises") and f"{owner}.{name}. {refusals()[owner][name]}" in ours["raises"]
        return None if is_refused else "it is on the list, and is not refused"
    if has(ours, "raises"):
        return ours["raises"]
    if has(theirs, "raises"):  # a relationship that Airflow cannot load in a task
        return None
    if has(theirs, "takes") and has(ours, "takes"):
        return lacking_parameters(theirs["takes"], ours["takes"])
    if any(fnmatchcase(f"{subject}.{name}", pattern) for pattern in on_purpose):
        return None
    return None if ours == theirs else f"{ours!r}, where Airflow has {theirs!r}"


async def endings(engine):
    found = {}
    for dag in await engine.dags():
        for run in await engine.runs(dag.dag_id):
            tasks = [(task.task_id, task.state, task.try_number) for task in await engine.task_instances(run)]
            found[f"end of {dag.dag_id} {run.run_id}"] = ending(run.state, tasks)
    return found


@pytest.mark.parametrize("version", ["2", "3"])
async def test_tasks_and_callbacks_see_and_do_what_they_do_on_airflow(version, project, monkeypatch):
    notes = project.root / "notes"
    variables = {"RUNTIME_AIRFLOW": version, "RUNTIME_NOTES": notes, "RUNTIME_ANSWERS": answers_file(version)}
    for name, value in (SECRETS | variables).items():
        monkeypatch.setenv(name, str(value))
    copy_dags(version, project.dags)
    async with project.engine(airflow_version=int(version)) as engine:
        await engine.wait_until_idle()
        assert await engine.import_errors() == {}
        seen = read_notes(notes) | await endings(engine)
    recorded = json.loads(answers_file(version).read_text())
    assert not recorded.keys() - seen.keys()
    faults = {
        f"{subject}.{name}": fault(
            subject, name, theirs, seen[subject].get(name, MISSING), DIFFERENT[version]
        )
        for subject, facts in recorded.items()
        for name, theirs in facts.items()
    }
    assert {name: problem for name, problem in faults.items() if problem} == {}
