"""Airflow's `conf`. An option that the engine goes by reads as the value in force."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from datetime import timedelta
from enum import Enum
from typing import Any

from ..imports.dotted_paths import import_string
from ..model.airflow_config import COMMAND, SECRET, Sections, expand, find_given, read_sections, read_truth
from ..model.airflow_options import Effect, Key, Option, options_by_key, secret_keys
from ..model.airflow_settings import refuse_unsupported
from ..model.errors import AirflowConfigException
from ..model.refusals import refuses
from ..model.remote_logs import verify_remote_logs
from ..model.settings import Settings, ambient_settings
from ..model.statsd import sends_stats, verify_stats
from .arguments import NOTSET
from .host import current_host, mask_secret
from .secret_search import verify_backends

_HIDDEN = "< hidden >"
_overrides: Sections = {}
"""What `conf.set` was given, which counts in this process only."""


def verify_settings(settings: Settings) -> None:
    """Raise an error that names each of Airflow's options that cannot be honoured.

    Call it before any task runs.
    """
    refuse_unsupported(settings.airflow_config_file, settings.resolve)
    verify_backends(settings)
    if settings.airflow.remote_logging:
        given = find_given(Key("logging", "remote_task_handler_kwargs"), settings.airflow_config_file)
        verify_remote_logs(settings.airflow, settings.resolve(given) if given else "")
    if sends_stats(settings.airflow):
        verify_stats(settings.airflow)


@refuses("AirflowConfigParser")
class Configuration:
    """Reads Airflow's options, with the methods of Airflow's `conf`.

    Each getter takes `fallback`, and ignores other options such as `suppress_warnings`. It is no
    ConfigParser, whose getters accept other words for true and false, and whose errors do not say where to
    correct a value.
    """

    def __init__(self, airflow: int = 2) -> None:
        """Give the defaults of this major version of Airflow, unless the setting `airflow_version` names another."""
        self._airflow = airflow

    def given(self, section: str, key: str) -> str | None:
        """The value that the user has set in Airflow's way, if any."""
        settings = _settings()
        name = _key(section, key)
        given = find_given(name, settings.airflow_config_file, _overrides, _is_provider_secret)
        if given is None:
            return None
        value = settings.resolve(given)
        is_secret = given.form == SECRET or name in self.sensitive_config_values
        mask_secret(value, None if is_secret else name.name)
        return value

    def get(self, section: str, key: str, fallback: Any = NOTSET, **_: Any) -> Any:
        name = _key(section, key)
        value = _in_force(name, _settings())
        if value is None:
            value = self.given(section, key)
        if value is None and name.section == "kubernetes":  # Airflow 2.5 renamed this section
            value = self.get("kubernetes_executor", key, None)
        if value is None:
            value = self.get_default_value(section, key, fallback)
        if value is NOTSET:
            raise AirflowConfigException(
                f"section/key [{section}/{key}] not found in config. "
                f"Set {name.variable}, or add it to {_settings().airflow_config_file}."
            )
        return value

    def get_default_value(self, section: str, key: str, fallback: Any = None, **_: Any) -> Any:
        settings = _settings()
        name = _key(section, key)
        if name == ("core", "airflow_home"):
            return settings.home
        if name == ("core", "executor"):
            return "LocalExecutor"
        if option := options_by_key().get(name):
            default = option.default(settings.airflow_version or self._airflow)
        else:
            default = _provider_defaults(name.section).get(name.name)
        return fallback if default is None else expand(default, settings.home)

    def get_mandatory_value(self, section: str, key: str, **options: Any) -> Any:
        value = self.get(section, key, **options)
        return self.get(section, key) if value is None else value

    def get_mandatory_list_value(self, section: str, key: str, **options: Any) -> list[str]:
        return self.getlist(section, key, fallback=self.get_mandatory_value(section, key, **options))

    def getint(self, section: str, key: str, **options: Any) -> int:
        return self._convert(section, key, options, _whole, "a whole number")

    def getfloat(self, section: str, key: str, **options: Any) -> float:
        return self._convert(section, key, options, float, "a number")

    def getboolean(self, section: str, key: str, **options: Any) -> bool:
        return self._convert(section, key, options, _truth, "True or False")

    def getlist(self, section: str, key: str, delimiter: str = ",", **options: Any) -> Any:
        value = self.get(section, key, **options)
        return [item.strip() for item in value.split(delimiter)] if isinstance(value, str) else value

    def getjson(self, section: str, key: str, fallback: Any = None, **_: Any) -> Any:
        if not self.get(section, key, None):
            return fallback
        return self._convert(section, key, {}, json.loads, "JSON")

    def gettimedelta(self, section: str, key: str, fallback: Any = None, **_: Any) -> Any:
        if not self.get(section, key, fallback):
            return fallback
        return timedelta(seconds=self.getint(section, key, fallback=fallback))

    def getenum(self, section: str, key: str, enum_class: type[Enum], **options: Any) -> Enum:
        wanted = f"one of {', '.join(enum_class.__members__)}"
        return self._convert(section, key, options, enum_class.__getitem__, wanted)

    def getenumlist(
        self, section: str, key: str, enum_class: type[Enum], delimiter: str = ",", **options: Any
    ) -> list[Enum]:
        """Read a list of an enum's members. As in Airflow, a name that the enum lacks is left out."""
        names: list[str] = self.getlist(section, key, delimiter, **{"fallback": []} | options)
        return [enum_class[name] for name in names if name in enum_class.__members__]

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
                f"Correct {_key(section, key).variable} or {_settings().airflow_config_file}."
            ) from error

    @property
    def sensitive_config_values(self) -> frozenset[Key]:
        return secret_keys()

    def has_option(self, section: str, option: str, **_: Any) -> bool:
        return self.get(section, option, None) is not None

    def has_section(self, section: str) -> bool:
        return section.lower() in _overrides or bool(self.options(section))

    def sections(self) -> list[str]:
        written = read_sections(_settings().airflow_config_file)
        variables = (name.lower().split("__") for name in os.environ if name.startswith("AIRFLOW__"))
        named = {*written, *_overrides, *(key.section for key in options_by_key())}
        by_variable = {name.replace(".", "_"): name for name in named}
        named.update(by_variable.get(parts[1], parts[1]) for parts in variables if len(parts) > 2)
        return sorted(filter(self.has_section, named))

    def options(self, section: str) -> list[str]:
        section = section.lower()
        prefix = Key(section, "").variable
        names = {
            *(name.removeprefix(prefix).lower() for name in os.environ if name.startswith(prefix)),
            *read_sections(_settings().airflow_config_file).get(section, {}),
            *_overrides.get(section, {}),
        }
        listed = {key.name: option for key, option in options_by_key().items() if key.section == section}
        for name, option in listed.items():
            has_default = option.keys[0].section == section and option.default(self._airflow) is not None
            if has_default or name + COMMAND in names or name + SECRET in names:
                names.add(name)
        return sorted({*names, *([] if listed else _provider_defaults(section))})

    get_sections_including_defaults = sections
    get_options_including_defaults = options

    def items(self, section: str) -> list[tuple[str, str]]:
        return [(key, self.get(section, key)) for key in self.options(section)]

    def getsection(self, section: str, **_: Any) -> dict[str, Any] | None:
        return {key: _typed(value) for key, value in self.items(section)} or None

    def as_dict(
        self, display_source: bool = False, display_sensitive: bool = False, **_: Any
    ) -> dict[str, dict[str, Any]]:
        hidden = () if display_sensitive else self.sensitive_config_values

        def shown(key: Key) -> Any:
            value = _HIDDEN if key in hidden else self.get(*key)
            return (value, _source(key)) if display_source else value

        return {
            section: {name: shown(Key(section, name)) for name in self.options(section)}
            for section in self.sections()
        }

    keys = sections

    def __getitem__(self, section: str) -> dict[str, str]:
        return dict(self.items(section))

    def __contains__(self, section: str) -> bool:
        return self.has_section(section)

    def add_section(self, section: str) -> None:
        _overrides.setdefault(section.lower(), {})

    def set(self, section: str, option: str, value: str) -> None:
        """Override an option, for `conf` in this process only."""
        _overrides.setdefault(section.lower(), {})[option.lower()] = str(value)

    def read_dict(self, dictionary: Mapping[str, Mapping[str, Any]], source: str = "") -> None:
        for section, values in dictionary.items():
            for option, value in values.items():
                self.set(section, option, value)

    def remove_option(self, section: str, option: str, remove_default: bool = True) -> None:
        """Undo `set`."""
        _overrides.get(section.lower(), {}).pop(option.lower(), None)

    def is_sensitive_option(self, section: str, key: str) -> bool:
        return _key(section, key) in self.sensitive_config_values

    def suppress_future_warnings(self) -> AbstractContextManager[None]:
        """Do nothing: an option's former name is read without a warning."""
        return nullcontext()

    def load_test_config(self) -> None:
        """Do nothing: Airflow's switches to a scratch database, which a test here has already."""


def _key(section: str, key: str) -> Key:
    return Key(section.lower(), key.lower())


def _settings() -> Settings:
    settings = current_host().settings
    return settings if settings.home else ambient_settings()


def _in_force(key: Key, settings: Settings) -> str | None:
    """The value of an option that a setting of ours stands for, unless `conf.set` has changed it."""
    option = options_by_key().get(key)
    if option is None or option.effect is not Effect.SETTING or key.name in _overrides.get(key.section, {}):
        return None
    match option.keys[0].name:
        case "dags_folder":
            return settings.default_dags_folder
        case "plugins_folder":
            return settings.import_folders(settings.default_dags_folder)[1]
        case name:
            value = getattr(settings, name, getattr(settings, option.detail, None))
            return None if value is None else _as_airflow_writes(value, option)


def _as_airflow_writes(value: object, option: Option) -> str:
    default = option.default(2) or ""
    if _typed(default.upper()) == value and not isinstance(value, bool):
        return default
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _source(key: Key) -> str:
    given = find_given(key, _settings().airflow_config_file, _overrides, _is_provider_secret)
    if given is None:
        return "default"
    return given.form.lstrip("_") or ("env var" if given.place in os.environ else "airflow.cfg")


def _provider_defaults(section: str) -> dict[str, str]:
    from ..imports.providers import config_defaults  # it is slow to import, and rarely needed

    return config_defaults(section)


def _is_provider_secret(key: Key) -> bool:
    from ..imports.providers import sensitive_options  # it is slow to import, and rarely needed

    return key in sensitive_options()


def _whole(value: Any) -> int:
    return int(value.removesuffix(".0") if isinstance(value, str) else value)


def _truth(value: object) -> bool:
    if (truth := read_truth(value)) is None:
        raise ValueError(value)
    return truth


def _typed(text: str) -> object:
    for kind in (int, float):
        with suppress(ValueError):
            return kind(text)
    truth = None if "#" in text else read_truth(text)
    return text if truth is None else truth


conf = Configuration()
sdk_conf = Configuration(3)
