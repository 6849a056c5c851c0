"""`tideloop import-airflow`."""

import os
import sys
from contextlib import ExitStack
from importlib.util import find_spec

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
    keys = None if no_secrets else Keys(fernet_key or conf.given("core", "fernet_key"))
    logs = logs or _find_logs(conf.given("logging", "base_log_folder"), url, settings)
    with ExitStack() as stack:
        source = AirflowTables(stack.enter_context(connect(url)))
        work = Import(source, keys, settings, dry_run=dry_run, overwrite=overwrite, paused=paused, logs=logs)
        has_home = not dry_run or settings.store_file.exists()
        client = stack.enter_context(leader()) if has_home else None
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
    if source.major == 3 and settings.airflow_version != 3:
        warn(
            "Note: This is Airflow 3, and a file that does not take its DAG from airflow.sdk gets Airflow 2's "
            f"schedules here. If you have such files, put `airflow_version = 3` in {settings.home}/tideloop.toml."
        )
    if dry_run:
        warn("This was a dry run. Nothing was changed.")


def _find_logs(configured: str | None, url: str, settings: Settings) -> str | None:
    """Find Airflow's log folder: where its settings say, or in its home, which may hold its SQLite file."""
    homes = [os.environ.get("AIRFLOW_HOME"), os.path.dirname(url.removeprefix("sqlite:///"))]
    places = [configured, *(f"{home}/logs" for home in homes if home)]
    ours = os.path.realpath(f"{settings.home}/logs")
    return next(
        (each for each in places if each and os.path.isdir(each) and os.path.realpath(each) != ours), None
    )
