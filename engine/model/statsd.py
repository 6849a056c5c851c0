"""Sending metrics to StatsD, as Airflow's options in `[metrics]` ask."""

import re
import socket
from collections.abc import Mapping
from functools import lru_cache

from .airflow_settings import AirflowSettings
from .errors import AirflowConfigException

Tags = Mapping[str, object]

_LEGACY_NAMES = {
    "ti.start": "ti.start.{dag_id}.{task_id}",
    "ti.finish": "ti.finish.{dag_id}.{task_id}.{state}",
    "operator_successes": "operator_successes_{operator_name}",
    "operator_failures": "operator_failures_{operator_name}",
    "task.duration": "dag.{dag_id}.{task_id}.duration",
    "dagrun.duration.success": "dagrun.duration.success.{dag_id}",
    "dagrun.duration.failed": "dagrun.duration.failed.{dag_id}",
    "dagrun.schedule_delay": "dagrun.schedule_delay.{dag_id}",
    "pool.open_slots": "pool.open_slots.{pool_name}",
    "pool.running_slots": "pool.running_slots.{pool_name}",
    "pool.starving_tasks": "pool.starving_tasks.{pool_name}",
}
"""Airflow sends these metrics a second time, with their tags in the name."""
_UNSAFE = re.compile(r"[^A-Za-z0-9_./-]")
_LONGEST_PACKET = 1400


class StatsClient:
    """Collects lines, and sends them in few datagrams. Making one looks up the host's name, which may block."""

    def __init__(self, options: AirflowSettings) -> None:
        self._options = options
        self._lines: list[str] = []
        self._allowed = _patterns(options.metrics_allow_list, "metrics_allow_list")
        self._blocked = _patterns(options.metrics_block_list, "metrics_block_list")
        self._disabled_tags = {name.strip() for name in options.statsd_disabled_tags.split(",")}
        family = socket.AF_INET6 if options.statsd_ipv6 else socket.AF_INET
        self._socket = socket.socket(family, socket.SOCK_DGRAM)
        self._socket.setblocking(False)
        try:
            self._socket.connect((options.statsd_host, options.statsd_port))
        except OSError:
            self._socket.close()
            raise

    def add(self, name: str, value: str, tags: Tags | None = None) -> None:
        """Add a metric. `value` is as on the wire, such as `1|c`."""
        tags = tags or {}
        legacy = _LEGACY_NAMES.get(name, "")
        used = re.findall(r"{(\w+)}", legacy)
        if legacy and self._options.legacy_names_on and all(key in tags for key in used):
            parts = {key: str(tags[key]).replace(".", "__") for key in used}
            self._add(legacy.format(**parts), value, {key: tags[key] for key in tags if key not in used})
        self._add(name, value, tags)

    def flush(self) -> None:
        """Send what has been added. Raise OSError if nobody took an earlier datagram."""
        lines = self._lines
        self._lines = []
        packet = ""
        for line in lines:
            if packet and len(packet) + len(line) > _LONGEST_PACKET:
                self._socket.send(packet.encode())
                packet = ""
            packet = f"{packet}\n{line}" if packet else line
        if packet:
            self._socket.send(packet.encode())

    def close(self) -> None:
        self._socket.close()

    def _add(self, name: str, value: str, tags: Tags) -> None:
        options = self._options
        if not self._is_wanted(name.lower()):
            return
        name = _safe(f"{options.statsd_prefix}.{name}" if options.statsd_prefix else name)
        pairs = [(_safe(key), _safe(str(tags[key]))) for key in tags if key not in self._disabled_tags]
        if options.statsd_datadog_enabled:
            own = [f"{key}:{text}" for key, text in pairs] if options.statsd_datadog_metrics_tags else []
            every = ",".join(filter(None, [*own, options.statsd_datadog_tags]))
            value += f"|#{every}" if every else ""
        elif options.statsd_influxdb_enabled:
            name += "".join(f",{key}={text}" for key, text in pairs)
        self._lines.append(f"{name}:{value}")

    def _is_wanted(self, name: str) -> bool:
        if self._allowed is not None:
            return self._allowed.search(name) is not None
        return self._blocked is None or self._blocked.search(name) is None


def sends_stats(options: AirflowSettings) -> bool:
    return options.statsd_on or options.statsd_datadog_enabled


def verify_stats(options: AirflowSettings) -> None:
    """Refuse the options that cannot be honoured."""
    _patterns(options.metrics_allow_list, "metrics_allow_list")
    _patterns(options.metrics_block_list, "metrics_block_list")
    for name in ("stat_name_handler", "statsd_custom_client_path"):
        if getattr(options, name):
            raise AirflowConfigException(
                f"Tideloop does not support [metrics] {name}. Remove it, and rename metrics in the StatsD server."
            )


@lru_cache(4096)
def _safe(text: str) -> str:
    return _UNSAFE.sub("_", text)


def _patterns(listed: str, option: str) -> re.Pattern[str] | None:
    parts = [part.strip().lower() for part in listed.split(",") if part.strip()]
    try:
        return re.compile("|".join(parts)) if parts else None
    except re.error as error:
        raise AirflowConfigException(
            f"[metrics] {option} is {listed!r}, which must be regular expressions between commas: {error}."
        ) from None
