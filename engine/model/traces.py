"""OpenTelemetry traces: a span for each run, for each try below that, and for the try's process below that.

A span's ids are computed from what it stands for, so processes and restarted engines agree on them with nothing stored.
"""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Generator, Sequence
from contextlib import contextmanager
from hashlib import blake2b
from importlib.metadata import entry_points
from threading import Thread
from urllib.parse import urlsplit

from opentelemetry import propagate, trace
from opentelemetry.context import Context
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator

from .airflow_settings import AirflowSettings
from .callers import callers_trace
from .errors import AirflowConfigException
from .instants import Micros, to_datetime
from .records import RunRow, TaskRow
from .settings import Settings
from .states import RunState, TaskState

_LAST_EXPORT = 3.0
"""Seconds for which a process that is ending waits for the collector."""
_LONGEST_QUEUE = 65_536
_GRPC_PORT = 4317
Attributes = dict[str, str | int]


class _GivenIds(RandomIdGenerator):
    """Gives the next span the ids that were set for it."""

    trace_id = 0
    span_id = 0

    def generate_trace_id(self) -> int:
        return self.trace_id

    def generate_span_id(self) -> int:
        return self.span_id


class _ReportingExporter(SpanExporter):
    """Says once that the collector is down. The real exporter logs each attempt to reach it."""

    def __init__(self, exporter: SpanExporter, on_down: Callable[[], None]) -> None:
        self._exporter = exporter
        self._on_down = on_down
        self._is_down = False
        logging.getLogger("opentelemetry.exporter").setLevel(logging.CRITICAL)

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        try:
            result = self._exporter.export(spans)
        except Exception:
            result = SpanExportResult.FAILURE
        if result is SpanExportResult.FAILURE and not self._is_down:
            self._on_down()
        self._is_down = result is SpanExportResult.FAILURE
        return result

    def shutdown(self) -> None:
        self._exporter.shutdown()


class Traces:
    """Sends the spans of runs and tries that have ended, from a thread. It leaves the process's own tracing alone."""

    def __init__(self, settings: Settings, on_down: Callable[[], None]) -> None:
        self._ids = _GivenIds()
        self._provider = _new_provider(settings.airflow, on_down, self._ids)
        self._tracer = self._provider.get_tracer("tideloop")

    def add_run(self, run: RunRow) -> None:
        attributes = _run_attributes(run)
        dates = {
            "start_date": run.started_at,
            "end_date": run.ended_at,
            "queued_at": run.queued_at,
            "logical_date": run.logical_date,
        }
        for name, at in dates.items():
            if at is not None:
                attributes[f"airflow.dag_run.{name}"] = str(to_datetime(at))
        self._ids.trace_id = _id(16, run)
        self._ids.span_id = _id(8, run)
        span = self._tracer.start_span(
            f"dag_run.{run.dag_id}", _above(run), attributes=attributes, start_time=run.queued_at * 1000
        )
        _end(span, run.state is RunState.SUCCESS, run.ended_at)

    def add_try(self, run: RunRow, row: TaskRow) -> None:
        self._ids.span_id = _id(8, run, row)
        span = self._tracer.start_span(
            f"task_run.{row.name}",
            _below(self._provider, run, None),
            attributes=_try_attributes(run, row) | {"airflow.task_instance.state": str(row.state)},
            start_time=row.started_at and row.started_at * 1000,
        )
        _end(span, row.state in (TaskState.SUCCESS, TaskState.SKIPPED), row.ended_at)

    def close(self) -> bool:
        """Send what is left, and return whether that was done in time."""
        return _shut_down(self._provider)


@contextmanager
def attempt_span(settings: Settings, run: RunRow, row: TaskRow) -> Generator[None]:
    """Set tracing up in an attempt's process, so that the task's own spans lie below its try's."""
    provider = _new_provider(settings.airflow, lambda: None, None)
    if isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):  # The file may have set its own.
        trace.set_tracer_provider(provider)
    tracer = provider.get_tracer("tideloop")
    parent = _below(provider, run, row)
    with tracer.start_as_current_span(
        f"worker.{row.name}", parent, attributes=_try_attributes(run, row)
    ) as span:
        ids = span.get_span_context()
        os.environ["TRACEPARENT"] = f"00-{ids.trace_id:032x}-{ids.span_id:016x}-{ids.trace_flags:02x}"
        yield
    _shut_down(provider)


def _new_provider(
    options: AirflowSettings, on_down: Callable[[], None], ids: _GivenIds | None
) -> TracerProvider:
    is_named = "OTEL_SERVICE_NAME" in os.environ or "service.name" in os.environ.get(
        "OTEL_RESOURCE_ATTRIBUTES", ""
    )
    resource = Resource.create({} if is_named else {"service.name": options.traces_service})
    provider = TracerProvider(resource=resource, id_generator=ids, shutdown_on_exit=False)
    exporter = _ReportingExporter(_new_exporter(options), on_down)
    provider.add_span_processor(BatchSpanProcessor(exporter, max_queue_size=_LONGEST_QUEUE))
    return provider


def collector_address(options: AirflowSettings) -> str:
    """OpenTelemetry's variables take precedence over Airflow's options."""
    scheme = "https" if options.traces_ssl_active else "http"
    return _variable("ENDPOINT") or f"{scheme}://{options.traces_host}:{options.traces_port}/v1/traces"


def _variable(name: str) -> str | None:
    return os.environ.get(f"OTEL_EXPORTER_OTLP_TRACES_{name}") or os.environ.get(f"OTEL_EXPORTER_OTLP_{name}")


def _new_exporter(options: AirflowSettings) -> SpanExporter:
    name = os.environ.get("OTEL_TRACES_EXPORTER") or "otlp"
    address = collector_address(options)
    if name == "otlp":
        protocol = _variable("PROTOCOL") or ("grpc" if urlsplit(address).port == _GRPC_PORT else "http")
        name = "otlp_proto_grpc" if protocol == "grpc" else "otlp_proto_http"
    for point in entry_points(group="opentelemetry_traces_exporter", name=name):
        is_ours_to_address = name.startswith("otlp") and not _variable("ENDPOINT")
        return point.load()(endpoint=address) if is_ours_to_address else point.load()()
    raise AirflowConfigException(
        f"[traces] otel_on needs the exporter {name}. Install tideloop[otel], or correct OTEL_TRACES_EXPORTER."
    )


def _shut_down(provider: TracerProvider) -> bool:
    thread = Thread(target=provider.shutdown, daemon=True)  # It has no time limit of its own that is short.
    thread.start()
    thread.join(_LAST_EXPORT)
    return not thread.is_alive()


def _id(size: int, run: RunRow, row: TaskRow | None = None) -> int:
    subject = (run.dag_id, run.run_id, run.queued_at, row and (row.name, row.try_number))
    return int.from_bytes(blake2b(repr(subject).encode(), digest_size=size).digest())


def _above(run: RunRow) -> Context:
    """Make the context of a run's span: that of the code which triggered it, or else an empty one."""
    return propagate.extract(callers_trace(run.caller), Context())


def _below(provider: TracerProvider, run: RunRow, row: TaskRow | None) -> Context:
    """Make the context of a child of a run's span, or a try's. It is sampled if the run is."""
    above = _above(run)
    trace_id = trace.get_current_span(above).get_span_context().trace_id or _id(16, run)
    is_sampled = provider.sampler.should_sample(above, trace_id, "dag_run").decision.is_sampled()
    flags = trace.TraceFlags(trace.TraceFlags.SAMPLED if is_sampled else trace.TraceFlags.DEFAULT)
    parent = trace.SpanContext(trace_id, _id(8, run, row), is_remote=True, trace_flags=flags)
    return trace.set_span_in_context(trace.NonRecordingSpan(parent), Context())


def _run_attributes(run: RunRow) -> Attributes:
    return {"airflow.dag_id": run.dag_id, "airflow.dag_run.run_id": run.run_id}


def _try_attributes(run: RunRow, row: TaskRow) -> Attributes:
    return _run_attributes(run) | {
        "airflow.task_id": row.task_id,
        "airflow.task_instance.try_number": row.try_number,
        "airflow.task_instance.map_index": row.map_index,
    }


def _end(span: trace.Span, is_ok: bool, at: Micros | None) -> None:
    span.set_status(trace.StatusCode.OK if is_ok else trace.StatusCode.ERROR)
    span.end(at and at * 1000)
