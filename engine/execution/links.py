"""Making a task's extra links in its own attempt, so that the code of a link never runs for a page view."""

from inspect import signature
from typing import Any

from ..authoring.default_args import OUR_PACKAGES
from ..authoring.links import all_links, own_links
from ..model.errors import describe, storable
from ..model.requests.inspecting import ReportLinks
from .instances import TaskInstance


def report_links(ti: TaskInstance, is_final: bool) -> None:
    """Tell the engine where the task's links lead. One that fails leads nowhere, and harms nothing else.

    Before the task has done its work, a link may well lack what it needs, so only a final failure is logged.
    """
    host = ti.dag_run.host
    pushed = own_links(ti.task) if is_final and ti.task.dag.tl_dialect.airflow == 3 else {}
    urls: dict[str, str] = {}
    for name, link in all_links(ti.task).items():
        if not type(link).__module__.startswith(OUR_PACKAGES):
            host.is_pristine = False
        try:
            url = _url(link, ti)
            urls[name] = storable(str(url or ""))
            if name in pushed:  # as Airflow 3 does
                ti.xcom_push(link.xcom_key, url)
        except Exception as error:
            if is_final:
                host.write(f"The extra link {name!r} cannot be made. {describe(error)}\n")
    host.ask(ReportLinks(urls))


def _url(link: Any, ti: TaskInstance) -> object:
    parameters = signature(link.get_link).parameters
    if "ti_key" in parameters or "dttm" not in parameters:
        return link.get_link(ti.task, ti_key=ti.key)
    return link.get_link(ti.task, ti.dag_run.logical_date)  # the form from before Airflow 2.3
