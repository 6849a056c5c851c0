"""Airflow's `conf`: AIRFLOW__SECTION__KEY, then `airflow.cfg` in the home, then our settings, then defaults.

It answers DAG files and providers, and says how to send email. It does not configure the engine.
"""

from __future__ import annotations

import json
import os
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from importlib import import_module
from typing import Any

from ..model.errors import AirflowConfigException
from ..model.lookup import by_name
from ..model.settings import Settings, load_settings
from .arguments import NOTSET
from .host import current_host, mask_secret

Sections = dict[str, dict[str, str]]

DEFAULTS: Sections = {
    "core": {
        "dag_run_conf_overrides_params": "True",
        "dags_are_paused_at_creation": "True",
        "default_task_retries": "0",
        "default_task_retry_delay": "300",
        "default_timezone": "utc",
        "enable_xcom_pickling": "False",
        "executor": "LocalExecutor",
        "hide_sensitive_var_conn_fields": "True",
        "load_examples": "False",
        "unit_test_mode": "False",
    },
    "email": {
        "default_email_on_failure": "True",
        "default_email_on_retry": "True",
        "email_backend": "airflow.utils.email.send_email_smtp",
        "email_conn_id": "smtp_default",
        "ssl_context": "default",
    },
    "logging": {"logging_level": "INFO", "remote_base_log_folder": "", "remote_logging": "False"},
    "operators": {"default_deferrable": "False", "default_owner": "airflow", "default_queue": "default"},
    "sensors": {"default_timeout": "604800"},
    "smtp": {
        "smtp_host": "localhost",
        "smtp_mail_from": "airflow@example.com",
        "smtp_port": "25",
        "smtp_retry_limit": "5",
        "smtp_ssl": "False",
        "smtp_starttls": "True",
        "smtp_timeout": "30",
    },
    "webserver": {"default_ui_timezone": "UTC"},
}
_TRUTH = {"t": True, "true": True, "1": True, "f": False, "false": False, "0": False}


def import_string(dotted_path: str) -> Any:
    module, _, name = dotted_path.rpartition(".")
    if not module:
        raise ImportError(f"{dotted_path!r} is not a dotted path such as package.module.Name.")
    try:
        return getattr(import_module(module), name)
    except AttributeError as error:
        raise ImportError(f"The module {module} has no {name}.") from error


class Configuration:
    """Each getter takes `fallback`. Its other options, such as `suppress_warnings`, have nothing to act on."""

    def __init__(self) -> None:
        self._set: Sections = {}

    def given(self, section: str, key: str) -> str | None:
        """The value that the user has set, if any."""
        section, key = section.lower(), key.lower()
        value = os.environ.get(_variable(section, key))
        if value is None:
            value = self._written(section).get(key)
        if value is not None:
            value = os.path.expanduser(os.path.expandvars(value))
            mask_secret(value, key)
        return value

    def get(self, section: str, key: str, fallback: Any = NOTSET, **_: Any) -> Any:
        if (value := self.given(section, key)) is None:
            value = _defaults(section.lower()).get(key.lower(), fallback)
        if value is NOTSET:
            raise AirflowConfigException(
                f"section/key [{section}/{key}] not found in config. "
                f"Set {_variable(section, key)}, or add it to {_path()}."
            )
        return value

    def get_mandatory_value(self, section: str, key: str, **options: Any) -> Any:
        return self.get(section, key) if (value := self.get(section, key, **options)) is None else value

    def getint(self, section: str, key: str, **options: Any) -> int:
        return self._convert(section, key, options, int, "a whole number")

    def getfloat(self, section: str, key: str, **options: Any) -> float:
        return self._convert(section, key, options, float, "a number")

    def getboolean(self, section: str, key: str, **options: Any) -> bool:
        def truth(value: object) -> bool:
            return _TRUTH[str(value).partition("#")[0].strip().lower()]

        return self._convert(section, key, options, truth, "True or False")

    def getlist(self, section: str, key: str, delimiter: str = ",", **options: Any) -> Any:
        value = self.get(section, key, **options)
        return [item.strip() for item in value.split(delimiter)] if isinstance(value, str) else value

    def getjson(self, section: str, key: str, fallback: Any = None, **_: Any) -> Any:
        return (
            self._convert(section, key, {}, json.loads, "JSON") if self.get(section, key, None) else fallback
        )

    def getimport(self, section: str, key: str, **options: Any) -> Any:
        if not self.get(section, key, **options):
            return None
        return self._convert(section, key, options, import_string, "the dotted path of something to import")

    def _convert(
        self, section: str, key: str, options: dict[str, Any], convert: Callable[[Any], Any], wanted: str
    ) -> Any:
        value = self.get(section, key, **options)
        try:
            return convert(value)
        except (ValueError, TypeError, KeyError, ImportError) as error:
            raise AirflowConfigException(
                f"[{section}] {key} is {value!r}, which must be {wanted}. "
                f"Correct {_variable(section, key)} or {_path()}."
            ) from error

    def has_option(self, section: str, option: str, **_: Any) -> bool:
        return self.get(section, option, None) is not None

    def has_section(self, section: str) -> bool:
        return bool(self.items(section))

    def items(self, section: str) -> list[tuple[str, str]]:
        prefix, section = _variable(section, ""), section.lower()
        from_environment = (
            name.removeprefix(prefix).lower() for name in os.environ if name.startswith(prefix)
        )
        keys = {*_defaults(section), *self._written(section), *from_environment}
        return [(key, self.get(section, key)) for key in sorted(keys)]

    def getsection(self, section: str) -> dict[str, Any] | None:
        return {key: _typed(value) for key, value in self.items(section)} or None

    def __getitem__(self, section: str) -> dict[str, str]:
        return dict(self.items(section))

    def set(self, section: str, option: str, value: str) -> None:
        """For this process only."""
        self._set.setdefault(section.lower(), {})[option.lower()] = value

    def _written(self, section: str) -> dict[str, str]:
        written: Sections = {}
        with suppress(FileNotFoundError):
            status = os.stat(path := _path())
            written = _read(path, status.st_mtime_ns, status.st_size)
        return written.get(section, {}) | self._set.get(section, {})


def _variable(section: str, key: str) -> str:
    return f"AIRFLOW__{section.replace('.', '_')}__{key}".upper()


def _settings() -> Settings:
    settings = current_host().settings
    return settings if settings.home else load_settings()


def _path() -> str:
    return f"{_settings().home}/airflow.cfg"


@lru_cache(4)
def _read(path: str, *_version: int) -> Sections:
    import configparser

    parser = configparser.RawConfigParser(strict=False)
    try:
        with open(path, encoding="utf-8-sig") as file:
            parser.read_file(file)
    except configparser.ParsingError as error:  # its own message quotes the line, which may hold a password
        line = getattr(error, "lineno", None) or error.errors[0][0]
        raise AirflowConfigException(
            f"Cannot read line {line} of {path}. Write `key = value` under a `[section]`."
        ) from None
    except (OSError, UnicodeError) as error:
        raise AirflowConfigException(f"Cannot read {path}, which must be text in UTF-8: {error}") from None
    return {
        name.lower(): {key: value.replace("%%", "%") for key, value in parser.items(name)}
        for name in parser.sections()
    }


def _defaults(section: str) -> dict[str, str]:
    settings = _settings()
    dags_folder = settings.dags_folder or f"{settings.home}/dags"
    ours: dict[str, dict[str, object]] = {
        "api": {"base_url": settings.base_url},
        "webserver": {"base_url": settings.base_url},
        "logging": {"base_log_folder": f"{settings.home}/logs"},
        "scheduler": {
            "catchup_by_default": settings.airflow_version != 3
            if settings.catchup_by_default is None
            else settings.catchup_by_default
        },
        "core": {
            "airflow_home": settings.home,
            "dagbag_import_timeout": settings.load_timeout,
            "dags_folder": dags_folder,
            "max_active_runs_per_dag": settings.max_active_runs_per_dag,
            "max_active_tasks_per_dag": settings.max_active_tasks_per_dag,
            "max_map_length": settings.max_map_length,
            "parallelism": settings.parallelism,
            "plugins_folder": settings.import_folders(dags_folder)[1] if section == "core" else None,
        },
    }
    if section not in ours and section not in DEFAULTS:
        return by_name("engine.compat.registry:config_defaults")(section)
    return DEFAULTS.get(section, {}) | {key: str(value) for key, value in ours.get(section, {}).items()}


def _typed(text: str) -> object:
    for kind in (int, float):
        with suppress(ValueError):
            return kind(text)
    return _TRUTH.get(text.lower(), text)


conf = Configuration()
