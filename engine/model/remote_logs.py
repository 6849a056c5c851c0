"""The object stores that can keep logs, and the check of the options that name one."""

from enum import StrEnum

from .airflow_settings import AirflowSettings
from .errors import AirflowConfigException


class LogStore(StrEnum):
    """The values are how `remote_base_log_folder` begins."""

    S3 = "s3://"
    GCS = "gs://"
    WASB = "wasb"


def log_store(options: AirflowSettings) -> LogStore:
    """Say which store the options name, or raise an error that names the one to change."""
    folder = options.remote_base_log_folder
    store = next((store for store in LogStore if folder.startswith(store)), None)
    if not folder:
        raise AirflowConfigException(
            "[logging] remote_logging is on, and [logging] remote_base_log_folder is not set. "
            "Give it a folder such as s3://bucket/logs."
        )
    if store is None:
        kind = f"{folder.partition('://')[0]}://" if "://" in folder else repr(folder)
        raise AirflowConfigException(
            f"Tideloop does not support {kind} in [logging] remote_base_log_folder. "
            "Remote logs can go to s3://, gs:// or wasb://."
        )
    if store is not LogStore.WASB and not folder.removeprefix(store).partition("/")[0]:
        raise AirflowConfigException(
            f"[logging] remote_base_log_folder is {folder!r}, which names no bucket. Write {store}bucket/logs."
        )
    return store


def verify_remote_logs(options: AirflowSettings, handler_arguments: str) -> None:
    """Raise if remote logs cannot be kept as the options ask. The store itself need not be up."""
    log_store(options)
    if "".join(handler_arguments.split()) not in ("", "{}"):
        raise AirflowConfigException(
            "Tideloop does not support [logging] remote_task_handler_kwargs. Remove it, and use "
            "delete_local_logs, encrypt_s3_logs or the connection of remote_log_conn_id."
        )
