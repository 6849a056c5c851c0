"""A service that embeds a catchup: host.py CATCHUP TICKS. It answers each byte on a port, which it prints."""

import asyncio
import runpy
import sys

from tideloop.engine import Engine


async def answer(reader, writer):
    while data := await reader.read(1):
        writer.write(data)
    writer.close()


async def main():
    dags = [runpy.run_path(path)["dag"] for path in sys.argv[1:]]
    async with await asyncio.start_server(answer, "127.0.0.1") as server, Engine(dags=dags) as engine:
        print(server.sockets[0].getsockname()[1], flush=True)
        await engine.stopped()


asyncio.run(main())
