"""A task that only joins edges."""

from ..engine.authoring.host import Context
from ..engine.authoring.operator import BaseOperator


class EmptyOperator(BaseOperator):
    ui_color = "#e8f7e4"
    inherits_from_empty_operator = True

    def execute(self, context: Context) -> None:
        pass

    @property
    def tl_does_nothing(self) -> bool:
        return type(self).execute is EmptyOperator.execute and not (
            self.tl_pre_execute_hook or self.tl_post_execute_hook
        )
