"""Answers 404 to everything on the listening socket FD, and stamps each request: http_server.py FD."""

import os
import socket
import sys
import time

from aiohttp import web

with open(os.environ["BENCH_STAMPS"], "a", buffering=1) as stamps:

    async def not_yet(request):
        stamps.write(f"{time.time():.6f} {request.path}\n")
        return web.Response(status=404)

    app = web.Application()
    app.router.add_get("/{tail:.*}", not_yet)
    web.run_app(app, sock=socket.socket(fileno=int(sys.argv[1])), access_log=None, print=None)
