"""A scheduler inside your own program. Run it with `python examples/embedded.py`."""

import asyncio
import tempfile

from tideloop.engine import DAG, Engine, Param, task

with DAG("invoice", params={"items": Param([4, 5], type="array")}) as invoice:

    @task
    async def add_up(params):
        return sum(params["items"])

    @task
    def render(total):  # a plain function runs in a thread
        return f"Total: {total} EUR"

    render(add_up())


async def main():
    with tempfile.TemporaryDirectory() as home:  # a real service keeps its home
        async with Engine(home, dags=[invoice]) as engine:
            run = await engine.wait(await engine.trigger("invoice", conf={"items": [20, 22]}))
            print(run.state, await engine.xcom(run, "render"))


if __name__ == "__main__":
    asyncio.run(main())
