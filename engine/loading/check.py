"""What a child process finds out about the file that it has loaded, for `tideloop check`."""

import os
import re
from collections.abc import Iterator
from functools import cache

from ..authoring.connections import CONNECTION
from ..authoring.dag import DAG
from ..authoring.jinja import environment
from ..authoring.mapped import MappedOperator
from ..authoring.operator import BaseOperator
from ..authoring.options import REFUSED_OPTIONS
from ..authoring.secret_search import is_outside_store
from ..authoring.templater import texts_in
from ..authoring.variables import VARIABLE
from ..model.clock import Clock
from ..model.errors import describe
from ..model.findings import COMMANDS, DagReport, FileReport, Finding, Level
from ..model.specs import DEFAULT_POOL, DagSpec
from .due_runs import DueRuns, due_runs
from .importer import Described
from .requirements import SourceReader

POOL = "pool"
_COUNTING_SECONDS = 2.0
"""For all the DAGs of a file. A timetable of the user's can be slow."""
_IN_TEMPLATES = {
    VARIABLE: re.compile(r"\{[{%][^}]*?\bvar\.(?:value|json)\.(?!get\b)(\w+)"),
    CONNECTION: re.compile(r"\{[{%][^}]*?(?<![\w.])conn\.(?!get\b)(\w+)"),
}
_BUILT_IN = {(POOL, DEFAULT_POOL), (CONNECTION, "fs_default")}
_is_elsewhere = cache(is_outside_store)  # many tasks name one connection
_MISSING = re.compile(": (ImportError|ModuleNotFoundError|VariableNotFound): ")


def check_file(path: str, folders: list[str], loaded: Described) -> FileReport:
    """Report on a file that this process has tried to load, with these folders to import from."""
    has_run = bool(loaded.dags) or loaded.error is None
    findings = list(SourceReader(folders, has_run).read(path))
    if loaded.error is not None and not _is_explained(loaded.error, findings):
        findings = load_faults(path, loaded.error) + findings
    report = FileReport([], findings)
    for spec in loaded.specs:
        _check_dag(loaded.dags[spec.dag_id], spec, _COUNTING_SECONDS / len(loaded.specs), report)
    return report


def _is_explained(error: str, findings: list[Finding]) -> bool:
    """Say whether a load failed for lack of something that a finding names already."""
    headline = error.partition("\n")[0]
    faults = [finding for finding in findings if finding.level is Level.FAULT]
    if any(fault.kind == "argument" and REFUSED_OPTIONS[fault.name] in headline for fault in faults):
        return True
    names = (text for fault in faults for text in (fault.name, fault.message, fault.wanted) if text)
    # Python's own message for a name that a provider has dropped gives the name and its module apart.
    dropped = (repr(fault.name.rpartition(".")[2]) for fault in faults if fault.is_dropped)
    return any(text in headline for text in (*names, *dropped)) and _MISSING.search(headline) is not None


def _check_dag(dag: DAG, spec: DagSpec, seconds: float, report: FileReport) -> None:
    """Add a DAG to the report, with what it and its tasks lack."""
    due = DueRuns()
    try:
        due = due_runs(dag, spec, Clock().wall(), seconds)
    except (Exception, SystemExit) as error:
        message = f"The DAG {spec.dag_id!r} cannot be scheduled. {describe(error)}"
        report.findings.append(Finding(Level.FAULT, "schedule", spec.dag_id, message))
    report.dags.append(
        DagReport(spec.dag_id, spec.dialect.name, spec.schedule.summary, len(spec.tasks), *due[:2])
    )
    report.findings += (Finding(Level.WARNING, "dag", spec.dag_id, warning) for warning in spec.warnings)
    for task in dag.tasks:
        report.findings += _read_task(task, dag)
    for task in spec.tasks:
        report.findings += need(POOL, task.pool, f"{spec.dag_id}.{task.task_id}")


def load_faults(path: str, error: str) -> list[Finding]:
    """Turn the errors of a load into findings, without their tracebacks."""
    causes = re.findall(rf"^({re.escape(path)}(?::\d+)?): (.*)", error, re.MULTILINE) or [(path, error)]
    return [Finding(Level.FAULT, "load", os.path.basename(path), cause, where) for where, cause in causes]


def need(kind: str, name: str, where: str | None) -> Iterator[Finding]:
    """Yield that a file needs this Variable, connection or pool, unless it is built in."""
    if (kind, name) not in _BUILT_IN:
        message = (
            f"It uses the {kind} {name}. See to that with `tideloop {COMMANDS[kind]}` or `import-airflow`."
        )
        yield Finding(Level.NEED, kind, name, message, where)


def _need_in_store(kind: str, name: str, where: str) -> Iterator[Finding]:
    """Yield the need, unless the environment or a secrets backend meets it."""
    if not _is_elsewhere(kind, name):
        yield from need(kind, name, where)


def _read_task(task: BaseOperator, dag: DAG) -> Iterator[Finding]:
    """Find the connections that a task names, and parse each template that an attempt would render."""
    where = f"{dag.dag_id}.{task.task_id}"
    # A mapped task has only the arguments that its instances share.
    arguments = task.tl_shared_arguments if type(task) is MappedOperator else vars(task)
    for name, value in arguments.items():
        if name.endswith("conn_id") and value and isinstance(value, str) and "{{" not in value:
            yield from _need_in_store(CONNECTION, value, where)
    for name in task.template_fields:
        for text in texts_in(getattr(task, name, None)):
            is_file = task.tl_names_file(text)
            if is_file or "{" in text:
                yield from _read_template(text, is_file, dag, where)


def _read_template(text: str, is_file: bool, dag: DAG, where: str) -> Iterator[Finding]:
    """Yield a template's fault, or else the Variables and connections that it needs."""
    env = environment(dag)
    try:
        source = env.loader.get_source(env, text)[0] if is_file else text
        env.parse(source)
    except LookupError:
        message = (
            f"There is no template file {text!r} beside the DAG file or in template_searchpath. "
            "Add its folder there; or, to use the text as it is, end it with a space."
        )
    except Exception as error:
        message = f"The template {text!r:.80} cannot be read. {describe(error)}"
    else:
        for kind, pattern in _IN_TEMPLATES.items():
            for name in pattern.findall(source):
                yield from _need_in_store(kind, name, where)
        return
    yield Finding(Level.FAULT, "template", text[:200], message, where)
