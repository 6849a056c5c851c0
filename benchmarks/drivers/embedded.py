"""A workload's DAG object in an embedded Engine on plain asyncio: embedded.py FILE."""

import asyncio
import runpy
import sys

from tideloop.engine import Engine


async def main():
    async with Engine(dags=[runpy.run_path(sys.argv[1])["dag"]]) as engine:
        await engine.wait_until_idle()


asyncio.run(main())
