"""Settings: defaults, then Airflow's options, then `tideloop.toml`, then `TIDELOOP_<NAME>`, then the caller's."""

from __future__ import annotations

import os
from functools import cache, lru_cache
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from .airflow_command import path_with_airflow
from .airflow_config import COMMAND, SECRET, Given, expand, find_given, run_command
from .airflow_options import Key, options_by_key
from .airflow_settings import AirflowSettings, Seconds, given_settings
from .errors import AirflowConfigException, DefinitionError, nearest
from .files import read_text, signature
from .instants import Zone, named_zone
from .layout import LOCAL_SETTINGS, project_of, project_roots
from .lookup import by_name
from .masking import add_sensitive_words

Count = Annotated[int, msgspec.Meta(ge=1)]
Days = Annotated[float, msgspec.Meta(gt=0, le=100_000)]
SecretUrl = Annotated[str, msgspec.Meta(pattern=r"(?i)^(https?://[^\s/]+\S*)?$")]
"""An address that starts with http:// or https://, and whose path may be a token."""
_WORDS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    home: str = ""
    airflow_config_file: str = ""
    airflow: AirflowSettings = AirflowSettings()
    default_timezone: Zone = "UTC"
    dags_folder: str | None = None
    airflow_version: Literal[2, 3] | None = None
    dag_ignore_file_syntax: Literal["regexp", "glob"] | None = None
    catchup_by_default: bool | None = None
    parallelism: Count = 32
    max_active_runs_per_dag: Count = 16
    max_active_tasks_per_dag: Count = 16
    max_map_length: Count = 100_000
    plugins_folder: str | None = None
    preload_modules: str = ""
    load_timeout: Seconds = 30.0
    reload_interval: Seconds = 30.0
    deploy_grace: Seconds = 30.0
    callback_timeout: Seconds = 300.0
    listener_timeout: Annotated[float, msgspec.Meta(gt=0, le=86_400)] = 30.0
    shutdown_grace: Seconds | None = None
    killed_task_cleanup_time: Seconds = 10.0
    tasks_outlive_daemon: bool | None = None
    orphan_timeout: Seconds = 3600.0
    max_xcom_bytes: Annotated[int, msgspec.Meta(ge=1, le=256 << 20)] = 32 << 20
    max_log_bytes: Count = 256 << 20
    retention_days: Days | None = None
    log_retention_days: Days | None = None
    backup_to: str = ""
    backup_interval: Annotated[float, msgspec.Meta(ge=1, le=366 * 86_400)] = 86_400.0
    backup_keep: Count = 7
    backup_with_key: bool = True
    secret_key_file: str = "secret.key"
    allow_network_home: bool = False
    http_requests_per_host: Count = 32
    max_http_body_bytes: Count = 32 << 20
    loop_block_warning: Seconds = 0.5
    base_url: str = "http://localhost:8080"
    allowed_hosts: str = ""
    alert_url: SecretUrl = ""
    alert_email: str = ""
    heartbeat_url: SecretUrl = ""
    token_lifetime: Seconds = 86_400.0
    oidc_issuer: str = ""
    oidc_client_id: str = ""
    oidc_scopes: str = "openid profile email"
    oidc_username_claim: str = "preferred_username"
    oidc_groups_claim: str = "groups"
    oidc_roles: str = ""
    default_executor: Literal["process", "dask"] = "process"
    dask_address: str | None = None
    dask_lease: Annotated[float, msgspec.Meta(ge=1, le=86_400)] = 30.0
    dask_environment: str = ""
    dask_send_code: bool = True

    @property
    def store_file(self) -> Path:
        return Path(self.home, "tideloop.db")

    @property
    def workers_folder(self) -> Path:
        return Path(self.home, "workers")

    @property
    def preloaded(self) -> list[str]:
        """The modules that `preload_modules` names."""
        return list(dict.fromkeys(self.preload_modules.replace(",", " ").split()))

    @property
    def key_file(self) -> Path:
        return self.home / Path(self.secret_key_file).expanduser()

    @property
    def grace_before_ending(self) -> float:
        """How long running tasks get at a stop that is meant to end them, unlike SIGTERM."""
        return 10.0 if self.shutdown_grace is None else self.shutdown_grace

    def resolve(self, given: Given) -> str:
        """The value that one of Airflow's options stands for, whichever form it was written in."""
        given = given._replace(text=expand(given.text, self.home))
        if given.form == COMMAND:
            return run_command(given)
        if given.form == SECRET:
            return by_name("engine.authoring.secret_search:find_option")(given, self)
        return given.text

    @property
    def default_dags_folder(self) -> str:
        """The DAG folder, as far as the settings alone can say."""
        return self.dags_folder or self.airflow.dags_folder or f"{self.home}/dags"

    def import_folders(self, dags_folder: str) -> list[str]:
        """The folders whose modules a DAG file may import.

        First its own, then the plugins, then any with cluster policies, then `config` and the project's roots.
        """
        project = project_of(dags_folder)
        has_plugins = project is not None and os.path.isdir(f"{project}/plugins")
        plugins = self.plugins_folder or f"{project if has_plugins else self.home}/plugins"
        configs = [f"{self.home}/config", f"{os.path.dirname(dags_folder)}/config"]
        roots = project_roots(dags_folder)
        places = [*configs, plugins, dags_folder, *roots]
        with_policies = [place for place in places if os.path.isfile(f"{place}/{LOCAL_SETTINGS}")]
        others = [*with_policies[:1], *filter(os.path.isdir, configs if project else configs[:1]), *roots]
        return [dags_folder, plugins, *dict.fromkeys(others)]


def load_settings(home: str | os.PathLike[str] | None = None, **given: Any) -> Settings:
    """Read a home's settings from all their sources, and check them."""
    root = Path(home or os.environ.get("TIDELOOP_HOME") or "~/.tideloop").expanduser().absolute()
    own = _own_values(root, given)
    config_file = own.pop("airflow_config_file", None) or _find_airflow_config(root)
    settings = Settings(home=str(root), airflow_config_file=config_file, **own)
    shared: dict[str, Any] = {}
    airflows: dict[str, Any] = {}
    for name, value, place in given_settings(config_file, settings.resolve):
        if name.startswith("airflow."):
            name = name.removeprefix("airflow.")
            airflows[name] = _checked(name, value, _types(AirflowSettings)[name], place)
        elif name not in own:
            shared[name] = _checked(name, value, _types(Settings)[name], place)
    settings = msgspec.structs.replace(settings, airflow=AirflowSettings(**airflows), **shared)
    add_sensitive_words(settings.airflow.sensitive_var_conn_names)
    return settings


def ambient_settings(home: str | None = None) -> Settings:
    """`load_settings(home)` for code that no engine is running. It is worked out again only after a change."""
    environment = tuple(
        (name, os.environ[name]) for name in os.environ if name.startswith(("AIRFLOW", "TIDELOOP_"))
    )
    settings = _ambient(home, environment, None)
    files = (f"{settings.home}/tideloop.toml", f"{settings.home}/airflow.cfg", settings.airflow_config_file)
    return _ambient(home, environment, tuple(map(signature, files)))


@lru_cache(8)
def _ambient(home: str | None, *_version: object) -> Settings:
    return load_settings(home)


def _own_values(root: Path, given: dict[str, Any]) -> dict[str, Any]:
    file = root / "tideloop.toml"
    types = {name: kind for name, kind in _types(Settings).items() if name not in ("home", "airflow")}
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
            is_path = name.endswith(("_folder", "_config_file"))
            if isinstance(value, str) and not is_path:
                value = _WORDS.get(value.strip().lower(), value.strip())
            values[name] = _checked(name, value, types[name], f"{name} in {origin}")
            if is_path:
                values[name] = os.path.abspath(base / Path(values[name]).expanduser())
    return values


def _checked(name: str, value: Any, kind: Any, place: str) -> Any:
    try:
        checked = msgspec.convert(value, kind, strict=False)
        return named_zone(checked) if name == "default_timezone" else checked
    except (msgspec.ValidationError, DefinitionError) as error:
        if kind == SecretUrl:
            raise AirflowConfigException(
                f"The setting {place} must start with https:// or http://."
            ) from None
        raise AirflowConfigException(f"The setting {place} is {value!r}. {str(error).rstrip('.')}.") from None


@cache
def _types(kind: type[msgspec.Struct]) -> dict[str, Any]:
    return {field.name: field.type for field in msgspec.structs.fields(kind)}


def _find_airflow_config(root: Path) -> str:
    """The home's `airflow.cfg`; or, if it has none, the one that Airflow would read."""
    places = [f"{root}/airflow.cfg", os.environ.get("AIRFLOW_CONFIG", "")]
    airflow_home = os.environ.get("AIRFLOW_HOME")
    # An engine that runs this process has exported its own home, whose settings are not for another.
    if airflow_home and not os.path.exists(f"{airflow_home}/leader.lock"):
        places.append(f"{airflow_home}/airflow.cfg")
    paths = [os.path.expanduser(place) for place in places]
    return os.path.abspath(next(filter(os.path.exists, paths), paths[0]))


def export_environment(settings: Settings) -> dict[str, str | None]:
    """Give DAG code the variables that it has under Airflow, unless they are set. Return what they were before."""
    wanted = {"AIRFLOW_HOME": settings.home}
    if settings.airflow.security == "kerberos":
        wanted["KRB5CCNAME"] = _option(Key("kerberos", "ccache"), settings)
        wanted["KRB5_KTNAME"] = _option(Key("kerberos", "keytab"), settings)
    added = {name: value for name, value in wanted.items() if name not in os.environ}
    if path := path_with_airflow(settings.home):
        added["PATH"] = path
    before = {name: os.environ.get(name) for name in added}
    os.environ.update(added)
    return before


def _option(key: Key, settings: Settings) -> str:
    given = find_given(key, settings.airflow_config_file)
    return settings.resolve(given) if given else options_by_key()[key].default(2) or ""


def take_secret(name: Literal["TIDELOOP_ADMIN_PASSWORD", "TIDELOOP_OIDC_CLIENT_SECRET"]) -> str | None:
    """Read a secret that is for logins alone, and remove it from the environment.

    It is no setting either, because tasks can read both the settings and the environment.
    """
    return os.environ.pop(name, None) or None


def _read(file: Path) -> dict[str, Any]:
    if not file.is_file():
        return {}
    import tomllib

    try:
        table = tomllib.loads(read_text(file))
    except (OSError, ValueError) as error:
        raise AirflowConfigException(f"Cannot read {file}, which must be TOML in UTF-8: {error}") from None
    return {name.lower().replace("-", "_"): value for name, value in table.items()}
