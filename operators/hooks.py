"""Airflow's hooks for the local machine, which custom operators build on."""

from __future__ import annotations

import os
import shlex
from collections.abc import Sequence
from typing import Any, NamedTuple

from ..engine.authoring.connections import BaseHook
from .bash import run_script


class FSHook(BaseHook):
    def __init__(self, fs_conn_id: str = "fs_default", conn_id: str | None = None) -> None:
        self.conn_id = conn_id or fs_conn_id
        self.basepath: str = self.get_connection(self.conn_id).extra_dejson.get("path", "")

    def get_conn(self) -> None:
        pass

    def get_path(self) -> str:
        return self.basepath


class SubprocessResult(NamedTuple):
    exit_code: int
    output: str


class SubprocessHook(BaseHook):
    def run_command(
        self,
        command: Sequence[str],
        env: dict[str, Any] | None = None,
        output_encoding: str = "utf-8",
        cwd: str | os.PathLike[str] | None = None,
    ) -> SubprocessResult:
        """The output is the last line."""
        code, last_line = run_script(f"exec {shlex.join(command)}", env, cwd, output_encoding)
        return SubprocessResult(code, last_line or "")

    def send_sigterm(self) -> None:
        """A command is stopped with its attempt, before `on_kill` could ask for that."""
