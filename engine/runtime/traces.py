"""Turning the ends of runs and tries into spans."""

import logging

from ..executors.infrastructure import Infrastructure
from ..model.engine_log import log_event
from ..model.errors import AirflowConfigException
from ..model.masking import redact_urls
from ..model.states import FINISHED, RUN_ENDED, TaskState
from .state_changes import StateChanges, Transition

_ENDS_OF_A_TRY = FINISHED | {TaskState.UP_FOR_RETRY}


class TraceReporter:
    def __init__(self, infra: Infrastructure, changes: StateChanges) -> None:
        try:
            from ..model.traces import Traces, collector_address
        except ImportError as error:
            raise AirflowConfigException(
                f"[traces] otel_on needs OpenTelemetry. Install tideloop[otel], or turn it off. {error}."
            ) from None
        self._infra = infra
        self._address = collector_address(infra.settings.airflow)
        self._has_complained = False
        self._traces = Traces(infra.settings, self._complain)
        changes.transitions.subscribe(self._on_transitions)

    async def stop(self) -> None:
        if not await self._infra.threads.run(self._traces.close) and not self._has_complained:
            self._complain()

    def _on_transitions(self, transitions: list[Transition]) -> None:
        for change in transitions:
            if change.task is None:
                if change.run.state in RUN_ENDED:
                    self._traces.add_run(change.run)
            elif change.was_under_way and change.task.state in _ENDS_OF_A_TRY:
                self._traces.add_try(change.run, change.task)

    def _complain(self) -> None:
        self._has_complained = True
        log_event(
            logging.WARNING,
            "traces_not_sent",
            address=redact_urls(self._address),
            detail="The collector does not take them. Spans are lost until it does, and tasks go on.",
        )
