"""The settings as `Engine` takes them by name, for type checkers. A test holds this equal to `Settings`."""

from typing import Literal, TypedDict


class SettingArguments(TypedDict, total=False):
    airflow_config_file: str
    default_timezone: str | int
    dags_folder: str | None
    airflow_version: Literal[2, 3] | None
    dag_ignore_file_syntax: Literal["regexp", "glob"] | None
    catchup_by_default: bool | None
    parallelism: int
    max_active_runs_per_dag: int
    max_active_tasks_per_dag: int
    max_map_length: int
    plugins_folder: str | None
    preload_modules: str
    load_timeout: float
    reload_interval: float
    deploy_grace: float
    callback_timeout: float
    listener_timeout: float
    shutdown_grace: float | None
    killed_task_cleanup_time: float
    tasks_outlive_daemon: bool | None
    orphan_timeout: float
    max_xcom_bytes: int
    max_log_bytes: int
    retention_days: float | None
    log_retention_days: float | None
    backup_to: str
    backup_interval: float
    backup_keep: int
    backup_with_key: bool
    secret_key_file: str
    allow_network_home: bool
    http_requests_per_host: int
    max_http_body_bytes: int
    loop_block_warning: float
    base_url: str
    allowed_hosts: str
    alert_url: str
    alert_email: str
    heartbeat_url: str
    token_lifetime: float
    oidc_issuer: str
    oidc_client_id: str
    oidc_scopes: str
    oidc_username_claim: str
    oidc_groups_claim: str
    oidc_roles: str
    default_executor: Literal["process", "dask"]
    dask_address: str | None
    dask_lease: float
    dask_environment: str
    dask_send_code: bool
