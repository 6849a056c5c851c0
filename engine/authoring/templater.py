"""Rendering templated fields, in the steps that Airflow takes, since subclasses override each of them."""

from __future__ import annotations

import time
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from copy import copy
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

from . import jinja
from .host import Context
from .placeholders import Placeholder, template_fields_of

if TYPE_CHECKING:
    from .dag import DAG

_SCALARS = frozenset({int, float, bool, type(None)})
_NO_ARGUMENTS = ()
_STEPS = (
    "_do_render_template_fields",
    "_render_nested_template_fields",
    "get_template_env",
    "prepare_template",
    "render_template",
    "render_template_fields",
    "resolve_template_files",
)


class _Seen(set[int]):
    """Airflow's `seen_oids`, which also remembers the rendered copy of each object."""

    @cached_property
    def copies(self) -> dict[int, Any]:
        return {}


class Templater:
    """What operators, notifiers and triggers share.

    Containers and templated objects are rendered into copies, since the attempts of a task share the originals.
    Within these methods a `jinja_env` of None stands for the usual one, which plain text never needs.
    """

    template_fields: Collection[str] = ()
    template_ext: Sequence[str] = ()

    tl_given_data: Mapping[int, object] | None = None
    """By `id`: values that other tasks gave, which are never taken for templates."""
    tl_overrides_rendering: ClassVar[bool] = False

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if isinstance(cls.template_fields, str):  # ("sql") for ("sql",): Airflow forgives it too
            cls.template_fields = (cls.template_fields,)
        homes = {getattr(cls, step).__module__ for step in _STEPS}
        cls.tl_overrides_rendering = not all(home.startswith(f"{__package__}.") for home in homes)

    def tl_render(self, context: Context) -> None:
        """Render the fields for an attempt."""
        if self.tl_overrides_rendering:
            # Airflow has read the files as it loaded the DAG, and an override may count on that.
            self.resolve_template_files()
            self.render_template_fields(context, self.get_template_env())
        else:
            self.render_template_fields(context)

    def tl_keeps_plain_text(self) -> bool:
        """Whether text without Jinja's usual marks is sure to come out of the usual environment as it went in."""
        return False

    def tl_names_file(self, text: str) -> bool:
        endings = self.template_ext
        return bool(endings) and text.endswith(endings if isinstance(endings, str) else tuple(endings))

    def get_template_env(self, dag: DAG | None = None) -> Any:
        return jinja.new_environment(dag)

    def tl_usual_env(self) -> Any:
        """What `get_template_env` would give, but shared if nothing of the user's can change it."""
        return self.get_template_env()

    def prepare_template(self) -> None:
        """Called when template files have been read into their fields, and before those are rendered."""

    def resolve_template_files(self) -> None:
        """Put the text of each template file in the place of its name."""
        if self.template_ext:
            for name in self.template_fields:
                value = getattr(self, name, None)
                text = self._tl_read_files(value)
                if text is not value:
                    setattr(self, name, text)
        self.prepare_template()

    def _tl_read_files(self, value: Any) -> Any:
        if id(value) in (self.tl_given_data or ()):
            return value
        if value.__class__ is list:
            return [self._tl_read_files(item) for item in value]
        if isinstance(value, str) and self.tl_names_file(value):
            env = self.get_template_env()
            if env.loader is not None:
                with suppress(OSError, UnicodeError):  # rendering will say what is wrong with it
                    return env.loader.get_source(env, value)[0]
        return value

    def render_template_fields(self, context: Context, jinja_env: Any = None) -> None:
        if jinja_env is None and self.tl_overrides_rendering:
            jinja_env = self.get_template_env()
        self._do_render_template_fields(self, self.template_fields, context, jinja_env, _Seen())

    def _do_render_template_fields(
        self,
        parent: Any,
        template_fields: Iterable[str],
        context: Context,
        jinja_env: Any,
        seen_oids: set[int],
    ) -> None:
        for name in template_fields:
            value = getattr(parent, name)
            if value is None or value is _NO_ARGUMENTS:
                continue
            try:
                if callable(value) and id(value) not in (self.tl_given_data or ()):
                    rendered = value(context=context, jinja_env=jinja_env or self.get_template_env())
                else:
                    rendered = self.render_template(value, context, jinja_env, seen_oids)
            except Exception as error:
                task_id = getattr(self, "task_id", None)
                owner = f"the task {task_id!r}" if task_id else type(self).__name__
                error.add_note(f"This is in the templated field {name!r} of {owner}.")
                raise
            if rendered is not value:
                setattr(parent, name, rendered)

    def render_template(
        self, content: Any, context: Context, jinja_env: Any = None, seen_oids: set[int] | None = None
    ) -> Any:
        kind: Any = content.__class__
        if kind in _SCALARS or (self.tl_given_data and id(content) in self.tl_given_data):
            return content
        if kind is dict and not content:
            return {}
        if isinstance(content, Placeholder):
            return content.resolve(context)
        if isinstance(content, str):
            return self._tl_render_text(content, context, jinja_env)
        render = self.render_template
        if kind is tuple:  # Nearly every Python task has its arguments in one.
            return tuple([render(item, context, jinja_env, seen_oids) for item in content])
        if issubclass(kind, dict):
            return {key: render(item, context, jinja_env, seen_oids) for key, item in content.items()}
        if not issubclass(kind, list | tuple | set):
            return self._tl_render_object(content, context, jinja_env, seen_oids)
        items: list[Any] = [render(item, context, jinja_env, seen_oids) for item in content]
        return _collected(kind, items)

    def _tl_render_text(self, text: str, context: Context, jinja_env: Any) -> Any:
        is_file = self.tl_names_file(text)
        needs_jinja = is_file or has_marks(text) or jinja_env or self.tl_overrides_rendering
        if not needs_jinja and self.tl_keeps_plain_text():
            return text.removesuffix("\n")  # all that Jinja would do to it
        env = jinja_env or self.tl_usual_env()
        template = jinja.compile_file(env, text) if is_file else jinja.compile_text(env, text)
        return jinja.render(template, context)

    def _tl_render_object(self, value: Any, context: Context, jinja_env: Any, seen: set[int] | None) -> Any:
        if hasattr(value.__class__, "tl_with_path"):  # an ObjectStoragePath
            env = jinja_env or self.tl_usual_env()

            def render_path(path: str) -> str:
                return jinja.render(jinja.compile_text(env, path), context)

            return value.tl_with_path(render_path)
        looks_inside = (
            type(self)._render_nested_template_fields is not Templater._render_nested_template_fields
        )
        if not (looks_inside or template_fields_of(value)):
            return value
        seen = seen if isinstance(seen, _Seen) else _Seen(seen or ())
        if id(value) not in seen.copies:
            seen.copies[id(value)] = twin = copy(value)
            self._render_nested_template_fields(twin, context, jinja_env, seen)
        return seen.copies[id(value)]

    def _render_nested_template_fields(
        self, value: Any, context: Context, jinja_env: Any, seen_oids: set[int]
    ) -> None:
        """Render, in place, an object that lies in a templated field."""
        if id(value) not in seen_oids:
            seen_oids.add(id(value))
            self._do_render_template_fields(value, template_fields_of(value), context, jinja_env, seen_oids)


def has_marks(text: str) -> bool:
    """Whether Jinja would do more to a text than take off its last line break."""
    return "{{" in text or "{%" in text or "{#" in text or "\r" in text


def texts_in(value: Any, depth: int = 10) -> Iterator[str]:
    """Each text that rendering would come to in a field's value."""
    items: Iterable[Any]
    if isinstance(value, str):
        yield value
    elif depth:
        kind: Any = value.__class__
        if issubclass(kind, dict):
            items = value.values()
        elif issubclass(kind, list | tuple | set):
            items = value
        else:
            # From the instance alone: a property would run the user's code.
            items = [getattr(value, "__dict__", {}).get(name) for name in template_fields_of(value)]
        for item in items:
            yield from texts_in(item, depth - 1)


def compile_templates(dags: Iterable[DAG], seconds: float) -> None:
    """Compile as many as there is time for, so that forks of this process need not."""
    deadline = time.monotonic() + seconds
    for task in (task for dag in dags for task in dag.tasks):
        for text in texts_in(task):
            with suppress(Exception):  # the task will say what is wrong
                if task.tl_names_file(text):
                    jinja.environment(task.dag, task.render_template_as_native_obj).get_template(text)
                elif "{" in text:
                    jinja.environment(task.dag, task.render_template_as_native_obj).compile_cached(text)
            if time.monotonic() > deadline:
                return
        if time.monotonic() > deadline:
            return


def _collected(kind: Any, items: list[Any]) -> Any:
    """Put rendered items in a plain list, set or tuple. Only a named tuple keeps its class."""
    if issubclass(kind, list):
        return items
    if issubclass(kind, set):
        return set(items)
    return kind(*items) if hasattr(kind, "_fields") else tuple(items)
