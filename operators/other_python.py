"""What the tasks that call a function in another Python share."""

from __future__ import annotations

import inspect
import os
import pickle
from collections.abc import Container, Iterable, Iterator, Mapping
from importlib import import_module
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any, ClassVar

from ..engine.authoring.arguments import Checker
from ..engine.authoring.host import Context, current_host
from ..engine.execution import scratch
from ..engine.execution.context import task_environment
from ..engine.model.errors import AirflowException, AirflowSkipException, describe
from ..engine.model.signatures import signature_of
from .python import PythonOperator
from .scripts import SCRIPT, function_source, run

_SERIALIZERS = ("pickle", "dill", "cloudpickle")
_NAMED = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)


class InOtherPython(PythonOperator):
    """Its methods that begin with an underscore have Airflow's names, since subclasses override those too."""

    BASE_SERIALIZABLE_CONTEXT_KEYS: ClassVar[set[str]] = {
        *("ds", "next_ds", "prev_ds", "tomorrow_ds", "yesterday_ds"),
        *("ds_nodash", "next_ds_nodash", "prev_ds_nodash", "tomorrow_ds_nodash", "yesterday_ds_nodash"),
        *("ts", "ts_nodash", "ts_nodash_with_tz"),
        *("run_id", "partition_key", "task_instance_key_str", "inlets", "outlets"),
        *("expanded_ti_count", "task_reschedule_count", "test_mode", "try_number"),
    }
    PENDULUM_SERIALIZABLE_CONTEXT_KEYS: ClassVar[set[str]] = {
        *("logical_date", "partition_date", "data_interval_start", "data_interval_end"),
        *("execution_date", "next_execution_date", "prev_execution_date", "prev_execution_date_success"),
        *("prev_data_interval_start_success", "prev_data_interval_end_success"),
        *("prev_start_date_success", "prev_end_date_success"),
    }
    AIRFLOW_SERIALIZABLE_CONTEXT_KEYS: ClassVar[set[str]] = {
        *("conf", "dag", "dag_run", "macros", "params", "task"),
        *("triggering_asset_events", "triggering_dataset_events"),
    }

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
        function = self.python_callable
        is_plain = isinstance(function, FunctionType) and not inspect.isgeneratorfunction(function)
        if not is_plain or function.__name__ == "<lambda>":
            raise self.tl_invalid(
                "python_callable", function, "a function made with def, that does not yield"
            )
        if use_dill and serializer not in (None, "dill"):
            raise self.tl_invalid("serializer", serializer, "left out, since use_dill is given")
        self.serializer = serializer or ("dill" if use_dill else "pickle")
        if self.serializer not in _SERIALIZERS:
            raise self.tl_invalid("serializer", serializer, f"one of {', '.join(_SERIALIZERS)}")
        if isinstance(skip_on_exit_code, int):
            skip_on_exit_code = [skip_on_exit_code]
        self.skip_on_exit_code: Container[int] = skip_on_exit_code or []
        self.string_args = string_args or []
        self.expect_airflow = expect_airflow
        self.env_vars = env_vars
        self.inherit_env = inherit_env

    def tl_invalid(self, name: str, value: object, wanted: str) -> Exception:
        return Checker(f"The task {self.task_id!r}").error(name, value, wanted)

    @property
    def tl_calls_coroutine(self) -> bool:
        return False  # the other Python awaits it

    @property
    def pickling_library(self) -> ModuleType:
        try:
            return import_module(self.serializer)
        except ModuleNotFoundError:
            raise AirflowException(
                f"The task {self.task_id!r} needs {self.serializer}. Run `tideloop install {self.serializer}`."
            ) from None

    def get_python_source(self) -> str:
        return function_source(self.python_callable)

    def execute(self, context: Context) -> Any:
        sent = set(self._iter_serializable_context_keys())
        parameters = list(signature_of(self.python_callable).parameters.values())[len(self.op_args) :]
        required = {each.name for each in parameters if each.default is each.empty and each.kind in _NAMED}
        for name in sorted(required - sent - {"templates_dict", *self.op_kwargs}):
            if name in context:
                raise AirflowException(
                    f"The function of {self.task_id!r} takes {name!r}, which cannot be sent to another Python. "
                    "Pass what it needs of that as a templated argument."
                )
        return super().execute({name: context[name] for name in sent if name in context})

    def _iter_serializable_context_keys(self) -> Iterator[str]:
        """All are sent, whatever the other Python has installed: `pickled_arguments` makes plain copies."""
        yield from self.BASE_SERIALIZABLE_CONTEXT_KEYS
        yield from self.PENDULUM_SERIALIZABLE_CONTEXT_KEYS
        yield from self.AIRFLOW_SERIALIZABLE_CONTEXT_KEYS

    def _write_args(self, file: Path) -> None:
        from .pickled_arguments import pack

        call = {"args": tuple(self.op_args), "kwargs": dict(self.op_kwargs)}
        try:
            file.write_bytes(pack(call, self.pickling_library, file.parent))
        except (TypeError, AttributeError, pickle.PicklingError) as error:
            raise AirflowException(
                f"The arguments of {self.task_id!r} cannot be pickled. Pass plain data. {describe(error)}"
            ) from None

    def _write_string_args(self, file: Path) -> None:
        file.write_text("\n".join(map(str, self.string_args)), "utf-8")

    def _read_result(self, path: Path) -> Any:
        pickled = path.read_bytes()
        try:
            return self.pickling_library.loads(pickled) if pickled else None
        except (ImportError, AttributeError, ValueError) as error:
            raise AirflowException(
                f"The result of {self.task_id!r} cannot be read outside its own Python. "
                f"Return plain data. {describe(error)}"
            ) from None

    def _execute_python_callable_in_subprocess(self, python_path: Path) -> Any:
        from ..engine.execution.relay import relaying

        text = SCRIPT.format(
            python_callable_source=self.get_python_source(),
            python_callable=self.python_callable.__name__,
            pickling_library=self.serializer,
        )
        with scratch.folder() as folder:
            script, given, result, lines = (Path(folder, name) for name in ("task.py", "in", "out", "args"))
            script.write_text(text, "utf-8")
            self._write_args(given)
            self._write_string_args(lines)
            result.touch()
            with relaying(current_host(), Path(folder)):
                code, last_line = run(
                    [python_path, "-u", script, given, result, lines], self._tl_environment()
                )
            if code in self.skip_on_exit_code:
                raise AirflowSkipException(f"The function exited with code {code}, which skips the task.")
            if code:
                raise AirflowException(f"The function ended with exit code {code}. {last_line or ''}")
            return self._read_result(result)

    def _tl_environment(self) -> dict[str, str]:
        environment = dict(os.environ) if self.inherit_env else {}
        environment |= task_environment(current_host().context)
        environment |= self.env_vars or {}
        folders = [environment.get("PYTHONPATH"), self.dag.folder if self.has_dag() else None]
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, folders))
        return environment
