"""The engine that a command starts when no daemon is running."""

import subprocess

from support.project import TIDELOOP


def test_a_command_ends_when_the_engine_cannot_be_imported(project, monkeypatch):
    (project.root / "aiosqlite.py").write_text("raise ImportError('a broken installation')")
    monkeypatch.setenv("PYTHONPATH", str(project.root))
    done = subprocess.run([TIDELOOP, "assets", "list"], capture_output=True, text=True, timeout=100)
    assert done.returncode == 1
    assert "a broken installation" in done.stderr
