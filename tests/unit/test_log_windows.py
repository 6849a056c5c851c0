"""How REST and the console read a log by windows."""

from pathlib import Path

import pytest

from tideloop.engine.model.logs import LogKey
from tideloop.engine.store.logs import Logs
from tideloop.engine.web.logs import LogReader

pytestmark = pytest.mark.anyio


async def test_windows_of_a_log_fit_together_whatever_its_lines(tmp_path):
    logs = Logs(str(tmp_path))

    async def read(key, offset, most):
        return logs.read(key, offset, most)

    key = LogKey(1, "t", 1)
    log = LogReader(read, key)
    assert await log.read_before(None, 8, 2) == ("", 0, 0, 0)

    text = "".join(["a\n", "\n", "é" * 40, "\n", "short\n" * 9, "🌊" * 30, "x\n", "no end"])
    path = Path(logs.path(key))
    path.parent.mkdir(parents=True)
    path.write_text(text)
    for most in range(8, 24):
        forwards = ""
        start = 0
        while (window := await log.read_from(start, most)).text:
            forwards += window.text
            start = window.end
        backwards = ""
        end = None
        while (window := await log.read_before(end, most, 2)).text:
            backwards = window.text + backwards
            end = window.start
        assert forwards == backwards == text
