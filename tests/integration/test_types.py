"""Type checkers find the mistakes in a user's program, and nothing else."""

import ast
import inspect
import re
import subprocess
import sys
from pathlib import Path
from typing import get_args

import pytest

from support.project import ROOT
from tideloop import engine
from tideloop.engine.authoring import options, task_types
from tideloop.engine.model import errors
from tideloop.engine.model.setting_arguments import SettingArguments
from tideloop.engine.model.settings import Settings
from tideloop.engine.service.selection import GivenRunState, GivenTaskState
from tideloop.sensors import BaseSensorOperator

PROGRAM = """\
from dataclasses import dataclass
from datetime import timedelta

from tideloop.engine import DAG, AlreadyExists, Engine, RunInfo, literal, task
from tideloop.engine import dag as workflow
from tideloop.engine import Nonsense  # wrong
from tideloop.operators import BashOperator, EmptyOperator
from tideloop.sensors import SignalSensor
from tideloop.sensors import Nothing  # wrong

@dataclass
class Order:
    cents: int

@task(retries=2, retry_delay=timedelta(seconds=1), trigger_rule="all_done", on_interrupt="rerun")
async def price(params: Order) -> int:
    return params.cents

@task
def charge(cents: int, note: str, run_id: str) -> str:
    return note

@task
async def mail(receipt: str) -> None: ...

@task
def total(*cents: int) -> int:
    return sum(cents)

@task.sensor(poke_interval=timedelta(hours=1), pool="p")
async def in_stock(sku: str) -> bool:
    return bool(sku)

@workflow(schedule="@daily", params=Order)
def restock(sku: str = "oar") -> None:
    mail(in_stock("oar"))
    in_stock(3)  # wrong
    BashOperator(task_id="b", bash_command="true", retries=1, trigger_rule="one_failed")
    BashOperator(task_id="b", bash_command="true", retrys=1)  # wrong
    EmptyOperator(task_id="e", trigger_rule="one_faled")  # wrong
    SignalSensor(task_id="s", timout=3)  # wrong

Engine(dags=[restock(), workflow(restock)(), workflow("a")(restock)(), workflow(dag_id="b")(restock)()])
Engine(dags=[restock])  # wrong
workflow(shedule="@daily")  # wrong
task.sensor(poke_intervall=3)  # wrong

with DAG("order", params=Order) as dag:
    paid = SignalSensor(task_id="paid")
    mail(charge(price(), "a")) >> EmptyOperator(task_id="end")
    charge(3, paid.output)
    charge(price(), note=literal("{{"))
    total(price(), 2)
    mail.override(task_id="again").expand(receipt=["a"])
    mail(3)  # wrong
    mail(price())  # wrong
    charge("3", "a")  # wrong
    charge(3, 4)  # wrong
    mail("a", "b")  # wrong
    mail.override(retrys=1)  # wrong

task(retrys=2)  # wrong
task(retries="2")  # wrong
task(trigger_rule="all_dnoe")  # wrong
task(executor="proces")  # wrong
DAG("d", shedule="@daily")  # wrong
DAG("d", max_active_runs="3")  # wrong
Engine(paralelism=3)  # wrong
Engine(parallelism="3")  # wrong

async def main(engine: Engine) -> RunInfo:
    run = await engine.trigger("order", Order(3), exist_ok=True)
    await engine.set_schedule("order", 1, "@daily", conf={"cents": 3})
    await engine.wait_for_task(("order", 7), "paid", "awaiting_input")
    await engine.mark_run(run, "faild")  # wrong
    await engine.trigger("order", conf=3)  # wrong
    await engine.trigger("order", runid="a")  # wrong
    await engine.wait("a")  # wrong
    await engine.set_schedule("order", 1)  # wrong
    await engine.trigerr("order")  # wrong
    count: int = await engine.wait(run)  # wrong
    async with engine.events(run) as events:
        async for event in events:
            print(event.progress, AlreadyExists)
            print(event.stat)  # wrong
    return run
"""


@pytest.mark.parametrize(
    "command",
    [["pyright", "--pythonpath", sys.executable], ["mypy", "--follow-imports=silent"]],
    ids=lambda c: c[0],
)
def test_a_checker_finds_each_mistake_and_no_other(tmp_path, command):
    (tmp_path / "tideloop").mkdir()
    for package in ("engine", "operators", "sensors"):  # Neither follows the hook of an editable install.
        (tmp_path / "tideloop" / package).symlink_to(ROOT / package)
    (tmp_path / "tideloop" / "__init__.py").touch()
    (tmp_path / "program.py").write_text(PROGRAM)
    done = subprocess.run(
        [sys.executable, "-m", *command, "program.py"], cwd=tmp_path, capture_output=True, text=True
    )
    found = set(map(int, re.findall(r"program\.py:(\d+)\S*(?: -)? error", done.stdout)))
    planted = {number for number, line in enumerate(PROGRAM.splitlines(), 1) if line.endswith("# wrong")}
    assert found == planted, done.stdout + done.stderr


def test_the_typed_arguments_are_those_that_exist():
    assert SettingArguments.__annotations__.keys() == set(Settings.__struct_fields__) - {"home", "airflow"}
    assert task_types.OptionArguments.__annotations__.keys() == options.ATTRIBUTES.keys()
    waiting = inspect.signature(BaseSensorOperator.__init__).parameters.keys() - {"self", "kwargs"}
    assert task_types.WaitingArguments.__annotations__.keys() == waiting
    for states, given in ((engine.RunState, GivenRunState), (engine.TaskState, GivenTaskState)):
        assert {name for literal in get_args(given) for name in get_args(literal)} == set(states)
    assert set(get_args(task_types.RuleName)) == set(engine.TriggerRule.__members__.values())


def test_checkers_and_programs_see_the_same_names_and_each_documented_error():
    imports = [
        node for node in ast.walk(ast.parse(inspect.getsource(engine))) if isinstance(node, ast.ImportFrom)
    ]
    assert {name.asname for node in imports if node.level for name in node.names} == set(engine.__all__)
    manual = "".join(map(Path.read_text, ROOT.glob("docs/*.md")))
    documented = {
        name for name in re.findall(r"`([A-Z]\w+)`", manual) if inspect.isclass(vars(errors).get(name))
    }
    assert documented - {"Any"} <= set(engine.__all__)
    assert all(getattr(engine, name) for name in engine.__all__)
