"""A sensor that asks a Bash script."""

from __future__ import annotations

from typing import TYPE_CHECKING, Unpack

from ..engine.authoring.host import Context
from ..engine.model.errors import AirflowFailException
from ..operators.bash import run_script
from .base import BaseSensorOperator

if TYPE_CHECKING:
    from ..engine.authoring.task_types import SensorArguments


class BashSensor(BaseSensorOperator):
    """Done when the script exits with 0. With `retry_exit_code`, any code but that one fails the task."""

    template_fields = ("bash_command", "env")

    def __init__(
        self,
        *,
        bash_command: str,
        env: dict[str, str] | None = None,
        output_encoding: str = "utf-8",
        retry_exit_code: int | None = None,
        **kwargs: Unpack[SensorArguments],
    ) -> None:
        super().__init__(**kwargs)
        self.bash_command = bash_command
        self.env = env
        self.output_encoding = output_encoding
        self.retry_exit_code = retry_exit_code

    def poke(self, context: Context) -> bool:
        code, _ = run_script(self.bash_command, self.env, None, self.output_encoding)
        if code and self.retry_exit_code not in (None, code):
            raise AirflowFailException(
                f"The command exited with code {code}, and only {self.retry_exit_code} means 'not yet'."
            )
        return code == 0
