"""The commands and flags of Airflow's CLI that Tideloop's lacks. Each is refused by name, or changes nothing here."""

import click

BUNDLE = "dags-folder"
_SERVE = "`tideloop serve` is the scheduler, the DAG processor, the triggerer and the web server in one."
_NO_ALEMBIC = "The store is one SQLite file, which `tideloop db migrate` brings to this release's format."
_PARTITIONS = "There are no partitions. Name runs by their id or date."
_TEAMS = "There are no teams. Give roles rights on DAGs with `access_control`."
_DECLARED = "`tideloop providers get NAME --full` shows all that a provider declares."
_PICTURE = "`tideloop dags show --save FILE` draws a DAG, and the console draws a run."
_ARCHIVES = "`tideloop db clean` makes no archive tables. Take a `tideloop db backup` first."

_COMMANDS = {
    "api-server, webserver, scheduler, dag-processor, triggerer, standalone, internal-api": _SERVE,
    "celery, kubernetes, edge": "Tasks run in the daemon's own workers, or on Dask.",
    "kerberos": "Keep the ticket fresh with `k5start`, or with `kinit` on a timer.",
    "cheat-sheet": "`tideloop --help` lists the commands.",
    "rotate-fernet-key": "`tideloop db rotate-key` encrypts the secrets with a new key.",
    "sync-perm": "A DAG's `access_control` counts as soon as its file is loaded.",
    "teams": _TEAMS,
    "partitions": _PARTITIONS,
    "state-store": "State that has expired is never read, and `tideloop db clean` removes a run's with the run.",
    "config lint, config update": "`tideloop check` names each option that is not honoured.",
    "connections create-default-connections": "There are no sample connections. Add those that you need.",
    "dags list-jobs": "One process does the work of all the jobs. `tideloop jobs check` asks it.",
    "dags show-dependencies": "`tideloop assets list` shows which DAGs update and wait for each asset.",
    "db-manager, fab-db, db init, db upgrade, db downgrade, db check-migrations": _NO_ALEMBIC,
    "db reset": "Stop the daemon, and move its home away.",
    "db shell": "The store's tables are private. Use the REST API, or `-o json` on any command.",
    "db export-archived, db drop-archived": _ARCHIVES,
    "tasks run": "Have the daemon run it with `tideloop tasks clear`, or try it with `tideloop tasks test`.",
    "users import, users export, roles import, roles export": "`tideloop import-airflow` brings Airflow's users.",
    "roles add-perms, roles del-perms": "A role has a level, and rights on the DAGs whose `access_control` names it.",
    "providers auth, providers auth-managers, providers executors, providers logging": (
        "Tideloop has its own logins, executors and logs, and uses no provider's."
    ),
    "providers behaviours, providers configs, providers lazy-loaded, providers triggers, providers widgets": _DECLARED,
}
"""What to do instead, by the names of the commands."""

_FLAGS = {
    "--partition-key, --partition-date-start, --partition-date-end": _PARTITIONS,
    "--team-name": _TEAMS,
    "--imgcat, --imgcat-dagrun, --save-dagrun, --show-dagrun, tasks list -t, tasks list --tree": _PICTURE,
    "--mark-success-pattern": "Use `dag.test(mark_success_pattern=...)` in a script, under `tideloop python`.",
    "--clear-only": "No DAG is kept serialized for the scheduler, so there is nothing to clear.",
    "--include-deferred": "A deferred task never holds a slot of its pool.",
    "--file-io": "Nothing is sent anywhere. Redirect the output to a file.",
    "--alias": "The REST API lists the aliases, at /api/v2/assets/aliases.",
    "--batch-size, --error-on-cleanup-failure": "It always deletes in small steps, and stops at an error.",
    "--dag-ids, --exclude-dag-ids": "It cleans all DAGs. `tideloop dags delete` removes the history of one.",
    "db migrate -m, db migrate -n, db migrate -r, db migrate -s, --use-migration-files, --to-version, "
    "--to-revision, --from-version, --from-revision, --show-sql-only, --no-reserialize-dags": _NO_ALEMBIC,
    "config list -d, config list -e, --include-descriptions, --include-examples": (
        "The manual's page on settings says what each option does here."
    ),
}
"""What to do instead, by flag. One that means different things is named with its command."""

_WITHOUT_EFFECT = {"-v", "--verbose", "--use-executor"} | {
    f"dags {command} {flag}" for command in ("list", "list-import-errors") for flag in ("-l", "--local")
}
"""These ask for what always happens, or for Airflow's own debug log."""


def refuse_command(context: click.Context, name: str) -> None:
    """Raise an error if this is one of Airflow's commands."""
    command = f"{_command_of(context)} {name}".strip()
    if advice := _find(_COMMANDS, command):
        raise click.UsageError(f"Airflow's command `{command}` has no meaning in Tideloop. {advice}")


def words_to_drop(context: click.Context, words: list[str]) -> int:
    """Count the leading words that are one of Airflow's flags and change nothing. Raise for a flag that would."""
    command = _command_of(context)
    flag, equals, value = words[0].partition("=")
    if advice := _find(_FLAGS, flag, f"{command} {flag}"):
        raise click.UsageError(f"Airflow's flag {flag} of `{command}` has no meaning in Tideloop. {advice}")
    if flag in ("-B", "--bundle-name", "--color"):
        value = value if equals else "".join(words[1:2])
        if flag != "--color" and value != BUNDLE:
            raise click.UsageError(f"There is no bundle {value!r}. The only one is {BUNDLE}.")
        return 1 if equals else 2
    return 0 if _WITHOUT_EFFECT.isdisjoint((words[0], f"{command} {words[0]}")) else 1


def _command_of(context: click.Context) -> str:
    """Name a command by its words after the program's."""
    return "" if context.parent is None else f"{_command_of(context.parent)} {context.info_name}".strip()


def _find(table: dict[str, str], *names: str) -> str | None:
    return next((advice for key, advice in table.items() if set(names) & set(key.split(", "))), None)
