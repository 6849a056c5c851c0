"""That the scheduler could store each DAG, and would read it back the same."""

import json
from datetime import timedelta

from api import MAJOR

if MAJOR == 2:
    from airflow.serialization.serialized_objects import SerializedBaseOperator as Operators
    from airflow.serialization.serialized_objects import SerializedDAG as Dags
else:
    from airflow.serialization.serialized_objects import DagSerialization as Dags
    from airflow.serialization.serialized_objects import OperatorSerialization as Operators


def test_every_dag_survives_a_round_trip(bag):
    for dag in bag.dags.values():
        data = Dags.to_dict(dag)
        Dags.validate_schema(data)
        assert data["dag"]["fileloc"] == dag.fileloc
        back = Dags.from_dict(json.loads(json.dumps(data)))
        assert (back.dag_id, back.start_date, set(back.tags)) == (dag.dag_id, dag.start_date, set(dag.tags))
        assert sorted(back.task_ids) == sorted(dag.task_ids)
        for task in dag.tasks:
            copy = back.get_task(task.task_id)
            assert copy.task_type == task.task_type
            assert copy.upstream_task_ids == task.upstream_task_ids
            assert copy.downstream_task_ids == task.downstream_task_ids
            assert (copy.retries, copy.retry_delay) == (task.retries, task.retry_delay)
            assert copy.trigger_rule == task.trigger_rule


def test_json_keeps_the_schedule_the_groups_and_the_templates(bag):
    back = Dags.from_json(Dags.to_json(bag.dags["sales"]))
    assert back.timetable.summary == "0 6 * * *"
    assert back.description == "Adds up the day's orders."
    assert back.params["size"] == bag.dags["sales"].params["size"]
    assert sorted(back.task_group.children["report"].children) == ["report.large", "report.small"]
    assert back.get_task("report.small").bash_command == "echo small {{ ds }}"


def test_the_halves_of_a_round_trip(bag):
    dag = bag.dags["impatient"]
    assert Dags.deserialize_dag(Dags.serialize_dag(dag)).task_ids == ["slow"]
    data = Operators.serialize_operator(dag.get_task("slow"))
    assert data["task_id"] == "slow"
    assert Operators.deserialize_operator(data).execution_timeout == timedelta(seconds=0.2)


def test_the_result_is_the_same_each_time(bag):
    assert Dags.to_json(bag.dags["sales"]) == Dags.to_json(bag.dags["sales"])
