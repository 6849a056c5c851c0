"""Run each of airflowctl's commands against a daemon, and print as JSON the output of those that fail."""

import argparse
import io
import json
import re
import shlex
import sys
import time
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

from airflowctl.ctl.cli_config import safe_call_command
from airflowctl.ctl.cli_parser import get_parser

url, password = sys.argv[1:]
parser = get_parser()
tried, failed = set(), {}


def commands(parser, words=()):
    groups = [each.choices for each in parser._actions if isinstance(each, argparse._SubParsersAction)]
    if not groups:
        yield " ".join(words)
    for group in groups:
        for name, each in group.items():
            yield from commands(each, (*words, name))


def ctl(line, expected=""):
    words = shlex.split(line)
    name = " ".join(word for word in words[:2] if not word.startswith("-"))
    tried.add(name)
    output = io.StringIO()
    try:
        with redirect_stdout(output), redirect_stderr(output):
            arguments = parser.parse_args(words)
            safe_call_command(arguments.func, args=arguments)
    except (Exception, SystemExit) as error:
        failed[name] = f"{error!r} {output.getvalue()}"
    if expected not in output.getvalue():
        failed.setdefault(name, output.getvalue())
    return output.getvalue()


def first(line, key):
    output = ctl(line)
    found = re.search(rf'"{key}": "?(\d+)', output)
    assert found, (output, failed)
    return found[1]


login = f"--api-url {url} --username admin --password {password}"
ctl(f"auth login {login}")
assert not failed, failed  # Without a login, it would call its default address.
ctl(f"auth token {login}")
ctl("auth list-envs", "production")
ctl("version --remote", "3.3")

for line in ("get etl", "get-details etl", "get-version etl 1", "list", "list-version etl"):
    ctl(f"dags {line}", "etl")
ctl("dags get-stats etl")  # It sends each letter as a DAG's id.
ctl("dags get-tags")
ctl("dags list-warning", "absent")
ctl(f"dags get-import-error {first('dags list-import-errors', 'import_error_id')}", "no good")
ctl("dags next-execution daily", "next_dagrun")
ctl("dags pause etl", "etl")
ctl("dags unpause etl", "etl")
ctl("dags update etl --no-is-paused", "etl")
ctl("dags trigger etl --dag-run-id one", "one")
while "success" not in ctl("dagrun get etl one") and "dagrun get" not in failed:
    time.sleep(0.05)
ctl("dagrun list --dag-id etl --state success --limit 5", "one")
ctl("xcom add etl one numbers k 41", "41")
ctl("xcom edit etl one numbers k 42", "42")
ctl("xcom get etl one numbers k", "42")
ctl("xcom list etl one numbers", "return_value")
ctl("xcom delete etl one numbers k")

asset = first("assets get-dag-queued-events both 2999-01-01T00:00:00Z", "asset_id")
ctl("assets list", "orders")
ctl(f"assets get {asset}", "orders")
ctl(f"assets get-by-alias {first('assets list-by-alias', 'id')}", "latest")
ctl(f"assets get-queued-events {asset}", "both")
ctl(f"assets get-dag-queued-event both {asset}", "both")
for line in (
    f"queued-events {asset}",
    f"queued-event both {asset}",
    "dag-queued-events both 2999-01-01T00:00:00Z",
):
    ctl(f"assets delete-{line}")
    ctl(f"assets create-event --asset-id {asset}", "orders")
ctl(f"assets materialize {asset}", "etl")

dates = "--dag-id daily --from-date 2024-01-01T00:00:00Z --to-date 2024-01-03T00:00:00Z"
ctl(f"backfill create-dry-run {dates}")
backfill = first(f"backfill create {dates}", "id")
ctl("backfill list daily", "daily")
for verb in ("get", "pause", "unpause", "cancel"):
    ctl(f"backfill {verb} {backfill}", "daily")

Path("variables").write_text('{"imported": "1"}')
Path("connections").write_text('{"imported": {"conn_type": "fs"}}')
Path("pools").write_text('[{"name": "imported", "slots": 1}]')
for kind, new, change in [
    ("variables", "--key x --value 1", "--key x --value 7777"),
    ("connections", "--connection-id x --conn-type fs", "--connection-id x --conn-type fs --port 7777"),
    ("pools", "--name x --slots 1", "--pool x --slots 7777"),
]:
    ctl(f"{kind} create {new}")
    ctl(f"{kind} update {change}")
    ctl(f"{kind} get x", "7777")
    ctl(f"{kind} delete x")
    ctl(f"{kind} import {kind}")
    ctl(f"{kind} list", "imported")
ctl("pools export exported")
ctl("connections create-defaults")
ctl("connections test --connection-id t --conn-type sqlite --host :memory:", "successfully")

ctl("config get core parallelism", "parallelism")
ctl("config list", "parallelism")
ctl("config lint")
ctl("jobs list --job-type SchedulerJob", "SchedulerJob")
ctl("plugins list")
ctl("plugins list-import-errors")
ctl("providers list", "sqlite")
ctl("dags delete daily")
print(json.dumps({"count": len(tried), "failed": failed, "untried": sorted(set(commands(parser)) - tried)}))
