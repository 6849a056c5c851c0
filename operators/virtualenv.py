"""Tasks that call a function in another Python: one that exists, or a virtualenv made for them."""

from __future__ import annotations

import fcntl
import hashlib
import os
import shutil
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any, cast

from ..engine.authoring.host import Context
from ..engine.authoring.variables import Variable
from ..engine.execution import scratch
from ..engine.model.files import without_bom
from .branch import BaseBranchOperator
from .other_python import InOtherPython
from .package_index import PackageIndexHook
from .python import Decorated, PythonOperator

_CACHE_KEYS = ("PythonVirtualenvOperator.cache_key", "python_virtualenv_operator_cache_key")
"""The Variables, Airflow 2's and 3's, that have cached virtualenvs made anew when they change."""


def _several(value: Any) -> Any:
    """A list, unless the value is None or stands for one that is yet to come."""
    if isinstance(value, str):
        return [value]
    return list(cast("Iterable[str]", value)) if isinstance(value, Iterable) else value


class ExternalPythonOperator(InOtherPython):
    template_fields = (*PythonOperator.template_fields, "python")

    def __init__(
        self, *, python: str | os.PathLike[str], expect_pendulum: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        if not python:
            raise self.tl_invalid("python", python, "the full path of a Python")
        self.python = python
        self.expect_pendulum = expect_pendulum

    def execute_callable(self) -> Any:
        path = Path(self.python)
        if not (path.is_absolute() and path.is_file()):
            raise self.tl_invalid("python", self.python, "the full path of a Python")
        return self._execute_python_callable_in_subprocess(path)


class PythonVirtualenvOperator(InOtherPython):
    """Its virtualenv is made for each try; or once, in `venv_cache_path`."""

    template_fields = (
        *PythonOperator.template_fields,
        "requirements",
        "index_urls",
        "index_urls_from_connection_ids",
        "venv_cache_path",
    )
    template_ext = (".txt",)

    def __init__(
        self,
        *,
        requirements: str | Iterable[str] | None = None,
        python_version: str | float | None = None,
        system_site_packages: bool = True,
        pip_install_options: Iterable[str] | None = None,
        index_urls: str | Iterable[str] | None = None,
        index_urls_from_connection_ids: str | Iterable[str] | None = None,
        venv_cache_path: str | os.PathLike[str] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if isinstance(python_version, float):  # 3.10 would be 3.1
            raise self.tl_invalid("python_version", python_version, "text: '3.12'")
        self.requirements = _several(requirements or ())
        self.python_version = python_version
        self.system_site_packages = system_site_packages
        self.pip_install_options = _several(pip_install_options)
        self.index_urls = _several(index_urls)
        self.index_urls_from_connection_ids = _several(index_urls_from_connection_ids)
        self.venv_cache_path = venv_cache_path

    def execute_callable(self) -> Any:
        if self.venv_cache_path:
            venv = self._ensure_venv_cache_exists(Path(self.venv_cache_path))
            return self._execute_python_callable_in_subprocess(venv / "bin" / "python")
        with scratch.folder() as folder:
            self._prepare_venv(Path(folder))
            return self._execute_python_callable_in_subprocess(Path(folder, "bin", "python"))

    def _requirements_list(self, exclude_cloudpickle: bool = False) -> list[str]:
        requirements = [without_bom(str(each)) for each in _several(self.requirements)]
        return requirements if self.serializer == "pickle" else [*requirements, self.serializer]

    def _tl_index_urls(self) -> list[str] | None:
        conn_ids: list[str] = _several(self.index_urls_from_connection_ids or ())
        if not conn_ids:
            return _several(self.index_urls)
        stored = [PackageIndexHook(conn_id).get_connection_url() for conn_id in conn_ids]
        return [*_several(self.index_urls or ()), *stored]

    def _prepare_venv(self, venv_path: Path) -> None:
        from .environments import prepare_virtualenv

        version = str(self.python_version or "")
        prepare_virtualenv(
            str(venv_path),
            f"python{version}" if version[:1].isdigit() else version or "python",
            self.system_site_packages,
            requirements=self._requirements_list(),
            pip_install_options=self.pip_install_options,
            index_urls=self._tl_index_urls(),
        )

    def _ensure_venv_cache_exists(self, venv_cache_path: Path) -> Path:
        facts = [
            sorted(self._requirements_list()),
            self.pip_install_options,
            self._tl_index_urls(),
            self.python_version,
            self.system_site_packages,
            sys.prefix,
            [Variable.get(key, "") for key in _CACHE_KEYS],
        ]
        venv = venv_cache_path.absolute() / f"venv-{hashlib.sha256(repr(facts).encode()).hexdigest()[:16]}"
        venv.parent.mkdir(parents=True, exist_ok=True)
        with open(f"{venv}.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (venv / "complete").exists():
                shutil.rmtree(venv, ignore_errors=True)
                venv.mkdir()
                self._prepare_venv(venv)
                (venv / "complete").touch()
        return venv


class _Branches(BaseBranchOperator, InOtherPython):
    def choose_branch(self, context: Context) -> Any:
        return InOtherPython.execute(self, context)


class BranchExternalPythonOperator(_Branches, ExternalPythonOperator):
    pass


class BranchPythonVirtualenvOperator(_Branches, PythonVirtualenvOperator):
    pass


class DecoratedVirtualenvOperator(Decorated, PythonVirtualenvOperator):
    custom_operator_name = "@task.virtualenv"
    tl_airflow_class = "_PythonVirtualenvDecoratedOperator"


class DecoratedExternalPythonOperator(Decorated, ExternalPythonOperator):
    custom_operator_name = "@task.external_python"
    tl_airflow_class = "_PythonExternalDecoratedOperator"


class DecoratedBranchVirtualenvOperator(Decorated, BranchPythonVirtualenvOperator):
    custom_operator_name = "@task.branch_virtualenv"
    tl_airflow_class = "_BranchPythonVirtualenvDecoratedOperator"


class DecoratedBranchExternalPythonOperator(Decorated, BranchExternalPythonOperator):
    custom_operator_name = "@task.branch_external_python"
    tl_airflow_class = "_BranchExternalPythonDecoratedOperator"


def is_venv_installed() -> bool:
    """Airflow's files ask this before they declare such a task. Here virtualenv comes with Tideloop."""
    return True
