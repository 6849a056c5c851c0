"""Extra links, which lead from a task instance to its page in another system."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar
from urllib.parse import quote

from ..imports.plugins import PluginLinks, plugin_links
from .host import current_host, get_current_context

if TYPE_CHECKING:
    from .operator import BaseOperator


class BaseOperatorLink:
    """Subclass this, give it a `name`, and write `get_link(self, operator, *, ti_key)`."""

    operators: ClassVar[list[type]] = []
    """For a plugin's link, the classes whose tasks get it."""

    @property
    def xcom_key(self) -> str:
        return f"_link_{type(self).__name__}"

    def get_link(self, operator: Any, *, ti_key: Any) -> str:
        raise NotImplementedError(f"{type(self).__name__} must define get_link(self, operator, *, ti_key).")


class TriggerDagRunLink(BaseOperatorLink):
    name = "Triggered DAG"

    def get_link(self, operator: Any, *, ti_key: Any) -> str:
        ti = get_current_context()["ti"]
        run_id = ti.xcom_pull(ti_key.task_id, key="trigger_run_id", map_indexes=ti_key.map_index)
        page = _dag_page(operator.trigger_dag_id)
        return f"{page}/runs/{quote(run_id, safe=':+')}" if run_id else page


class ExternalDagLink(BaseOperatorLink):
    name = "External DAG"

    def get_link(self, operator: Any, *, ti_key: Any) -> str:
        return _dag_page(operator.external_dag_id)


def _dag_page(dag_id: object) -> str:
    return f"{current_host().settings.base_url.rstrip('/')}/dags/{quote(str(dag_id), safe='')}"


def own_links(task: BaseOperator) -> dict[str, Any]:
    """The links that a task's operator lists, by name."""
    links: Any = task.operator_extra_links
    if isinstance(links, property):  # Only an instance knows them, and a mapped task has just the class.
        return {}
    return {str(getattr(link, "name", type(link).__name__)): link for link in links}


def all_links(task: BaseOperator, plugins: PluginLinks | None = None) -> dict[str, Any]:
    """A task's links, by name. A plugin's link for its class replaces its own, and that a global one."""
    plugins = plugins or plugin_links()
    if not (plugins.for_all or plugins.for_some):
        return own_links(task)
    for_its_class = {
        link.name: link
        for link in plugins.for_some
        if task.operator_class in (getattr(link, "operators", None) or ())
    }
    return {link.name: link for link in plugins.for_all} | own_links(task) | for_its_class
