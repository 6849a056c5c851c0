"""Airflow's hook for a folder on the local machine."""

from __future__ import annotations

import os

from ..engine.authoring.connections import BaseHook


class FSHook(BaseHook):
    conn_name_attr = "fs_conn_id"
    default_conn_name = "fs_default"
    conn_type = "fs"
    hook_name = "File (path)"

    def __init__(self, fs_conn_id: str = "fs_default", conn_id: str | None = None) -> None:
        self.conn_id = conn_id or fs_conn_id
        self.conn = self.get_connection(self.conn_id)
        self.basepath: str = self.conn.extra_dejson.get("path", "")

    def get_conn(self) -> None:
        pass

    def get_path(self) -> str:
        return self.basepath

    def test_connection(self) -> tuple[bool, str]:
        exists = os.path.exists(self.get_path())
        return exists, f"The path {self.get_path()} {'exists' if exists else 'does not exist'}."
