"""The daemon's port. It answers Airflow's health check, and nothing else."""

import asyncio
import json
from contextlib import suppress

from ..service.engine import Engine

PATHS = (b"/api/v2/monitor/health", b"/api/v1/health", b"/health")


async def answer(engine: Engine, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with suppress(OSError, ValueError, EOFError, asyncio.LimitOverrunError):
        head = await asyncio.wait_for(reader.readuntil(b"\r\n\r\n"), 10)
        method, target, _ = head.split(b" ", 2)
        if target.partition(b"?")[0] in PATHS and method in (b"GET", b"HEAD"):
            part = {"status": "unhealthy" if engine.problem() else "healthy"}
            status = "503 Service Unavailable" if engine.problem() else "200 OK"
            beat = {"latest_scheduler_heartbeat": engine.clock.now().isoformat()}
            body = json.dumps({"metadatabase": part, "scheduler": part | beat})
        else:
            status, body = "404 Not Found", json.dumps({"detail": f"Only {PATHS[0].decode()} is served."})
        headers = f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\nConnection: close"
        writer.write(f"HTTP/1.1 {status}\r\n{headers}\r\n\r\n{'' if method == b'HEAD' else body}".encode())
    writer.close()
