"""Package indexes on loopback, the wheels that they serve_index, and a pip with no settings but a test's."""

import base64
import os
import ssl
import threading
import zipfile
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest


def build_wheel(folder, name, version, *requires, origin="", files=None):
    """Its module says which version it is, and where it came from."""
    module = name.replace("-", "_")
    info = f"{module}-{version}.dist-info"
    facts = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    files = (files or {}) | {
        f"{module}.py": f"ORIGIN = {f'{origin} {version}'.strip()!r}",
        f"{info}/METADATA": "\n".join([*facts, *(f"Requires-Dist: {line}" for line in requires), ""]),
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{module}-{version}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        for member, text in files.items():
            wheel.writestr(member, text)
    return path


class Index:
    """A folder of wheels served over HTTP. It answers as a proxy too, for any host, from the same folder."""

    def __init__(self, folder, tls=None, login=None):
        self.folder = folder
        self.requests = []
        folder.mkdir()
        index = self

        class Handler(SimpleHTTPRequestHandler):
            def __init__(self, *arguments):
                super().__init__(*arguments, directory=folder)

            def send_head(self):
                index.requests.append(self.path)
                self.path = urlsplit(self.path).path
                if login and self.headers["Authorization"] != f"Basic {base64.b64encode(login).decode()}":
                    return self.send_error(401)
                return super().send_head()

            def log_message(self, *arguments):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.host = f"127.0.0.1:{self._server.server_port}"
        self.url = f"{'https' if tls else 'http'}://{self.host}/"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def add(self, name, version, *requires):
        return build_wheel(self.folder / name, name, version, *requires, origin=self.folder.name)

    def close(self):
        self._server.shutdown()
        self._server.server_close()


@pytest.fixture
def serve_index(tmp_path):
    started = []

    def start(name, **options):
        started.append(Index(tmp_path / name, **options))
        return started[-1]

    yield start
    for index in started:
        index.close()


def serving_tls(authority, wants_client=False):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    if wants_client:
        authority.configure_trust(context)
        context.verify_mode = ssl.CERT_REQUIRED
    return context


def forget_pip_settings(monkeypatch, folder):
    for name in list(os.environ):
        if name.startswith(("PIP_", "UV_")) or name.lower().endswith(("_proxy", "_ca_bundle")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_CACHE_DIR", str(folder / "pip-cache"))
    monkeypatch.setenv("UV_CACHE_DIR", str(folder / "uv-cache"))
    monkeypatch.setenv("UV_NO_CONFIG", "1")
    monkeypatch.setenv("PIP_RETRIES", "0")
