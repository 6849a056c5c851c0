"""Airflow's hooks for the local machine, which custom operators build on."""

from __future__ import annotations

from ..engine.authoring.connections import BaseHook
from .bash import SubprocessHook as SubprocessHook
from .bash import SubprocessResult as SubprocessResult


class FSHook(BaseHook):
    def __init__(self, fs_conn_id: str = "fs_default", conn_id: str | None = None) -> None:
        self.conn_id = conn_id or fs_conn_id
        self.basepath: str = self.get_connection(self.conn_id).extra_dejson.get("path", "")

    def get_conn(self) -> None:
        pass

    def get_path(self) -> str:
        return self.basepath
