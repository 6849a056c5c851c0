"""Tasks that run a Bash script."""

from __future__ import annotations

import os
import shlex
from collections.abc import Callable, Container, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Unpack

from ..engine.authoring.arguments import NOTSET
from ..engine.authoring.connections import BaseHook
from ..engine.authoring.host import Context, current_host, then
from ..engine.authoring.operator import BaseOperator
from ..engine.execution.context import task_environment
from ..engine.execution.reports import report_fields
from ..engine.model.errors import AirflowException, AirflowSkipException
from ..engine.model.records import Command
from ..engine.model.refusals import refuses
from .python import Decorated

if TYPE_CHECKING:
    from ..engine.authoring.task_types import OperatorArguments

_BASH = ["bash", "-c"]


def run_script(
    script: str, env: dict[str, Any] | None, cwd: str | os.PathLike[str] | None, encoding: str
) -> tuple[int, str | None]:
    """Run a script for the current task. `env` replaces the environment; None inherits it."""
    host = current_host()
    if cwd is not None and not os.path.isdir(cwd):
        raise AirflowException(f"The cwd {os.fspath(cwd)!r} is not a directory. Create it, or leave cwd out.")
    if env is not None:
        for name, value in env.items():
            if not isinstance(value, str | os.PathLike):
                raise AirflowException(
                    f"The env variable {name} must be text, not {value!r}. Wrap it in str()."
                )
        texts: dict[str, Any] = {name: os.fspath(value) for name, value in env.items()}
        env = texts | task_environment(host.context)
    host.write(f"$ {script}\n")
    # Escaping can make a line six times as long, and it must still fit in XCom.
    longest = host.settings.max_xcom_bytes // 8
    return host.run_command(Command(script, env, os.path.abspath(cwd) if cwd else None, encoding, longest))


class SubprocessResult(NamedTuple):
    exit_code: int
    output: str


class SubprocessHook(BaseHook):
    sub_process = None

    def run_command(
        self,
        command: Sequence[str],
        env: dict[str, Any] | None = None,
        output_encoding: str = "utf-8",
        cwd: str | os.PathLike[str] | None = None,
    ) -> SubprocessResult:
        """Run a command to its end. The output is its last line."""
        is_script = len(command) == 3 and list(command[:2]) == _BASH
        script = command[2] if is_script else f"exec {shlex.join(command)}"
        code, last_line = run_script(script, env, cwd, output_encoding)
        if last_line is None:
            self.log.warning("The last line of output is too long for XCom, so nothing is pushed.")
        return SubprocessResult(code, last_line)  # pyright: ignore[reportArgumentType]

    def send_sigterm(self) -> None:
        """A command is stopped with its attempt, before `on_kill` could ask for that."""


def _unchanged(result: str) -> str:
    return result


@refuses("BashOperator")
class BashOperator(BaseOperator):
    template_fields_renderers: ClassVar = {"bash_command": "bash", "env": "json"}
    template_fields = ("bash_command", "env", "cwd")
    template_ext = (".sh", ".bash")
    ui_color = "#f0ede4"

    def __init__(
        self,
        *,
        bash_command: Any,
        env: dict[str, str] | None = None,
        append_env: bool = False,
        output_encoding: str = "utf-8",
        skip_on_exit_code: int | Container[int] | None = 99,
        skip_exit_code: int | None = None,
        cwd: str | os.PathLike[str] | None = None,
        output_processor: Callable[[str], Any] | None = _unchanged,
        xcom_push: bool | None = None,
        **kwargs: Unpack[OperatorArguments],
    ) -> None:
        super().__init__(**kwargs)
        self.bash_command = bash_command
        self.env = env
        self.append_env = append_env
        self.output_encoding = output_encoding
        self.cwd = cwd
        self.output_processor = output_processor or _unchanged
        codes = skip_on_exit_code if skip_exit_code is None else skip_exit_code
        self.skip_on_exit_code: Container[int] = [codes] if isinstance(codes, int) else codes or []
        if xcom_push is not None:  # Airflow 1.10's name
            self.do_xcom_push = xcom_push

    @property
    def tl_only_runs_command(self) -> bool:
        is_unpatched = all(getattr(getattr(self, step.__name__), "__func__", None) is step for step in _STEPS)
        has_own_hook = "subprocess_hook" in self.__dict__ or SubprocessHook.run_command is not _RUN_COMMAND
        is_plain = type(self) is BashOperator and self.output_processor is _unchanged
        return is_plain and is_unpatched and not has_own_hook

    @cached_property
    def subprocess_hook(self) -> SubprocessHook:
        return SubprocessHook()

    def get_env(self, context: Context) -> dict[str, str]:
        inherited = dict(os.environ) if self.env is None or self.append_env else {}
        return {**inherited, **(self.env or {}), **task_environment(context)}

    def execute(self, context: Context) -> Any:
        if not isinstance(self.bash_command, str):
            raise AirflowException(
                f"The bash_command of {self.task_id!r} must be text, not {self.bash_command!r}."
            )
        inherits = self.env is None and type(self).get_env is BashOperator.get_env
        env = None if inherits else self.get_env(context)
        result = self.subprocess_hook.run_command(
            command=[*_BASH, self.bash_command], env=env, output_encoding=self.output_encoding, cwd=self.cwd
        )
        code = result.exit_code
        if code in self.skip_on_exit_code:
            raise AirflowSkipException(f"The command exited with code {code}, which skips the task.")
        if code:
            how = f"was killed by signal {-code}" if code < 0 else f"returned a non-zero exit code {code}"
            raise AirflowException(f"Bash command failed. The command {how}.")
        last_line: str | None = result.output
        return None if last_line is None else self.output_processor(last_line)  # pyright: ignore[reportUnnecessaryComparison]


_RUN_COMMAND = SubprocessHook.run_command
_STEPS = [
    getattr(BashOperator, name)
    for name in ("render_template_fields", "pre_execute", "execute", "get_env", "post_execute")
]


class DecoratedBashOperator(Decorated, BashOperator):
    """`@task.bash`: the function returns the command."""

    custom_operator_name = "@task.bash"
    tl_airflow_class = "_BashDecoratedOperator"
    template_fields = (*Decorated.template_fields, *BashOperator.template_fields)

    def __init__(self, **kwargs: Any) -> None:
        kwargs.setdefault("multiple_outputs", False)  # its function's return type is that of the command
        super().__init__(bash_command=NOTSET, **kwargs)

    @property
    def tl_is_async(self) -> bool:
        return self.tl_calls_coroutine

    def execute(self, context: Context) -> Any:
        def run(command: Any) -> Any:
            if not isinstance(command, str) or not command.strip():
                raise AirflowException(
                    f"The function of {self.task_id!r} must return a command, not {command!r}."
                )
            self.bash_command = self.render_template(command, context)
            report_fields(self, current_host())
            if self.tl_is_async:
                return current_host().call(BashOperator.execute, self, context)
            return BashOperator.execute(self, context)

        return self.tl_result_of(then(self.tl_call_function(context), run))
