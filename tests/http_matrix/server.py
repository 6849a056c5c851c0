"""A loopback HTTP server that writes down every request as it came, and answers as its path says."""

import gzip
import json
import ssl
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

BODIES = {
    "latin-1": "Größe café, très déjà vu, naïve".encode("latin-1"),
    "utf-8": "Größe café, très déjà vu, naïve".encode(),
    "bom": '{"size": "Größe"}'.encode("utf-8-sig"),
    "utf-16": '{"size": "Größe"}'.encode("utf-16"),
    "empty": b"",
}
_CLIENTS_OWN = {"user-agent", "accept-encoding", "connection", "proxy-connection"}


class Server(ThreadingHTTPServer):
    def __init__(self, name, seen, certificate=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.name = name
        self.seen = seen
        self.port = self.server_address[1]
        if certificate:
            context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
            context.load_cert_chain(certificate)
            self.socket = context.wrap_socket(self.socket, server_side=True)
        self.url = f"http{'s' if certificate else ''}://127.0.0.1:{self.port}"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def handle_error(self, request, client_address):
        """Clients that give up are among the cases."""


class _Handler(BaseHTTPRequestHandler):
    def answer(self):
        target = self.requestline.split()[1]
        headers = {name.lower(): value for name, value in self.headers.items()}
        self.server.seen.append(
            {
                "server": self.server.name,
                "method": self.command,
                "target": target,
                "headers": {name: value for name, value in headers.items() if name not in _CLIENTS_OWN},
                "body": self.rfile.read(int(headers.get("content-length", 0))).decode("latin-1"),
            }
        )
        address = urlsplit(target)
        route = getattr(self, f"route{address.path.replace('/', '_')}", None)
        if route is None:
            self.reply(200, b"fine")
        else:
            route(**dict(parse_qsl(address.query)))

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = do_OPTIONS = answer

    def reply(self, status, body, headers=None):
        self.send_response(int(status))
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def route_status(self, code, retry_after=None):
        self.reply(
            code, b"" if code in ("204", "304") else b"why", retry_after and {"Retry-After": retry_after}
        )

    def route_redirect(self, code="302", to="/there"):
        self.reply(code, b"", {"Location": to, "Set-Cookie": "id=7; Path=/"})

    def route_loop(self):
        self.reply(302, b"", {"Location": "/loop"})

    def route_text(self, body, kind=None):
        self.reply(200, BODIES[body], kind and {"Content-Type": kind})

    def route_gzip(self):
        self.reply(200, gzip.compress(b"packed"), {"Content-Encoding": "gzip"})

    def route_lines(self):
        self.reply(200, b"one\ntwo\n", {"Set-Cookie": "a=1", "Link": '</next>; rel="next"'})

    def route_page(self, page="1", **_):
        self.reply(200, json.dumps({"page": int(page)}).encode())

    def route_hang_up(self):
        pass

    def route_flaky(self):
        self.reply(500 if len(self.server.seen) < 3 else 200, b"at last")

    def route_drip(self):
        """The whole body takes longer than the cases' timeout, and no single read does."""
        self.reply(200, b"", {"Content-Length": 60})
        for _ in range(60):
            time.sleep(0.02)
            self.wfile.write(b".")

    def route_silent(self):
        self.rfile.read(1)

    def route_digest(self):
        if "Authorization" in self.headers:
            self.server.seen[-1]["headers"]["authorization"] = self.headers["Authorization"].partition(",")[0]
            self.reply(200, b"let in")
        else:
            self.reply(401, b"", {"WWW-Authenticate": 'Digest realm="r", nonce="n"'})

    def log_message(self, *_):
        pass
