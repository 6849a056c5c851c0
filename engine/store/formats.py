"""The store's format: the schema of a new store, and the steps that bring an older one up to it."""

from pathlib import Path

from ..model.errors import HomeError

CURRENT = 2
"""The format of `schema.sql`. A change to a released schema raises this, and adds the step `format_N.sql`."""
APPLICATION_ID = int.from_bytes(b"Tide")
IDENTIFY = (
    "SELECT user_version, application_id, (SELECT count(*) FROM sqlite_master)"
    " FROM pragma_user_version, pragma_application_id"
)


def schema() -> str:
    """The SQL that makes a new store."""
    return Path(__file__).with_name("schema.sql").read_text()


def step_to(version: int) -> str:
    """The SQL that turns the format before this one into it."""
    return Path(__file__).with_name(f"format_{version}.sql").read_text()


def format_of(path: Path, version: int, application_id: int, objects: int) -> int:
    """Tell a store's format from its answer to IDENTIFY, or refuse it. An empty file has the format 0."""
    if objects and application_id != APPLICATION_ID:
        raise HomeError(
            f"{path} is not a Tideloop store. To take over Airflow's database, use `tideloop import-airflow`."
        )
    if version > CURRENT:
        raise HomeError(
            f"{path} has store format {version}, and this Tideloop reads up to {CURRENT}. "
            "Upgrade Tideloop, or restore a backup that this version made."
        )
    return version if objects else 0


def upgrade(version: int) -> str:
    """The script that brings a store of this format to the current one.

    It is one transaction, so that a crash leaves the store in its old format or in the current.
    """
    later = range(version + 1, CURRENT + 1)
    steps = ";\n".join(map(step_to, later)) if version else schema()
    return (
        f"BEGIN IMMEDIATE; {steps};\n"
        f"PRAGMA user_version = {CURRENT}; PRAGMA application_id = {APPLICATION_ID}; COMMIT;"
    )
