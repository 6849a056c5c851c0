"""Settings: defaults, then `tideloop.toml` in the home, then `TIDELOOP_<NAME>`, then the caller's."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from .errors import AirflowConfigException, nearest

Count = Annotated[int, msgspec.Meta(ge=1)]
Seconds = Annotated[float, msgspec.Meta(ge=0, le=1e9)]
Days = Annotated[float, msgspec.Meta(gt=0, le=100_000)]
_WORDS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    home: str = ""
    dags_folder: str | None = None
    airflow_version: Literal[2, 3] | None = None
    dag_ignore_file_syntax: Literal["regexp", "glob"] | None = None
    catchup_by_default: bool | None = None
    parallelism: Count = 32
    max_active_runs_per_dag: Count = 16
    max_active_tasks_per_dag: Count = 16
    max_map_length: Count = 100_000
    plugins_folder: str | None = None
    load_timeout: Seconds = 30.0
    reload_interval: Seconds = 30.0
    callback_timeout: Seconds = 300.0
    shutdown_grace: Seconds = 10.0
    max_xcom_bytes: Annotated[int, msgspec.Meta(ge=1, le=256 << 20)] = 32 << 20
    max_log_bytes: Count = 256 << 20
    retention_days: Days | None = None
    log_retention_days: Days | None = None
    secret_key_file: str = "secret.key"
    allow_network_home: bool = False
    http_requests_per_host: Count = 32
    max_http_body_bytes: Count = 32 << 20
    loop_block_warning: Seconds = 0.5
    base_url: str = "http://localhost:8080"
    allowed_hosts: str = ""
    token_lifetime: Seconds = 86_400.0
    default_executor: Literal["process", "dask"] = "process"
    dask_address: str | None = None
    dask_lease: Annotated[float, msgspec.Meta(ge=1, le=86_400)] = 30.0
    dask_environment: str = ""
    dask_send_code: bool = True

    @property
    def store_file(self) -> Path:
        return Path(self.home, "tideloop.db")

    @property
    def key_file(self) -> Path:
        return self.home / Path(self.secret_key_file).expanduser()

    def import_folders(self, dags_folder: str) -> list[str]:
        """The folders whose modules a DAG file may import: its own, and the plugins."""
        beside = f"{os.path.dirname(dags_folder)}/plugins"
        is_project = os.path.basename(dags_folder) == "dags" and os.path.isdir(beside)
        return [dags_folder, self.plugins_folder or (beside if is_project else f"{self.home}/plugins")]


def load_settings(home: str | os.PathLike[str] | None = None, **given: Any) -> Settings:
    root = Path(home or os.environ.get("TIDELOOP_HOME") or "~/.tideloop").expanduser().absolute()
    file = root / "tideloop.toml"
    types = {field.name: field.type for field in msgspec.structs.fields(Settings) if field.name != "home"}
    environment = {name: os.environ.get(f"TIDELOOP_{name.upper()}") or None for name in types}
    values: dict[str, Any] = {}
    for origin, base, source in (
        (str(file), root, _read(file)),
        ("the environment", Path(), environment),
        ("the arguments", Path(), given),
    ):
        for name, value in source.items():
            if name not in types:
                raise AirflowConfigException(f"Unknown setting {name!r} in {origin}.{nearest(name, types)}")
            if value is None:
                continue
            if isinstance(value, str) and not name.endswith("_folder"):
                value = _WORDS.get(value.strip().lower(), value.strip())
            try:
                values[name] = msgspec.convert(value, types[name], strict=False)
            except msgspec.ValidationError as error:
                raise AirflowConfigException(
                    f"The setting {name} in {origin} is {value!r}. {error}."
                ) from None
            if name.endswith("_folder"):
                values[name] = os.path.abspath(base / Path(values[name]).expanduser())
    return Settings(home=str(root), **values)


def take_admin_password() -> str | None:
    """It is no setting, and it leaves the environment, because tasks get both."""
    return os.environ.pop("TIDELOOP_ADMIN_PASSWORD", None) or None


def _read(file: Path) -> dict[str, Any]:
    if not file.is_file():
        return {}
    import tomllib

    try:
        table = tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise AirflowConfigException(f"Cannot read {file}, which must be TOML in UTF-8: {error}") from None
    return {name.lower().replace("-", "_"): value for name, value in table.items()}
