"""The shop's dbt project as an Airflow DAG, with dbt in a virtual environment of its own."""

import os
from datetime import datetime
from pathlib import Path

from cosmos import (
    DbtDag,
    ExecutionConfig,
    ExecutionMode,
    LoadMode,
    ProfileConfig,
    ProjectConfig,
    RenderConfig,
)
from cosmos.constants import TestBehavior
from cosmos.profiles import PostgresUserPasswordProfileMapping

ROOT = Path(__file__).parent.parent

models = DbtDag(
    dag_id="models",
    schedule="@once",
    start_date=datetime(2024, 3, 1),
    catchup=False,
    default_args={"owner": "analytics"},
    project_config=ProjectConfig(ROOT.parent / "shop/dbt"),
    profile_config=ProfileConfig(
        profile_name="shop",
        target_name="live",
        profile_mapping=PostgresUserPasswordProfileMapping("warehouse", {"schema": "public"}),
    ),
    render_config=RenderConfig(load_method=LoadMode.CUSTOM, test_behavior=TestBehavior.NONE),
    execution_config=ExecutionConfig(ExecutionMode.VIRTUALENV, virtualenv_dir=ROOT / "venv"),
    operator_args={
        "py_requirements": ["dbt-postgres"],
        "pip_install_options": ["--no-index", "--find-links", os.environ["DBT_WHEELS"]],
        "priority_weight": 3,
    },
)
