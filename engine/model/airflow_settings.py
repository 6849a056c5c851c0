"""Airflow's options as settings of the engine, and the refusal of those that it does not honour."""

import os
import re
from collections.abc import Callable, Iterator
from typing import Annotated, Any, Literal

import msgspec

from .airflow_config import Given, find_given, read_truth
from .airflow_options import Effect, Option, options
from .errors import AirflowConfigException
from .states import WeightRule

Whole = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]
Port = Annotated[int, msgspec.Meta(ge=1, le=65_535)]
Seconds = Annotated[float, msgspec.Meta(ge=0, le=1e9)]
Resolve = Callable[[Given], str]
"""Gives the value that an option stands for, whichever form it was written in."""

_NO_LIMIT = "1000000000"
_LEVELS = {"WARN": "WARNING", "FATAL": "CRITICAL"}


class AirflowSettings(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The options that have no setting of ours. With None, the dialect or the engine decides."""

    dags_folder: str | None = None
    dag_discovery_safe_mode: bool = True
    dags_are_paused_at_creation: bool = True
    max_consecutive_failed_dag_runs_per_dag: Whole = 0
    dag_run_conf_overrides_params: bool = True
    catchup_by_default: bool | None = None
    create_cron_data_intervals: bool | None = None
    create_delta_data_intervals: bool | None = None
    default_task_retries: Whole = 0
    default_task_retry_delay: Seconds = 300
    max_task_retry_delay: Seconds = 86_400
    default_task_weight_rule: WeightRule = WeightRule.DOWNSTREAM
    default_task_execution_timeout: Seconds | None = None
    default_owner: str = "airflow"
    default_queue: str = "default"
    default_deferrable: bool = False
    default_timeout: Seconds = 604_800
    ignore_first_depends_on_past_by_default: bool = True
    allow_illegal_arguments: bool = False
    default_pool_task_slot_count: Annotated[int, msgspec.Meta(ge=-1, lt=2**31)] = -1
    max_templated_field_length: Whole = 4096
    check_slas: bool = True
    default_retention_days: Whole = 0
    sensitive_var_conn_names: str = ""
    backend: str = ""
    secrets_backend: str = ""
    security: str = ""
    xcom_backend: str = ""
    remote_logging: bool = False
    remote_base_log_folder: str = ""
    remote_log_conn_id: str = ""
    delete_local_logs: bool = False
    test_connection: str = "Disabled"
    expose_config: bool | Literal["non-sensitive-only"] = False
    statsd_on: bool = False
    statsd_host: str = "localhost"
    statsd_port: Port = 8125
    statsd_prefix: str = "airflow"
    statsd_ipv6: bool = False
    statsd_datadog_enabled: bool = False
    statsd_datadog_tags: str = ""
    statsd_datadog_metrics_tags: bool = True
    statsd_influxdb_enabled: bool = False
    statsd_disabled_tags: str = "job_id,run_id"
    statsd_custom_client_path: str = ""
    stat_name_handler: str = ""
    legacy_names_on: bool = True
    metrics_allow_list: str = ""
    metrics_block_list: str = ""
    traces_on: bool = False
    traces_host: str = "localhost"
    traces_port: Port = 8889
    traces_ssl_active: bool = False
    traces_service: str = "Airflow"
    logging_level: Literal["DEBUG", "INFO", "WARNING", "ERROR", "CRITICAL"] = "INFO"


def given_settings(path: str, resolve: Resolve) -> Iterator[tuple[str, Any, str]]:
    """For each option that the user has set and that is a setting: that setting, its value, and where it stands."""
    for option, given in _given(Effect.SETTING, path):
        text = resolve(given).strip()
        if text and (value := _translate(option, text)) is not None:
            yield option.detail, value, given.place


def _translate(option: Option, text: str) -> Any:
    """An option's text in our terms. None if it says nothing here."""
    if (option.default(2) or "").lower() in ("true", "false"):
        truth = read_truth(text)
        return text if truth is None else truth
    match option.keys[0].name:
        case "parallelism" | "dagbag_import_timeout" if re.fullmatch(r"-[\d.]+|[0.]+", text):
            return _NO_LIMIT
        case "min_file_process_interval" if text == "0":  # for us, 0 is never
            return "1"
        case "dags_folder" | "plugins_folder":  # a copied file names those of the machine that it came from
            return os.path.abspath(text) if os.path.exists(text) else None
        case "default_task_weight_rule" | "dag_ignore_file_syntax":
            return text.lower()
        case "xcom_backend" if re.fullmatch(r"airflow\.(models|sdk)[\w.]*\.(Base)?XCom", text):
            return None
        case "logging_level":
            return _LEVELS.get(text.upper(), text.upper())
        case _:
            return text


def refuse_unsupported(path: str, resolve: Resolve) -> None:
    """Name at once every option that has a value which is not honoured."""
    problems: list[str] = []
    for option, given in _given(Effect.REFUSED, path):
        accepted = ["", *filter(None, option.defaults.values()), *option.detail.split()]
        if _plain(resolve(given)) not in map(_plain, accepted):
            problems.append(
                f"Tideloop does not support {option.keys[0]}. Remove {given.place}. {option.note}"
            )
    if problems:
        raise AirflowConfigException("\n".join(problems))


def _plain(text: str) -> str:
    """Normalize a value, so that each way of writing it compares equal."""
    truth = read_truth(text)
    return "".join(text.split()) if truth is None else str(truth)


def _given(effect: Effect, path: str) -> Iterator[tuple[Option, Given]]:
    if not (os.path.exists(path) or any(name.startswith("AIRFLOW__") for name in os.environ)):
        return
    for option in options():
        if option.effect is effect and (given := find_given(option.keys[0], path)):
            yield option, given
