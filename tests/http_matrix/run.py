"""Run every HTTP case, and write as JSON what the servers saw and what the task gave.

Usage: python run.py airflow|tideloop|native FOLDER. The folder has server.pem and ca.pem, and gets the answers.
"""

import asyncio
import inspect
import json
import logging
import os
import sys
from unittest import mock

from cases import all_cases
from server import Server

SUBJECT, FOLDER = sys.argv[1:]
if SUBJECT != "airflow":
    from tideloop.engine.compat import install

    install()

from airflow.exceptions import TaskDeferred  # noqa: E402
from airflow.providers.http.hooks.http import HttpHook  # noqa: E402

if SUBJECT == "native":
    from tideloop.operators import HttpOperator
    from tideloop.sensors import HttpSensor
else:
    from airflow.providers.http.operators.http import HttpOperator
    from airflow.providers.http.sensors.http import HttpSensor

CONTEXT = {"ds": "2024-01-02", "run_id": "r"}


def overriding(kind, name, calls):
    def wrapper(self, *args, **kwargs):
        calls.append(name)
        inherited = getattr(super(subclass, self), name)
        return inherited if name == "hook" else inherited(*args, **kwargs)

    subclass = type("Subclass", (kind,), {name: property(wrapper) if name == "hook" else wrapper})
    return subclass


async def first_event(trigger):
    return (await anext(trigger.run())).payload


def to_the_end(task, step, **arguments):
    try:
        return step(CONTEXT, **arguments)
    except TaskDeferred as deferral:
        event = asyncio.run(first_event(deferral.trigger))
        return to_the_end(task, getattr(task, deferral.method_name), event=event, **deferral.kwargs or {})


def outcome_of(case):
    calls = []
    kind = HttpSensor if case.is_sensor else HttpOperator
    if case.overrides:
        kind = overriding(kind, case.overrides, calls)
    try:
        task = kind(task_id="t", **case.arguments)
        return {"result": to_the_end(task, task.poke if case.is_sensor else task.execute), "calls": calls}
    except Exception as error:
        is_ours = hasattr(error, "http_status_code") or "Response check" in str(error)
        return {"error": type(error).__name__, "message": str(error) if is_ours else None}


def surface_of(instance):
    """List the names and arguments that the provider's class adds to its base, or all that ours has."""
    kind = type(instance)
    arguments = inspect.signature(kind.__init__).parameters
    defaults = {name: repr(getattr(instance, name)) for name in arguments if name in vars(instance)}
    if SUBJECT == "airflow":
        names = [name for name in (*vars(kind), *arguments) if not name.startswith("_")]
    else:
        names = [*dir(instance), *arguments]
    return {"names": names, "defaults": defaults}


def main():
    logging.disable(logging.CRITICAL)
    seen = []
    servers = {name: Server(name, seen) for name in ("main", "other", "proxy")}
    servers["secure"] = Server("secure", seen, f"{FOLDER}/server.pem")
    answers = {}
    for name, case in all_cases(servers, f"{FOLDER}/ca.pem").items():
        connection = {
            "conn_type": "http",
            "host": "127.0.0.1",
            "port": servers["main"].port,
        } | case.connection
        with mock.patch.dict(os.environ, case.environment, AIRFLOW_CONN_HTTP_DEFAULT=json.dumps(connection)):
            answers[name] = outcome_of(case) | {"seen": seen[:]}
        seen.clear()
    text = json.dumps(answers)
    for name, server in servers.items():
        text = text.replace(f":{server.port}", f":{name}")
    with open(f"{FOLDER}/{SUBJECT}.json", "w") as file:
        file.write(text)
    samples = HttpOperator(task_id="t"), HttpSensor(task_id="t", endpoint="x"), HttpHook()
    with open(f"{FOLDER}/{SUBJECT} surface.json", "w") as file:
        json.dump([surface_of(sample) for sample in samples], file)


main()
