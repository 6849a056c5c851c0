"""Cancelling, poking and rates from the command line."""

import json

from support.project import eventually

ORDER = """
    from airflow.sensors.python import PythonSensor
    with DAG("order", schedule=None):
        stock = PythonSensor(task_id="stock", python_callable=lambda: note("asked"), poke_interval=3600, pool="partner")
        stock >> PythonOperator(task_id="refund", python_callable=lambda: note("refund"), trigger_rule="one_failed")
"""


def test_a_sensor_in_a_process_is_poked_and_its_run_cancelled(project, tmp_path):
    project.write(ORDER)
    project.serve("--unpause")
    project.cli("pools", "set", "partner", "1", "--rate", "2.5")
    project.cli("pools", "export", str(exported := tmp_path / "pools.json"))
    assert json.loads(exported.read_text())["partner"]["rate"] == 2.5
    project.cli("pools", "set", "partner", "1", "--rate", "0")
    project.cli("pools", "import", str(exported))
    assert "2.5" in project.cli("pools", "get", "partner").stdout

    project.cli("dags", "trigger", "order", "--run-id", "r")
    eventually(lambda: len(project.trace()) == 1)
    assert "Poked stock" in project.cli("tasks", "poke", "order", "stock", "r").stdout
    eventually(lambda: len(project.trace()) == 2)
    assert "Cancelled the run r" in project.cli("dags", "cancel", "order", "r").stdout
    eventually(lambda: "failed" in project.cli("dags", "state", "order", "r").stdout)
    assert project.trace() == ["asked", "asked", "refund"]
