"""A task that only joins edges."""

from ..engine.authoring.host import Context
from ..engine.authoring.operator import BaseOperator


class EmptyOperator(BaseOperator):
    ui_color = "#e8f7e4"

    def execute(self, context: Context) -> None:
        pass

    @property
    def does_nothing(self) -> bool:
        return type(self).execute is EmptyOperator.execute and not (
            self.pre_execute_hook or self.post_execute_hook
        )
