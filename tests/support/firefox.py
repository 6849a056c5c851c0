"""Debian's Firefox, driven through Marionette, with all that it would fetch by itself turned off."""

import json
import os
import socket
import subprocess
from contextlib import contextmanager

from support.project import eventually

PREFERENCES = {
    "marionette.port": 0,
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "network.trr.mode": 5,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "network.notify.checkForProxies": False,
    "services.settings.server": "data:,#remote-settings-dummy/v1",
    "app.normandy.enabled": False,
    "browser.newtabpage.enabled": False,
    "browser.region.network.url": "",
    "browser.safebrowsing.update.enabled": False,
    "browser.startup.page": 0,
    "datareporting.policy.dataSubmissionEnabled": False,
    "dom.push.connection.enabled": False,
    "extensions.update.enabled": False,
    "media.gmp-manager.updateEnabled": False,
    "dom.ipc.processPrelaunch.enabled": False,
    "fission.autostart": False,
}


class Firefox:
    """Finds elements by XPath, and waits for them to appear."""

    def __init__(self, link):
        self._link, self._replies = link, link.makefile("rb")
        self._receive()
        self.command("NewSession", acceptInsecureCerts=True, timeouts={"implicit": 30_000})

    def command(self, name, **arguments):
        data = json.dumps([0, 1, f"WebDriver:{name}", arguments]).encode()
        self._link.sendall(b"%d:%b" % (len(data), data))
        _, _, error, result = self._receive()
        assert error is None, (name, arguments, error["message"])
        return result.get("value") if isinstance(result, dict) else result

    def go(self, url):
        self.command("Navigate", url=url)

    def find(self, path):
        [element] = self.command("FindElement", using="xpath", value=path).values()
        return element

    def click(self, path):
        self.command("ElementClick", id=self.find(path))

    def type(self, path, text):
        self.command("ElementSendKeys", id=self.find(path), text=text)

    def evaluate(self, expression):
        return self.command("ExecuteScript", script=f"return {expression}", args=[])

    def _receive(self):
        length = b"".join(iter(lambda: self._replies.read(1) or b":", b":"))
        return json.loads(self._replies.read(int(length)))

    def close(self):
        self._replies.close()


@contextmanager
def firefox(profile):
    (profile / "user.js").write_text(
        "".join(
            f"user_pref({json.dumps(name)}, {json.dumps(value)});\n" for name, value in PREFERENCES.items()
        )
    )
    environment = {
        "PATH": os.environ["PATH"],
        "HOME": str(profile),
        "TZ": "Asia/Tokyo",
        "MOZ_DISABLE_NONLOCAL_CONNECTIONS": "1",
        "MOZ_REMOTE_SETTINGS_DEVTOOLS": "1",  # without which `services.settings.server` is ignored
        "MOZ_CRASHREPORTER_DISABLE": "1",
    }
    command = ["firefox-esr", "--headless", "--marionette", "--no-remote", "--profile", profile]
    with (
        (profile / "output").open("w") as output,
        subprocess.Popen(command, env=environment, stdout=output, stderr=output) as process,
    ):
        try:
            port_file = profile / "MarionetteActivePort"
            port = int(eventually(lambda: port_file.exists() and port_file.read_text(), 120))
            with socket.create_connection(("127.0.0.1", port), timeout=120) as link:
                browser = Firefox(link)
                try:
                    yield browser
                finally:
                    browser.close()
        finally:
            process.kill()
