"""Rendering a task's templated fields with Jinja."""

from __future__ import annotations

import time
from collections import ChainMap
from collections.abc import Iterable, Iterator
from contextlib import suppress
from copy import copy
from functools import cache, lru_cache
from types import SimpleNamespace
from typing import Any

from ..authoring.dag import DAG
from ..authoring.host import Context, current_host
from ..authoring.operator import BaseOperator
from ..authoring.placeholders import Placeholder, template_fields_of
from ..model.errors import AirflowException
from .context import DATE_FORMATS
from .traces import is_harmless

_NO_ARGUMENTS = ()
_SCALARS = frozenset({int, float, bool, type(None)})


class Renderer:
    def __init__(self, task: BaseOperator, context: Context, jinja_env: Any = None) -> None:
        self._task, self._context, self._env = task, context, jinja_env
        self._copies: dict[int, Any] = {}
        self._data = task.tl_given_data

    def render_fields(self, owner: Any) -> None:
        for name in owner.template_fields:
            if (value := getattr(owner, name)) is None or value is _NO_ARGUMENTS:
                continue
            try:
                rendered = self.render(value)
            except Exception as error:
                error.add_note(f"This is in the templated field {name!r} of the task {self._task.task_id!r}.")
                raise
            if rendered is not value:
                setattr(owner, name, rendered)

    def render(self, value: Any) -> Any:
        """Containers and templated objects come back as copies, since all attempts share the originals."""
        kind: Any = value.__class__
        if kind in _SCALARS or (self._data and id(value) in self._data):
            return value
        if kind is tuple:
            return tuple([item if item.__class__ in _SCALARS else self.render(item) for item in value])
        if kind is dict and not value:
            return {}
        if isinstance(value, Placeholder):
            return value.resolve(self._context)
        if issubclass(kind, dict):
            return {key: self.render(item) for key, item in value.items()}
        if isinstance(value, str):
            return self._render_text(value)
        if issubclass(kind, list):
            return list(map(self.render, value))
        if tuple in kind.__mro__ and hasattr(kind, "_fields"):
            return kind(*map(self.render, value))
        if issubclass(kind, set):
            return {self.render(item) for item in value}
        if not template_fields_of(value):
            return value
        if id(value) not in self._copies:
            self._copies[id(value)] = copy(value)
            self.render_fields(self._copies[id(value)])
        return self._copies[id(value)]

    def _render_text(self, text: str) -> Any:
        task, dag = self._task, self._task.get_dag()
        is_file = _names_file(task, text)
        native = task.render_template_as_native_obj
        if native is None:
            native = dag is not None and dag.render_template_as_native_obj
        is_plain = not (is_file or native or self._env or (dag and dag.jinja_environment_kwargs))
        if is_plain and "{{" not in text and "{%" not in text and "{#" not in text and "\r" not in text:
            return text.removesuffix("\n")  # all that Jinja would do to it
        env = self._env or environment(dag, native)
        template = _load(env, text) if is_file else getattr(env, "compile_cached", env.from_string)(text)
        # Jinja's own `render` would copy the context, and so compute every value in it.
        names = template.new_context(ChainMap(self._context, template.globals), shared=True)
        try:
            result = env.concat(template.root_render_func(names))
        except Exception:
            return env.handle_exception()
        if isinstance(result, _jinja().Undefined):  # native rendering hands this on instead of failing
            return str(result)
        return result


def _names_file(task: BaseOperator, text: str) -> bool:
    endings = task.template_ext
    return bool(endings) and text.endswith(endings if isinstance(endings, str) else tuple(endings))


def compile_templates(dags: Iterable[DAG], seconds: float) -> None:
    """Compile as many as there is time for, so that forks of this process need not."""
    deadline = time.monotonic() + seconds
    for task in (task for dag in dags for task in dag.tasks):
        # From the instance alone: a property could run the user's code, and leave something for the attempts.
        for text in _texts([task.__dict__.get(name) for name in task.template_fields], 4):
            with suppress(Exception):  # the task will say what is wrong
                if _names_file(task, text):
                    environment(task.dag, task.render_template_as_native_obj).get_template(text)
                elif "{" in text:
                    environment(task.dag, task.render_template_as_native_obj).compile_cached(text)
            if time.monotonic() > deadline:
                return
        if time.monotonic() > deadline:
            return


def _texts(value: Any, depth: int) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif depth and (kind := value.__class__) in (dict, list, tuple):
        for item in value.values() if kind is dict else value:
            yield from _texts(item, depth - 1)


def _load(env: Any, name: str) -> Any:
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


def environment(dag: DAG | None, native: bool | None = None) -> Any:
    if dag is None:
        return _build(None, bool(native))
    native = dag.render_template_as_native_obj if native is None else native
    if native not in dag.template_environments:
        dag.template_environments[native] = _build(dag, native)
    return dag.template_environments[native]


class _CompiledFiles:
    """Jinja's bytecode cache, in memory. A file is read at each use, and compiled only when its text has changed."""

    def __init__(self) -> None:
        self._buckets: dict[str, Any] = {}

    def get_bucket(self, _environment: Any, name: str, _filename: str | None, source: str) -> Any:
        known = self._buckets.get(name)
        return (
            known
            if known and known.source == source
            else SimpleNamespace(name=name, source=source, code=None)
        )

    def set_bucket(self, bucket: Any) -> None:
        self._buckets[bucket.name] = bucket


def _build(dag: DAG | None, native: bool) -> Any:
    jinja2 = _jinja()
    options: dict[str, Any] = {
        "undefined": jinja2.StrictUndefined,
        "extensions": ["jinja2.ext.do"],
        "cache_size": 0,
        "bytecode_cache": _CompiledFiles(),
    }
    if dag is not None:
        options["loader"] = jinja2.FileSystemLoader(
            [dag.folder, *(dag.template_searchpath or ())], "utf-8-sig"
        )
        options["undefined"] = dag.template_undefined or jinja2.StrictUndefined
        options.update(dag.jinja_environment_kwargs or {})
    env = _environment_class(native)(**options)
    env.compile_cached = lru_cache(4096)(env.from_string)
    for name, form in DATE_FORMATS.items():
        env.filters[name] = lambda at, form=form: None if at is None else form(at)  # pyright: ignore[reportUnknownLambdaType, reportUnknownArgumentType]
    if dag is not None:
        env.globals.update(dag.user_defined_macros or {})
        env.filters.update(dag.user_defined_filters or {})
    return env


@cache
def _jinja() -> Any:
    import jinja2

    return jinja2


@cache
def _environment_class(native: bool) -> Any:
    from jinja2.nativetypes import NativeEnvironment
    from jinja2.sandbox import SandboxedEnvironment, is_internal_attribute

    class Sandbox(SandboxedEnvironment):
        def is_safe_attribute(self, obj: Any, attr: str, value: Any) -> bool:
            return not is_internal_attribute(obj, attr)  # Airflow lets templates read `_private` names

        def call(self, context: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:  # pyright: ignore[reportIncompatibleMethodOverride]
            if (host := current_host()).is_pristine:
                host.is_pristine = is_harmless(function)
            return super().call(context, function, *args, **kwargs)

    class NativeSandbox(Sandbox, NativeEnvironment):  # pyright: ignore[reportIncompatibleVariableOverride]
        pass

    return NativeSandbox if native else Sandbox
