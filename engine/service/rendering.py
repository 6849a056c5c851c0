"""Rendering the templated fields of a DAG object's task. A DAG file's are rendered by `tasks render`."""

import asyncio
from collections.abc import Sequence
from typing import Any

import msgspec

from ..execution.attempt import open_context
from ..executors.inline import InlineHost
from ..model.errors import AirflowBadRequest, describe
from ..model.masking import Masker
from ..model.records import Order, RunRow
from .commands import RunRef, command
from .trial import TrialCommands


class _Desk:
    """It answers what a task that is tried out may ask, but for writes."""

    def __init__(self, engine: TrialCommands, run: RunRow, masker: Masker) -> None:
        self._engine, self._run, self._masker = engine, msgspec.to_builtins(run), masker

    def answer(self, request: str, arguments: Sequence[Any]) -> Any:
        if request == "mask":
            return self._masker.add(*arguments)
        if request == "put_secret":
            raise AirflowBadRequest("A template that is only being looked at cannot set a Variable.")
        return asyncio.ensure_future(self._engine.trial_request(self._run, request, list(arguments)))

    def write(self, data: bytes | str) -> None:
        """What a macro prints belongs to no try."""


class RenderingCommands(TrialCommands):
    @command
    async def rendered_fields(self, run: RunRef, task_id: str, map_index: int = -1) -> dict[str, str] | None:
        """As they come out now, with secrets masked. None if the DAG is from a file, whose code does not run here."""
        row, shop, masker = self._run(run), self._runtime.shop, Masker()
        instance, dag = self._task(row, task_id, map_index), (await self._dag(row.dag_id)).given
        if dag is None:
            return None
        host = InlineHost(shop, _Desk(self, row, masker))

        def render() -> dict[str, str]:
            context = open_context(dag, Order(row, instance), instance, host)
            task = context.ti.task
            task.render_template_fields(context)
            return {name: masker.mask(str(getattr(task, name))) for name in task.template_fields}

        try:
            return await asyncio.wait_for(shop.threads.run(host.scope().run, render), self.settings.load_timeout)
        except Exception as error:
            raise AirflowBadRequest(masker.mask(describe(error))) from None
