"""DAG files in zip files."""

import zipfile
from textwrap import dedent

from support.project import PRELUDE, finish, soon

FLOW = """
from shop import NAME
with DAG("{dag_id}"):
    @task
    {kind} read():
        from shop.prices import PRICE
        return [NAME, PRICE]
    read()
"""


def pack(project, name, price, kind="def", **others):
    members = {
        "flow.py": PRELUDE + FLOW.format(dag_id=name, kind=kind),
        "shop/__init__.py": f"NAME = {name!r}",
        "shop/prices.py": f"PRICE = {price}",
        "deeper/ignored.py": PRELUDE + "DAG('deeper')",
        "script.py": "raise SystemExit(1)",
    } | {f"{stem}.py": PRELUDE + dedent(text) for stem, text in others.items()}
    draft = project.root / "draft"
    with zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED) as archive:
        for member, text in members.items():
            archive.writestr(member, text)
    draft.replace(project.dags / f"{name}.zip")


async def result(engine, dag_id):
    run = await finish(engine, dag_id)
    assert run.state == "success", await engine.log(run, "read")
    return await engine.xcom(run, "read")


async def test_each_archive_has_its_own_modules_and_may_be_replaced(project):
    pack(project, "a", 1, broken="1 / 0")
    pack(project, "b", 2)
    pack(project, "c", 3, "async def")
    async with project.engine() as engine:
        await engine.wait_until_idle()
        assert sorted(dag.dag_id for dag in await engine.dags()) == ["a", "b", "c"]
        [error] = (await engine.import_errors()).values()
        assert error.startswith(f"{project.dags}/a.zip/broken.py:15: ZeroDivisionError")
        assert "    1 / 0" in error
        assert [await result(engine, name) for name in "abc"] == [["a", 1], ["b", 2], ["c", 3]]
        assert "# flow.py\nimport asyncio" in await engine.version_source("b", 1)

        pack(project, "a", 1000)
        pack(project, "c", 3000, "async def")
        assert [await result(engine, name) for name in "ac"] == [["a", 1000], ["c", 3000]]

        async def is_sound():
            return not await engine.import_errors()

        await soon(is_sound)


async def test_a_trigger_can_be_in_the_archive(project):
    flow = """
        from airflow.models import BaseOperator
        from waits import Soon
        class Wait(BaseOperator):
            def execute(self, context):
                self.defer(trigger=Soon(), method_name="done")
            def done(self, context, event):
                return event
        with DAG("d"):
            Wait(task_id="read")
    """
    waits = """
        from airflow.triggers.base import BaseTrigger, TriggerEvent
        class Soon(BaseTrigger):
            def serialize(self):
                return "waits.Soon", {}
            async def run(self):
                yield TriggerEvent("fired")
    """
    pack(project, "a", 1, flow=flow, waits=waits)
    async with project.engine() as engine:
        assert await result(engine, "d") == "fired"
