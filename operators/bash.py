"""Tasks that run a Bash script."""

from __future__ import annotations

import os
from collections.abc import Callable, Container
from typing import Any

from ..engine.authoring.arguments import NOTSET
from ..engine.authoring.host import Context, current_host, then
from ..engine.authoring.operator import BaseOperator
from ..engine.execution.context import task_environment
from ..engine.model.errors import AirflowException, AirflowSkipException
from ..engine.model.records import Command
from .python import Decorated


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


class BashOperator(BaseOperator):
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
        output_processor: Callable[[str], Any] | None = None,
        xcom_push: bool | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.bash_command, self.env, self.append_env = bash_command, env, append_env
        self.output_encoding, self.cwd, self.output_processor = output_encoding, cwd, output_processor
        codes = skip_on_exit_code if skip_exit_code is None else skip_exit_code
        self.skip_on_exit_code: Container[int] = (
            [] if codes is None else [codes] if isinstance(codes, int) else codes
        )
        if xcom_push is not None:  # Airflow 1.10's name
            self.do_xcom_push = xcom_push

    @property
    def tl_only_runs_command(self) -> bool:
        is_unpatched = all(getattr(getattr(self, step.__name__), "__func__", None) is step for step in _STEPS)
        return is_unpatched and type(self) is BashOperator and not self.output_processor

    def get_env(self, context: Context) -> dict[str, str]:
        return dict(os.environ) | (self.env or {}) if self.env is None or self.append_env else self.env

    def execute(self, context: Context) -> Any:
        if not isinstance(self.bash_command, str):
            raise AirflowException(
                f"The bash_command of {self.task_id!r} must be text, not {self.bash_command!r}."
            )
        inherits = self.env is None and type(self).get_env is BashOperator.get_env
        env = None if inherits else self.get_env(context)
        code, last_line = run_script(self.bash_command, env, self.cwd, self.output_encoding)
        if code in self.skip_on_exit_code:
            raise AirflowSkipException(f"The command exited with code {code}, which skips the task.")
        if code:
            how = f"was killed by signal {-code}" if code < 0 else f"returned a non-zero exit code {code}"
            raise AirflowException(f"Bash command failed. The command {how}.")
        if last_line is None:
            self.log.warning("The last line of output is too long for XCom, so nothing is pushed.")
            return None
        return self.output_processor(last_line) if self.output_processor else last_line


_STEPS = [
    getattr(BashOperator, name)
    for name in ("render_template_fields", "pre_execute", "execute", "get_env", "post_execute")
]


class DecoratedBashOperator(Decorated, BashOperator):
    """`@task.bash`: the function returns the command."""

    custom_operator_name = "@task.bash"
    template_fields = (*Decorated.template_fields, *BashOperator.template_fields)

    def __init__(self, **kwargs: Any) -> None:
        kwargs.setdefault("multiple_outputs", False)  # its function's return type is that of the command
        super().__init__(bash_command=NOTSET, **kwargs)

    def execute(self, context: Context) -> Any:
        def run(command: Any) -> Any:
            if not isinstance(command, str) or not command.strip():
                raise AirflowException(
                    f"The function of {self.task_id!r} must return a command, not {command!r}."
                )
            self.bash_command = self.render_template(command, context)
            if self.tl_is_async:
                return current_host().call(BashOperator.execute, self, context)
            return BashOperator.execute(self, context)

        return then(self.tl_call_function(context), run)
