"""The Jinja environment of a DAG. Jinja is imported only when a template needs it."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from functools import cache, lru_cache, partial
from importlib import import_module
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from ..model.errors import AirflowException
from ..model.files import ENCODING
from .host import Context, current_host

if TYPE_CHECKING:
    from .dag import DAG

DATE_FORMATS: dict[str, Callable[[datetime], str]] = {
    "ds": lambda at: at.strftime("%Y-%m-%d"),
    "ds_nodash": lambda at: at.strftime("%Y%m%d"),
    "ts": lambda at: at.isoformat(),
    "ts_nodash": lambda at: at.strftime("%Y%m%dT%H%M%S"),
    "ts_nodash_with_tz": lambda at: at.isoformat().replace("-", "").replace(":", ""),
}
_OWN_PACKAGES = ("builtins", "datetime", "pathlib", "pendulum", "tideloop")
_READING_METHODS = frozenset({"get", "items", "keys", "values", "xcom_pull"})
_PURE_FUNCTIONS = frozenset(
    {
        "builtins.dict",
        "datetime.datetime",
        "datetime.timedelta",
        "jinja2.sandbox.safe_range",
        "tideloop.engine.execution.macros.ds_add",
        "tideloop.engine.execution.macros.ds_format",
    }
)


def environment(dag: DAG | None, native: bool | None = None) -> Any:
    """The environment that a DAG's tasks share, which remembers what it has compiled."""
    if dag is None:
        return new_environment(None, native)
    if native is None:
        native = dag.render_template_as_native_obj
    if native not in dag.tl_environments:
        env = dag.tl_environments[native] = new_environment(dag, native)
        env.compile_cached = lru_cache(4096)(env.from_string)
    return dag.tl_environments[native]


def compile_text(env: Any, text: str) -> Any:
    """Compile a template, using the cache of the environment if it is a shared one."""
    return getattr(env, "compile_cached", env.from_string)(text)


def compile_file(env: Any, name: str) -> Any:
    try:
        return env.get_template(name)
    except _jinja().TemplateNotFound as error:
        folders = ", ".join(getattr(env.loader, "searchpath", ()))
        error.add_note(
            f"{name!r} ends like the name of a template file, and there is none in {folders}. "
            "Add its folder to the DAG's template_searchpath; or, to use the text as it is, end it with a space."
        )
        raise
    except UnicodeDecodeError as error:
        raise AirflowException(
            f"The template file {name!r} is not UTF-8 ({error}). Save it as UTF-8."
        ) from None


def render(template: Any, context: Context) -> Any:
    """Render a template with a context.

    Jinja's own `render` would copy the context, and so compute every value in it.
    """
    env = template.environment
    names = template.new_context(ChainMap(context, template.globals), shared=True)
    try:
        result = env.concat(template.root_render_func(names))
    except Exception:
        return env.handle_exception()
    if isinstance(result, _jinja().Undefined):  # native rendering hands this on instead of failing
        return str(result)
    return result


def is_well_known(value: object) -> bool:
    """Whether a value's class is none of the user's."""
    return type(value).__module__.partition(".")[0] in _OWN_PACKAGES


def _changes_nothing(function: Any) -> bool:
    owner = getattr(function, "__self__", None)
    name = getattr(function, "__name__", None)
    if isinstance(owner, str | date | time | timedelta) or name in _READING_METHODS:
        return owner is not None and is_well_known(owner)
    path = f"{getattr(function, '__module__', '')}.{getattr(function, '__qualname__', '')}"
    return path in _PURE_FUNCTIONS


class _CompiledFiles:
    """Jinja's bytecode cache, in memory. A file is read at each use, and compiled only when its text has changed."""

    def __init__(self) -> None:
        self._buckets: dict[str, Any] = {}

    def get_bucket(self, _environment: Any, name: str, _filename: str | None, source: str) -> Any:
        known = self._buckets.get(name)
        if known and known.source == source:
            return known
        return SimpleNamespace(name=name, source=source, code=None)

    def set_bucket(self, bucket: Any) -> None:
        self._buckets[bucket.name] = bucket


def new_environment(dag: DAG | None, native: bool | None = None) -> Any:
    """Make a Jinja environment that the caller is free to change.

    `native` overrides the DAG's `render_template_as_native_obj`.
    """
    if native is None:
        native = dag is not None and dag.render_template_as_native_obj
    jinja2 = _jinja()
    options: dict[str, Any] = {
        "undefined": jinja2.StrictUndefined,
        "extensions": ["jinja2.ext.do"],
        "cache_size": 0,
        "bytecode_cache": _CompiledFiles(),
    }
    if dag is not None:
        folders = [dag.folder, *(dag.template_searchpath or ())]
        options["loader"] = jinja2.FileSystemLoader(folders, ENCODING)
        options["undefined"] = dag.template_undefined or jinja2.StrictUndefined
        options.update(dag.jinja_environment_kwargs or {})
    env = _environment_class(native)(**options)
    for name, form in DATE_FORMATS.items():
        env.filters[name] = partial(_format_date, form)
    if dag is not None:
        env.globals.update(dag.user_defined_macros or {})
        env.filters.update(dag.user_defined_filters or {})
    return env


def _format_date(form: Callable[[datetime], str], at: datetime | None) -> str | None:
    return None if at is None else form(at)


@cache
def _jinja() -> Any:
    return import_module("jinja2")


@cache
def _environment_class(native: bool) -> Any:
    from jinja2.nativetypes import NativeEnvironment
    from jinja2.sandbox import SandboxedEnvironment, is_internal_attribute

    class Sandbox(SandboxedEnvironment):
        def is_safe_attribute(self, obj: Any, attr: str, value: Any) -> bool:
            return not is_internal_attribute(obj, attr)  # Airflow lets templates read `_private` names

        def call(self, context: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:  # pyright: ignore[reportIncompatibleMethodOverride]
            host = current_host()
            if host.is_pristine:
                host.is_pristine = _changes_nothing(function)
            return super().call(context, function, *args, **kwargs)

    class NativeSandbox(Sandbox, NativeEnvironment):  # pyright: ignore[reportIncompatibleVariableOverride]
        pass

    return NativeSandbox if native else Sandbox
