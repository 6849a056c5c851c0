"""Tasks that call a function in another Python: one that exists, or a virtualenv made for them."""

from __future__ import annotations

import fcntl
import hashlib
import os
import re
import shlex
import site
import sys
import sysconfig
from collections.abc import Container, Generator, Iterable, Mapping
from contextlib import contextmanager
from datetime import datetime
from importlib import import_module
from pathlib import Path
from types import FunctionType, SimpleNamespace
from typing import Any
from urllib.parse import quote, urlsplit

from ..engine.authoring.arguments import Checker
from ..engine.authoring.configuration import conf
from ..engine.authoring.connections import Connection
from ..engine.authoring.host import Context, current_host, mask_secret
from ..engine.authoring.variables import Variable
from ..engine.execution.scratch import folder as temporary_folder
from ..engine.model.errors import AirflowException, AirflowSkipException, describe
from ..engine.model.instants import to_datetime, to_micros
from ..engine.model.records import Command
from .branch import SkipMixin
from .python import Decorated, PythonOperator
from .scripts import SCRIPT, function_source

_SERIALIZERS = ("pickle", "dill", "cloudpickle")
_TRAVELS = re.compile(
    r"(.*_)?(ds|ts)(_nodash.*)?|.*_(date|start|end)(_success)?|params|run_id|try_number|test_mode|expanded_ti_count"
    r"|task_instance_key_str|templates_dict|dag_run"
)
"""The context values that mean something outside the task's process."""
_RUN_FACTS = ("dag_id", "run_id", "conf", "logical_date", "data_interval_start", "data_interval_end")
_PRELUDE = """\
import importlib.util as _util
if _util.find_spec("pendulum"):
    for _name in {dates!r}:
        _call["kwargs"][_name] = __import__("pendulum").instance(_call["kwargs"][_name])
if {wants_airflow} and _util.find_spec("tideloop"):
    import tideloop.engine.compat as _compat
    _compat.install()
"""


def _run(*arguments: object, env: dict[str, str] | None = None) -> tuple[int, str | None]:
    script = f"exec {shlex.join(map(str, arguments))}"
    return current_host().run_command(Command(script, env, os.getcwd(), "utf-8", 4000))


def _plain(value: Any) -> Any:
    """The other Python may lack pendulum."""
    return to_datetime(to_micros(value)) if isinstance(value, datetime) else value


def _several(value: str | Iterable[str] | None) -> Any:
    return [value] if isinstance(value, str) else list(value) if isinstance(value, Iterable) else value


class _InOtherPython(PythonOperator):
    def __init__(
        self,
        *,
        serializer: str | None = None,
        use_dill: bool = False,
        string_args: Iterable[str] | None = None,
        expect_airflow: bool = True,
        skip_on_exit_code: int | Container[int] | None = None,
        env_vars: Mapping[str, str] | None = None,
        inherit_env: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        check, function = Checker(f"The task {self.task_id!r}"), self.python_callable
        if not isinstance(function, FunctionType) or function.__name__ == "<lambda>":
            raise check.error(
                "python_callable", function, "a function made with def, whose source is sent over"
            )
        self.serializer = "dill" if use_dill else serializer or "pickle"
        if self.serializer not in _SERIALIZERS:
            raise check.error("serializer", serializer, f"one of {', '.join(_SERIALIZERS)}")
        self.string_args, self.expect_airflow = string_args or [], expect_airflow
        self.skip_on_exit_code = (
            [skip_on_exit_code] if isinstance(skip_on_exit_code, int) else skip_on_exit_code
        )
        self.env_vars, self.inherit_env = env_vars, inherit_env

    @property
    def tl_calls_coroutine(self) -> bool:
        return False  # the other Python awaits it

    def get_python_source(self) -> str:
        return function_source(self.python_callable)

    def interpreter(self, scratch: Path) -> Path:
        raise NotImplementedError

    def tl_call_function(self, context: Context) -> Any:
        source, pickling = self.get_python_source(), import_module(self.serializer)
        try:
            call = pickling.dumps(self._call(context, source), protocol=4)
        except (TypeError, AttributeError, import_module("pickle").PicklingError) as error:
            raise AirflowException(
                f"The arguments of {self.task_id!r} cannot be pickled. Pass plain data. {describe(error)}"
            ) from None
        names = {"python_callable": self.python_callable.__name__, "pickling_library": self.serializer}
        with temporary_folder() as folder:
            script, given, result, lines = files = [
                Path(folder, name) for name in ("task.py", "in", "out", "args")
            ]
            script.write_text(SCRIPT.format(python_callable_source=source, **names), "utf-8")
            given.write_bytes(call)
            lines.write_text("\n".join(map(str, self.string_args)), "utf-8")
            code, last_line = _run(
                self.interpreter(Path(folder)), "-u", *files, env=self._environment(context)
            )
            if code in (self.skip_on_exit_code or ()):
                raise AirflowSkipException(f"The function exited with code {code}, which skips the task.")
            if code:
                raise AirflowException(f"The function ended with exit code {code}. {last_line or ''}")
            return pickling.loads(data) if result.exists() and (data := result.read_bytes()) else None

    def _call(self, context: Context, source: str) -> dict[str, Any]:
        wants, arguments, dates = self._tl_wants(), self.tl_keyword_arguments(context), list[str]()
        for name in arguments.keys() - self.op_kwargs.keys():
            value = arguments.pop(name)
            if name == "dag_run":
                arguments[name] = SimpleNamespace(
                    **{fact: _plain(getattr(value, fact)) for fact in _RUN_FACTS}
                )
            elif _TRAVELS.fullmatch(name):
                arguments[name] = _plain(value)
                dates += [name] * isinstance(value, datetime)
            elif name in wants.names and wants.signature.parameters[name].default is wants.signature.empty:
                raise AirflowException(
                    f"The function of {self.task_id!r} takes {name!r}, which cannot be sent to another Python. "
                    "Pass what it needs of that as a templated argument."
                )
        prelude = _PRELUDE.format(
            dates=dates, wants_airflow=bool(self.expect_airflow and "airflow" in source)
        )
        return {"args": tuple(self.op_args), "kwargs": arguments, "prelude": prelude}

    def _environment(self, context: Any) -> dict[str, str]:
        env = {**(os.environ if self.inherit_env else {}), **context.environment(), **(self.env_vars or {})}
        return env | {"PYTHONPATH": os.pathsep.join(filter(None, [env.get("PYTHONPATH"), self.dag.folder]))}


class ExternalPythonOperator(_InOtherPython):
    template_fields = (*PythonOperator.template_fields, "python")

    def __init__(
        self, *, python: str | os.PathLike[str], expect_pendulum: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.python = python

    def interpreter(self, scratch: Path) -> Path:
        if not ((path := Path(self.python)).is_absolute() and path.is_file()):
            raise Checker(f"The task {self.task_id!r}").error(
                "python", self.python, "the full path of a Python"
            )
        return path


class PythonVirtualenvOperator(_InOtherPython):
    """Its virtualenv is made by uv, for each try; or once, in `venv_cache_path`."""

    template_fields = (*PythonOperator.template_fields, "requirements", "index_urls", "venv_cache_path")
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
            raise Checker(f"The task {self.task_id!r}").error(
                "python_version", python_version, "text: '3.12'"
            )
        self.requirements, self.python_version = _several(requirements or ()), python_version
        self.system_site_packages, self.venv_cache_path = system_site_packages, venv_cache_path
        self.pip_install_options, self.index_urls = list(pip_install_options or ()), _several(index_urls)
        self.index_urls_from_connection_ids = _several(index_urls_from_connection_ids or ())

    def interpreter(self, scratch: Path) -> Path:
        lines = [*map(str, _several(self.requirements))]
        if self.serializer != "pickle":
            lines.append(self.serializer)
        indexes = self.index_urls
        if self.index_urls_from_connection_ids:
            indexes = [*(indexes or ()), *map(_index_url, self.index_urls_from_connection_ids)]
        if indexes is not None:  # in the file, since a command line would show their passwords to everyone
            lines += [f"--index-url {indexes[0]}" if indexes else "--no-index"]
            lines += [f"--extra-index-url {url}" for url in indexes[1:]]
        (listing := scratch / "requirements.txt").write_text("\n".join(lines), "utf-8")
        with self._place(scratch, lines) as (venv, is_ready):
            if not is_ready:
                self._build(venv, listing)
        return venv / "bin" / "python"

    @contextmanager
    def _place(self, scratch: Path, lines: list[str]) -> Generator[tuple[Path, bool]]:
        if not self.venv_cache_path:
            yield scratch / "venv", False
            return
        facts = [
            lines,
            self.pip_install_options,
            self.python_version or sys.prefix,
            self.system_site_packages,
        ]
        facts.append(Variable.get("PythonVirtualenvOperator.cache_key", ""))
        venv = Path(
            self.venv_cache_path, f"venv-{hashlib.sha256(repr(facts).encode()).hexdigest()[:16]}"
        ).absolute()
        venv.parent.mkdir(parents=True, exist_ok=True)
        with open(f"{venv}.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield venv, (venv / "complete").exists()
            (venv / "complete").touch()

    def _build(self, venv: Path, listing: Path) -> None:
        uv, python = import_module("uv").find_uv_bin(), venv / "bin" / "python"
        uses_pip = conf.get("standard", "venv_install_method", fallback="auto") == "pip"
        options = ["--seed"] * uses_pip + ["--system-site-packages"] * bool(self.system_site_packages)
        base = self.python_version or sys.executable
        steps = [[uv, "venv", "--quiet", "--no-project", "--clear", *options, "--python", base, venv]]
        if listing.stat().st_size:
            installer = (
                [python, "-m", "pip", "install"] if uses_pip else [uv, "pip", "install", "--python", python]
            )
            steps.append([*installer, *self.pip_install_options, "-r", listing])
        for step in steps:
            if _run(*step)[0]:
                raise AirflowException(
                    f"The virtualenv of {self.task_id!r} could not be made. Its log says why."
                )
        # What users mean by the system's packages are those beside Tideloop, which may be in a virtualenv itself.
        packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(venv)}))
        if self.system_site_packages and packages.is_dir():
            added = "; ".join(f"site.addsitedir({folder!r})" for folder in site.getsitepackages())
            (packages / "tideloop.pth").write_text(f"import site; {added}\n", "utf-8")


def _index_url(conn_id: str) -> str:
    connection = Connection.get(conn_id)
    url = urlsplit(connection.host or "")
    user = ":".join(quote(part, safe="") for part in (connection.login, connection.password) if part)
    mask_secret(quote(connection.password or "", safe=""))
    return url._replace(netloc=f"{user}@{url.netloc}" if user else url.netloc).geturl()


class _Branches(_InOtherPython, SkipMixin):
    def execute(self, context: Context) -> Any:
        return self.do_branch(context, super().execute(context))


class BranchExternalPythonOperator(_Branches, ExternalPythonOperator):
    pass


class BranchPythonVirtualenvOperator(_Branches, PythonVirtualenvOperator):
    pass


class DecoratedVirtualenvOperator(Decorated, PythonVirtualenvOperator):
    custom_operator_name = "@task.virtualenv"


class DecoratedExternalPythonOperator(Decorated, ExternalPythonOperator):
    custom_operator_name = "@task.external_python"


class DecoratedBranchVirtualenvOperator(Decorated, BranchPythonVirtualenvOperator):
    custom_operator_name = "@task.branch_virtualenv"


class DecoratedBranchExternalPythonOperator(Decorated, BranchExternalPythonOperator):
    custom_operator_name = "@task.branch_external_python"


def is_venv_installed() -> bool:
    """Airflow's files ask this before they declare such a task. Here uv comes with Tideloop."""
    return True
