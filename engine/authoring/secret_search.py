"""Where a Variable or connection is looked for: the configured secrets backend, the environment, the store.

Airflow logs a backend's error and goes on to the next place, so that an outage gives a task its fallback or a
stale value. Here it fails the read.
"""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable, Generator
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import lru_cache
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from ..model.airflow_config import SECRET, Given, find_given
from ..model.airflow_options import Key
from ..model.errors import AirflowConfigException, TideloopError, describe
from ..model.masking import Masker, secrets_in
from ..model.settings import Settings
from .host import HOST, Host, current_host, mask_secret
from .secret_backends import (
    CONNECTION,
    VARIABLE,
    BaseSecretsBackend,
    EnvironmentVariablesBackend,
    MetastoreBackend,
    connection_in,
    option_in,
    variable_in,
)

if TYPE_CHECKING:
    from .connections import Connection

T = TypeVar("T")


class SecretsBackendError(TideloopError):
    """A backend could not answer. It is no AirflowException, which code catches to mean "there is none"."""


class _Options(NamedTuple):
    """The two options that describe a backend."""

    backend: Key
    arguments: Key


_SECRETS = _Options(Key("secrets", "backend"), Key("secrets", "backend_kwargs"))
_WORKERS = _Options(Key("workers", "secrets_backend"), Key("workers", "secrets_backend_kwargs"))
_ENVIRONMENT = EnvironmentVariablesBackend()
_STORE = MetastoreBackend()
_AWS_OUTAGES = ("InternalServiceError", "DecryptionFailure")

_first: list[BaseSecretsBackend] = []
_answering: ContextVar[bool] = ContextVar("tideloop_backend_is_answering", default=False)
"""A backend may get its own login through a hook, and must not be asked for that too."""


def find_variable(key: str) -> Any:
    """None if it is nowhere."""
    return _search(ensure_secrets_loaded(), VARIABLE, key)


def find_connection(conn_id: str) -> Connection | None:
    return _search(ensure_secrets_loaded(), CONNECTION, conn_id)


def is_outside_store(kind: str, key: str) -> bool:
    """Whether a Variable or connection is known to be in a place that is searched before the store."""
    try:
        return _search(ensure_secrets_loaded()[:-1], kind, key) is not None
    except TideloopError:
        return False


def _search(backends: list[BaseSecretsBackend], kind: str, key: str) -> Any:
    read = variable_in if kind == VARIABLE else connection_in
    for backend in backends:
        if backend is _ENVIRONMENT or backend is _STORE:
            found = backend.get_variable(key) if kind == VARIABLE else backend.get_connection(key)
        else:
            found = _ask(backend, f"the {kind} {key}", read, key)
            mask_secret(found)
        if found is not None:
            return found
    return None


def find_option(given: Given, settings: Settings) -> str:
    """The value of an option's `_secret` form. The settings may be still loading, and not yet name the backend."""
    named, arguments = (find_given(key, settings.airflow_config_file) for key in _SECRETS)
    if named is None or not named.text or any(each and each.form == SECRET for each in (named, arguments)):
        raise AirflowConfigException(
            f"The setting {given.place} needs a {_SECRETS.backend} that is set without any _secret form. Set one."
        )

    def ask() -> Any:
        if current_host().context is None:  # a backend reads `conf`, which must not load the settings again
            host = Host()
            host.settings = settings
            HOST.set(host)
        backend = _backend(settings.resolve(named).strip(), _SECRETS, settings)
        return _ask(backend, f"the option {given.text}", option_in, given.text)

    value = copy_context().run(ask)
    if value is None:
        raise AirflowConfigException(
            f"The secrets backend has no {given.text!r}, which {given.place} names. Add it there."
        )
    return str(value)


def ensure_secrets_loaded() -> list[BaseSecretsBackend]:
    """The places to search, in order. A task's own backend comes first, as in Airflow 3."""
    settings = current_host().settings
    if _answering.get() or not has_backend(settings):
        return [_ENVIRONMENT, _STORE]
    named = {options: _backend(name, options, settings) for options, name in _named(settings).items()}
    own = named.pop(_WORKERS, None) or named.pop(_SECRETS, None)
    return [*_first, *filter(None, [own]), _ENVIRONMENT, *named.values(), _STORE]


def get_custom_secret_backend() -> BaseSecretsBackend | None:
    settings = current_host().settings
    return _backend(settings.airflow.backend, _SECRETS, settings) if settings.airflow.backend else None


def has_backend(settings: Settings) -> bool:
    airflow = settings.airflow
    return bool(_first or airflow.backend or airflow.secrets_backend)


def has_used_backend() -> bool:
    """Whether this process has read something that can change without the engine hearing of it."""
    return _make.cache_info().misses > 0


async def off_loop(read: Callable[..., T], *arguments: Any) -> T:
    """Make a read that may ask a backend, without holding up the event loop."""
    host = current_host()
    return await host.call(read, *arguments) if has_backend(host.settings) else read(*arguments)


@contextmanager
def searched_first(backend: BaseSecretsBackend) -> Generator[None]:
    """Put a backend before all others, in every thread of this process."""
    _first.insert(0, backend)
    try:
        yield
    finally:
        _first.remove(backend)


def verify_backends(settings: Settings) -> None:
    """Raise if a backend cannot be imported or its arguments cannot be read. It need not be up."""
    for options, name in _named(settings).items():
        from ..imports import hook  # it reads the tables, which only a backend needs here

        with hook.installed():
            _import_class(name, options, settings)
        given = find_given(options.arguments, settings.airflow_config_file)
        if given is None or not given.form:
            _arguments(given, settings)


def _named(settings: Settings) -> dict[_Options, str]:
    names = {_WORKERS: settings.airflow.secrets_backend, _SECRETS: settings.airflow.backend}
    return {options: name for options, name in names.items() if name}


def _ask(
    backend: BaseSecretsBackend, what: str, read: Callable[[BaseSecretsBackend, str], Any], key: str
) -> Any:
    try:
        with _as_backend():
            _notice_outages(backend)
            return read(backend, key)
    except NotImplementedError:  # it holds none of this kind
        return None
    except Exception as error:
        raise SecretsBackendError(
            f"The secrets backend {type(backend).__name__} could not be asked for {what}, "
            f"so no other value is used. {describe(error)}"
        ) from error


@contextmanager
def _as_backend() -> Generator[None]:
    token = _answering.set(True)
    try:
        yield
    finally:
        _answering.reset(token)


def _notice_outages(backend: Any) -> None:
    """The backend for AWS Secrets Manager answers "not here" when the service fails."""
    if any(kind.__module__.endswith(".aws.secrets.secrets_manager") for kind in type(backend).__mro__):
        backend.client.meta.events.register("after-call", _raise_aws_outage, unique_id="tideloop")


def _raise_aws_outage(parsed: dict[str, Any], **_: object) -> None:
    if (code := parsed.get("Error", {}).get("Code")) in _AWS_OUTAGES:
        raise ConnectionError(f"Secrets Manager answered {code}.")


def _backend(name: str, options: _Options, settings: Settings) -> BaseSecretsBackend:
    given = find_given(options.arguments, settings.airflow_config_file)
    prefix = f"{options.arguments.variable.removesuffix('S')}__"
    singles = tuple(
        (variable.removeprefix(prefix).lower(), os.environ[variable])
        for variable in os.environ
        if variable.startswith(prefix) and variable != prefix
    )
    backend, secrets = _make(name, options, given, singles, settings, os.getpid())
    mask_secret(secrets)
    return backend


@lru_cache(8)
def _make(
    name: str,
    options: _Options,
    given: Given | None,
    singles: tuple[tuple[str, str], ...],
    settings: Settings,
    _pid: int,
) -> tuple[BaseSecretsBackend, list[str]]:
    """A backend, and the secrets among its arguments. Forks do not share one, since it keeps its connections."""
    from ..imports import hook

    hook.install()  # for good: a provider's backend imports more as it is used
    kind = _import_class(name, options, settings)
    arguments = _arguments(given, settings) | dict(singles)
    secrets = list(secrets_in(arguments))
    try:
        with _as_backend():
            return kind(**arguments), secrets
    except Exception as error:
        masker = Masker()
        masker.add(secrets)
        raise SecretsBackendError(
            f"The secrets backend {name} cannot be made. Check {options.arguments}. {masker.mask(describe(error))}"
        ) from None


def _import_class(name: str, options: _Options, settings: Settings) -> Any:
    try:
        return import_configured(str(options.backend), name, settings)
    except AirflowConfigException as error:
        raise SecretsBackendError(str(error)) from None


def import_configured(option: str, name: str, settings: Settings) -> Any:
    """Import the class that an option names.

    As in Airflow, a module of the user's can be in the DAG folder, among the plugins, or in `config`.
    """
    module, _, attribute = name.rpartition(".")
    try:
        if module not in sys.modules and find_spec(module.partition(".")[0]) is None:
            sys.path += _users_folders(settings)
        return getattr(import_module(module), attribute)
    except Exception as error:
        raise AirflowConfigException(
            f"{option} is {name!r}, which cannot be imported. Install it, or put its module in "
            f"{settings.home}/config or the plugins folder. {describe(error)}"
        ) from None


def _users_folders(settings: Settings) -> list[str]:
    dags, plugins, *_ = settings.import_folders(settings.default_dags_folder)
    folders = [dags, plugins, f"{settings.home}/config", f"{os.path.dirname(plugins)}/config"]
    return [folder for folder in dict.fromkeys(folders) if folder not in sys.path]


def _arguments(given: Given | None, settings: Settings) -> dict[str, Any]:
    """Airflow takes malformed arguments for none, and so would search the wrong place."""
    text = settings.resolve(given).strip() if given else ""
    if given is None or not text:
        return {}
    try:
        return {**json.loads(text)}
    except (ValueError, TypeError) as error:
        raise AirflowConfigException(f"The setting {given.place} must be a JSON object: {error}.") from None
