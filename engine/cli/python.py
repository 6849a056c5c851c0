"""`tideloop python`."""

import logging
import os
import runpy
import sys

import click

from ..testing.output import FORMAT
from ..testing.plugin import await_airflow


@click.command(context_settings={"allow_interspersed_args": False, "ignore_unknown_options": True})
@click.argument("arguments", nargs=-1, required=True, metavar="SCRIPT | -m MODULE  [ARGUMENT]...")
def python(arguments: tuple[str, ...]) -> None:
    """Run a script or a module with Airflow's names and a throw-away store.

    For example, `tideloop python dags/etl.py` or `tideloop python -m unittest`.
    """
    is_module = arguments[0] == "-m"
    program = list(arguments[1:] if is_module else arguments)
    if not program or not (is_module or os.path.exists(program[0])):
        raise click.UsageError(f"Give a script that exists, or -m and a module, not {' '.join(arguments)!r}.")
    sys.argv = program
    sys.path[0] = os.getcwd() if is_module else os.path.dirname(os.path.abspath(program[0]))
    logging.basicConfig(stream=sys.stdout, format=FORMAT)
    await_airflow(os.getcwd())
    if is_module:
        runpy.run_module(program[0], run_name="__main__", alter_sys=True)
    else:
        runpy.run_path(program[0], run_name="__main__")
