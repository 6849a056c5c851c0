"""`tideloop db`. A backup and a check read the store from here, and so need no leader and change nothing."""

import time
from datetime import datetime
from functools import partial
from pathlib import Path

import click

from ..model.errors import counted
from ..model.results import Cleaned
from ..model.settings import load_settings
from ..service.client import remote
from . import options
from .leader import leader
from .output import FOR_PROGRAMS, as_row, show, tell, warn


@click.group(cls=options.Group)
def db() -> None:
    """Back up, check and clean the store."""


@db.command()
@click.argument("folder", type=click.Path(path_type=Path))
@options.flag("--without-key", help="Leave out the key, to keep it apart from the store.")
@options.output
def backup(folder: Path, without_key: bool, output: str) -> None:
    """Copy the store, its key and the settings into a new FOLDER. The daemon may be running."""
    from ..service.backups import back_up

    folder = folder.expanduser().absolute()
    back_up(load_settings(), folder, not without_key)
    tell(f"Backed up to {folder}", {"backup": str(folder)}, output)


@db.command()
@click.argument("backup")
@options.flag("--pause", help="Pause every DAG, so that nothing runs again unasked.")
@options.yes
@options.output
def restore(backup: str, pause: bool, yes: bool, output: str) -> None:
    """Put a BACKUP, or the latest of a series, in the place of the store. The daemon must be stopped."""
    from ..service.backup_series import restore_from

    settings = load_settings()
    if settings.store_file.exists():
        options.confirm(
            f"Replace the store in {settings.home}? What has run since the backup was made will run again.",
            yes,
        )
    former = restore_from(settings, backup, pause)
    sentence = f"Restored {backup}."
    if former:
        sentence += f" The former store is in {former}"
    tell(sentence, {"restored": backup, "former": former and str(former)}, output)


@db.command()
@options.flag("--quick", help="Only see that the store opens and has its tables.")
@click.option("--retry", type=click.IntRange(0), default=0, help="How many more times to try.")
@click.option("--retry-delay", type=click.FloatRange(0, 86_400), default=1, help="Seconds between tries.")
@options.output
def check(quick: bool, retry: int, retry_delay: float, output: str) -> None:
    """Look for damage, and see that the key decrypts every secret. Exits with 1 if anything is wrong."""
    from ..service.backups import check_store

    settings = load_settings()
    problems = check_store(settings, quick)
    for _ in range(retry):
        if not problems:
            break
        time.sleep(retry_delay)
        problems = check_store(settings, quick)
    if output in FOR_PROGRAMS:
        show([{"problem": problem} for problem in problems], output)
    elif not problems:
        click.echo(f"The store {settings.store_file} is sound.")
    else:
        warn("\n".join(problems))
    if problems:
        raise click.ClickException(f"The check found {counted(len(problems), 'problem')}.")


@db.command()
@click.option(
    "--clean-before-timestamp",
    "before",
    type=options.DATE,
    required=True,
    help="Delete what ended before this.",
)
@click.option("--dag-id", help="Only this DAG's runs and records.")
@options.flag("--only-logs", help="Delete the logs of those runs, and keep the runs.")
@options.flag("--dry-run", help="Only count.")
@click.option("--skip-archive", is_flag=True, expose_value=False, hidden=True)  # no archive is ever kept
@click.option("-t", "--tables", hidden=True)
@options.yes
@options.output
def clean(
    before: datetime,
    dag_id: str | None,
    only_logs: bool,
    dry_run: bool,
    tables: str | None,
    yes: bool,
    output: str,
) -> None:
    """Delete old runs with their logs, and other old records. No interval is scheduled again.

    No archive is kept: take a backup first if you want one.
    """
    if tables is not None:
        raise click.UsageError(
            "--tables is not supported: a run is deleted whole. Use --dag-id or --only-logs."
        )
    clean_store = partial(remote.cleaning.clean, before, dag_id=dag_id, only_logs=only_logs)
    with leader() as client:
        if not (dry_run or yes):
            preview = client.call(clean_store(preview=True))
            options.confirm(f"Delete {_listed(preview)} for good?", yes)
        cleaned = client.call(clean_store(preview=dry_run))
    verb = "Would delete" if dry_run else "Deleted"
    tell(f"{verb} {_listed(cleaned)}.", as_row(cleaned), output)


def _listed(cleaned: Cleaned) -> str:
    counts = {
        "run": cleaned.runs,
        "log": cleaned.logs,
        "asset event": cleaned.asset_events,
        "backfill": cleaned.backfills,
    }
    parts = [counted(count, noun) for noun, count in counts.items() if count]
    if cleaned.dag_versions:
        parts.append(counted(cleaned.dag_versions, "DAG version"))
    if cleaned.audit_entries:
        parts.append(f"{counted(cleaned.audit_entries, 'line')} of the audit log")
    return ", ".join(parts) or "nothing"


@db.command("rotate-key")
@options.flag("--discard-unreadable", help="For a lost key: delete the secrets that cannot be decrypted.")
@options.yes
@options.output
def rotate_key(discard_unreadable: bool, yes: bool, output: str) -> None:
    """Encrypt Variables, connections and deferred tasks under a new key."""
    if discard_unreadable:
        options.confirm("Delete for good every Variable and connection that the key cannot decrypt?", yes)
    with leader() as client:
        rotated = client.call(remote.upkeep.rotate_key(discard_unreadable=discard_unreadable))
    sentence = f"Encrypted {counted(rotated.encrypted, 'secret')} under a new key."
    if rotated.discarded:
        sentence += f" Deleted: {', '.join(rotated.discarded)}."
    tell(sentence, as_row(rotated), output)


@db.command()
@options.output
def migrate(output: str) -> None:
    """Create the store, or bring it to this version's format. Any other command would do so too."""
    with leader() as client:
        version = client.call(remote.upkeep.store_format())
    tell(f"The store has format {version}.", {"format": version}, output)
