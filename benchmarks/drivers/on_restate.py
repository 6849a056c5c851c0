"""The catchup on Restate, with a step for each task: on_restate.py N SERVICE_PORT ADMIN_PORT INGRESS_PORT."""

import asyncio
import os
import sys
import time

import aiohttp
import restate
from hypercorn.asyncio import serve
from hypercorn.config import Config

N, SERVICE, ADMIN, INGRESS = map(int, sys.argv[1:])
AT_A_TIME = 128
service = restate.Service("catchup")


def stamp(label):
    with open(os.environ["BENCH_STAMPS"], "a") as f:
        f.write(f"{time.time():.6f} {label}\n")


async def step(label, rows):
    stamp(label)
    return {"rows": rows}


@service.handler()
async def diamond(context):
    data = await context.run_typed("extract", step, label="extract", rows=10)
    parts = [
        context.run_typed(f"transform_{k}", step, label="transform", rows=data["rows"] * k) for k in (1, 2, 3)
    ]
    total = sum([(await part)["rows"] for part in parts])
    return await context.run_typed("load", step, label="load", rows=total)


async def main():
    config = Config()
    config.bind = [f"127.0.0.1:{SERVICE}"]
    config.h2_max_concurrent_streams = config.keep_alive_max_requests = 2**30
    server = asyncio.create_task(serve(restate.app([service]), config))
    await asyncio.sleep(0.5)
    connector = aiohttp.TCPConnector(limit=AT_A_TIME)
    async with aiohttp.ClientSession(connector=connector, raise_for_status=True) as session:
        await session.post(
            f"http://127.0.0.1:{ADMIN}/deployments", json={"uri": f"http://127.0.0.1:{SERVICE}"}
        )

        url = f"http://127.0.0.1:{INGRESS}/catchup/diamond"

        async def run():
            async with session.post(url, skip_auto_headers=["Content-Type"]) as reply:
                assert await reply.json(content_type=None) == {"rows": 60}

        await asyncio.gather(*(run() for _ in range(N)))
    assert not server.done()
    os._exit(0)  # hypercorn would wait for Restate to close its connections.


asyncio.run(main())
