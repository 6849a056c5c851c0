"""An Airflow DAG from the folder of task files beside this one."""

from pathlib import Path

from gusty import create_dag

dag = create_dag(str(Path(__file__).with_name("ledger")), latest_only=False)
