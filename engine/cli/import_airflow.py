"""`tideloop import-airflow`."""

import os
import sys
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path

import click

from ..model.imported_history import Verdict
from ..model.settings import Settings, load_settings
from . import options
from .leader import leader
from .output import Row, show, warn


@click.command("import-airflow", cls=options.Command)
@click.argument("url")
@click.option(
    "--fernet-key",
    help="The key that encrypts Airflow's Variables and connections. By default, [core] fernet_key.",
)
@click.option(
    "--logs",
    type=click.Path(exists=True, file_okay=False),
    help="Airflow's log folder. By default [logging] base_log_folder, or `logs` in Airflow's home.",
)
@options.flag("--no-secrets", help="Leave Variables and connections out.")
@options.flag("--paused", help="Bring every DAG over as paused, as you should while Airflow still runs.")
@options.flag(
    "--overwrite", help="Replace the pause flags, Variables, connections and pools that were set here."
)
@options.flag("-n", "--dry-run", help="Say what would be imported, and change nothing.")
@options.output
def import_airflow(
    url: str,
    fernet_key: str | None,
    logs: str | None,
    no_secrets: bool,
    paused: bool,
    overwrite: bool,
    dry_run: bool,
    output: str,
) -> None:
    """Bring over the history and settings of Airflow 2.2 or later.

    URL is sql_alchemy_conn from airflow.cfg. That database is only read. Run this again to bring over what is new.
    """
    if not all(map(find_spec, ("sqlalchemy", "psycopg", "pymysql"))):
        raise click.ClickException(
            "This needs the database drivers. Install the extra `tideloop[airflow-db]`."
        )
    from ..authoring.configuration import conf
    from ..tools.import_airflow.connection import connect
    from ..tools.import_airflow.copying import Import
    from ..tools.import_airflow.tables import AirflowTables
    from ..tools.import_airflow.values import Keys

    settings = load_settings()
    is_new_home = not settings.store_file.exists()
    keys = None if no_secrets else Keys(fernet_key or conf.given("core", "fernet_key"))
    logs = logs or _find_logs(conf.given("logging", "base_log_folder"), url, settings)
    with ExitStack() as stack:
        source = AirflowTables(stack.enter_context(connect(url)))
        work = Import(source, keys, settings, dry_run=dry_run, overwrite=overwrite, paused=paused, logs=logs)
        client = None if dry_run and is_new_home else stack.enter_context(leader())
        takes_version = is_new_home and settings.airflow_version is None
        if takes_version and not dry_run:
            _set_version(source.major, settings)
        progress = click.progressbar(length=source.run_count, file=sys.stderr, hidden=not sys.stderr.isatty())
        work.run(client, stack.enter_context(progress).update)
    rows: list[Row] = [
        {"kind": kind} | {verdict.value: counts[verdict] for verdict in Verdict}
        for kind, counts in work.counts.items()
    ]
    show(rows, output)
    for note in work.notes.sentences():
        warn(f"Note: {note}")
    if logs is None:
        warn("Note: Airflow's log folder was not found, so no logs came. Name it with --logs.")
    line = f"`airflow_version = {source.major}` in {settings.home}/tideloop.toml"
    if takes_version:
        warn(f"Note: The import puts {line}, so files and libraries behave as on your Airflow.")
    elif settings.airflow_version != source.major:
        warn(f"Note: For every file and library to behave as on Airflow {source.major}, put {line}.")
    if dry_run:
        warn("This was a dry run. Nothing was changed.")


def _set_version(major: int, settings: Settings) -> None:
    """Keep which Airflow the home replaces. Libraries such as Cosmos build other DAGs for each version."""
    file = Path(settings.home, "tideloop.toml")
    with file.open("a", encoding="utf-8") as toml:
        toml.write("\n" * bool(toml.tell()) + f"airflow_version = {major}\n")


def _find_logs(configured: str | None, url: str, settings: Settings) -> str | None:
    """Find Airflow's log folder: where its settings say, or in its home, which may hold its SQLite file."""
    homes = [os.environ.get("AIRFLOW_HOME"), os.path.dirname(url.removeprefix("sqlite:///"))]
    places = [configured, *(f"{home}/logs" for home in homes if home)]
    ours = os.path.realpath(f"{settings.home}/logs")
    return next(
        (each for each in places if each and os.path.isdir(each) and os.path.realpath(each) != ours), None
    )
