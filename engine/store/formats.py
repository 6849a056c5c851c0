"""The store's format: the schema of a new store, and the steps that bring an older one up to it."""

from pathlib import Path

from ..model.errors import HomeError

STEPS: list[str] = []
"""`STEPS[n - 1]` is the SQL that turns format n into n + 1. A change to a released schema adds a step."""
APPLICATION_ID = int.from_bytes(b"Tide")
IDENTIFY = (
    "SELECT user_version, application_id, (SELECT count(*) FROM sqlite_master)"
    " FROM pragma_user_version, pragma_application_id"
)


def current() -> int:
    return len(STEPS) + 1


def schema() -> str:
    return Path(__file__).with_name("schema.sql").read_text()


def format_of(path: Path, version: int, application_id: int, objects: int) -> int:
    """From the answer to IDENTIFY. An empty file has the format 0."""
    if objects and application_id != APPLICATION_ID:
        raise HomeError(
            f"{path} is not a Tideloop store. To take over Airflow's database, use `tideloop import-airflow`."
        )
    if version > current():
        raise HomeError(
            f"{path} has store format {version}, and this Tideloop reads up to {current()}. "
            "Upgrade Tideloop, or restore a backup that this version made."
        )
    return version if objects else 0


def upgrade(version: int) -> str:
    """A script that is one transaction, so that a crash leaves the store in its old format or in the current."""
    steps = ";\n".join(STEPS[version - 1 :]) if version else schema()
    return (
        f"BEGIN IMMEDIATE; {steps};\n"
        f"PRAGMA user_version = {current()}; PRAGMA application_id = {APPLICATION_ID}; COMMIT;"
    )
