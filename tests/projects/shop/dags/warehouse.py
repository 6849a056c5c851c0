"""What the DAGs know of the warehouse and its dbt project."""

from pathlib import Path

from cosmos import ProfileConfig, ProjectConfig
from cosmos.profiles import PostgresUserPasswordProfileMapping

CONN_ID = "warehouse"
PROJECT = ProjectConfig(Path(__file__).parent.parent / "dbt")
PROFILE = ProfileConfig(
    profile_name="shop",
    target_name="live",
    profile_mapping=PostgresUserPasswordProfileMapping(conn_id=CONN_ID, profile_args={"schema": "public"}),
)
