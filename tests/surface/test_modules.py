"""Every module and name of Airflow 2.11 and 3.3 works, or is on the list and is refused by name when it is used."""

import ast
import inspect
import json
import pkgutil
import re
import subprocess
import sys
from collections import Counter
from importlib import import_module
from pathlib import Path

import modules_samples
import pytest

from tideloop.engine import compat
from tideloop.engine.imports import fallback, names, recorded
from tideloop.engine.imports.provider_modules import is_provider_module
from tideloop.engine.model.refusals import Refused, refusals
from tideloop.engine.model.unsupported import Unsupported

RECORDED = json.loads((Path(__file__).parent / "modules.json").read_text())


@pytest.fixture(autouse=True)
def airflow_names():
    with compat.installed():
        yield


def get(path):
    return pkgutil.resolve_name(":".join(path.rsplit(".", 1)))


def core_names():
    """Those that lead into a provider have a test of their own, with the providers."""
    for module in recorded.modules():
        for name, origin in recorded.names_in(module).items():
            if not is_provider_module(origin.module) and name not in names.MOVED.get(module, ()):
                yield module, name, origin


def test_every_module_imports():
    assert len([import_module(module) for module in recorded.modules()]) > 1500


def test_every_name_works_or_is_refused_at_use_with_what_to_use():
    counts = Counter()
    unlisted = set()
    for module, name, origin in core_names():
        value = getattr(import_module(module), name)
        counts[isinstance(value, Unsupported)] += 1
        if isinstance(value, Unsupported):
            with pytest.raises(Refused) as refusal:
                value()
            assert (
                str(refusal.value) == f"Tideloop does not support {module}.{name}. {fallback.advice(origin)}"
            )
            if not fallback.advice(origin):
                unlisted.add(origin.path)
    assert unlisted == set()
    assert counts[False] > 5000


def test_the_sdk_offers_all_that_it_declares():
    declared = RECORDED["3"]["sdk"].split()
    assert len(declared) == 98  # with __version__
    assert [name for name in declared if not hasattr(import_module("airflow.sdk"), name)] == []


def test_a_file_that_asks_only_for_what_tideloop_has_does_not_read_the_recorded_table():
    source = """
from tideloop.engine import compat
compat.install()
import airflow.utils.dates
from airflow.sdk import DAG, task
from airflow.operators.bash import BashOperator
with DAG("d"):
    BashOperator(task_id="t", bash_command="true")
from tideloop.engine.imports import recorded
print(recorded.modules.cache_info().currsize)
"""
    assert subprocess.check_output([sys.executable, "-c", source], text=True) == "0\n"


def test_the_list_holds_only_what_airflow_has_and_tideloop_lacks():
    listed = {owner: found for owner, found in refusals().items() if owner.startswith("airflow")}
    for owner, found in listed.items():
        module = import_module(owner)
        # `resetdb` works on a test's store, and is refused on a real one.
        for name in found.keys() - {fallback.EVERYTHING_ELSE, "resetdb"}:
            with pytest.raises(Refused, match=re.escape(found[name])):
                getattr(module, name)()


def test_no_place_offers_two_things_under_one_name():
    offered = Counter(
        (place, name.partition("=")[0])
        for _, given, places in names.read_table("names")
        for place in places.split()
        for name in given.split()
    )
    assert [pair for pair, count in offered.items() if count > 1] == []


@pytest.mark.parametrize(
    "source",
    [
        "import airflow.nonsense",
        "import airflow.www.nonsense",
        "from airflow.www.utils import nonsense",
        "from airflow.sdk import Nonsense",
        "from airflow.models.taskinstance import Nonsense",
        "from airflow.providers.standard.operators import nonsense",
        "from airflow.providers.nonsense.hooks import x",
    ],
)
def test_what_airflow_never_had_is_an_import_error(source):
    with pytest.raises(ImportError, match=r"(?i)nonsense"):
        exec(source)


def test_a_name_is_the_same_thing_wherever_airflow_offers_it():
    assert get("airflow.models.taskinstance.Context") is get("airflow.utils.context.Context")
    assert get("airflow.models.dag.timezone").utcnow is get("airflow.utils.timezone.utcnow")
    assert get("airflow.models.dag.timedelta") is get("datetime.timedelta")
    assert get("airflow.typing_compat.ParamSpec") is get("typing.ParamSpec")
    assert get("airflow.models.dagbag.timeout") is get("airflow.utils.timeout.timeout")
    assert get("airflow.decorators.base.DagContext") is get("airflow.models.dag.DagContext")
    assert get("airflow.models.dag.TaskNotFound") is get("airflow.sdk.exceptions.TaskNotFound")


def test_importing_a_module_leaves_the_function_of_its_name_in_place():
    function = get("airflow.decorators.task_group.task_group")
    assert get("airflow.decorators.task_group") is function


MENTIONS = """
import copy, dataclasses, typing
from airflow.models.dag import DagStateChangeCallback as Callback
from airflow.executors.base_executor import BaseExecutor
from airflow.models import BaseOperator
from airflow.sdk.exceptions import DownstreamTasksSkipped

def notify(a: Callback, b: Callback | None, c: None | list[Callback], d: Callback[int, str] | BaseExecutor): ...
def older(a: typing.Optional[Callback], b: typing.Callable[[Callback], None], c: "Callback | None"): ...
typing.get_type_hints(older)

@dataclasses.dataclass
class Options:
    callback: Callback | None = None

class Executor(BaseExecutor[int], option=1): ...
class Mixed(BaseExecutor, BaseOperator): ...

assert not isinstance(Options(), (BaseExecutor, Callback | None)) and not issubclass(int, BaseExecutor)
copy.deepcopy({"kind": BaseExecutor})
try:
    1 / 0
except DownstreamTasksSkipped:
    raise
except ZeroDivisionError:
    pass
"""


def test_mentioning_a_refused_name_stops_nothing():
    exec(MENTIONS, scope := {"__name__": __name__})
    assert scope["Options"]().callback is None


@pytest.mark.parametrize(
    "use",
    [
        "X()",
        "X.attribute",
        "X['key'].upper()",
        "f'{X}/file'",
        "X + 1",
        "2 * X",
        "X == 'text'",
        "X > 1",
        "X | {}",
        "bool(X)",
        "list(X)",
        "'a' in X",
        "open(X)",
        "with X: pass",
        "@X\ndef decorated(): pass",
        "class Child(X): pass\nChild()",
    ],
)
def test_any_real_use_is_refused_by_name(use):
    with pytest.raises(Refused, match=r"support airflow\.settings\.SQL_ALCHEMY_CONN\. .*conf\.get"):
        exec(f"from airflow.settings import SQL_ALCHEMY_CONN as X\n{use}", {})


@pytest.mark.parametrize("major", RECORDED)
def test_an_exception_is_caught_by_the_same_bases(major):
    bases = RECORDED[major]["bases"]
    assert len(bases) > 20
    wrong = [
        (path, base) for path in bases for base in bases[path].split() if not issubclass(get(path), get(base))
    ]
    assert wrong == []


def test_an_exception_that_tideloop_never_raises_can_be_raised_and_caught():
    with pytest.raises(get("airflow.exceptions.AirflowNotFoundException"), match="gone"):
        raise get("airflow.exceptions.PoolNotFound")("gone")


@pytest.mark.parametrize("major", RECORDED)
def test_a_function_takes_airflows_arguments(major):
    wrong = []
    for path, text in RECORDED[major]["parameters"].items():
        # Nobody passes the first by its keyword.
        _, *parameters = text.split()
        try:
            inspect.signature(get(path)).bind_partial(**dict.fromkeys(set(parameters) - {"*"}))
        except TypeError as error:
            wrong.append(f"{path}: {error}")
    assert wrong == []


def test_small_functions_give_airflows_answers():
    ours = json.loads(json.dumps(modules_samples.answers()))
    theirs = RECORDED["3"]["answers"] | RECORDED["2"]["answers"]
    assert len(theirs) == sum(map(len, modules_samples.SAMPLES.values()))
    assert ours == theirs


SERVER_PARTS = {"auth_manager", "cli", "example_dags", "executors", "openlineage"}
"""What only Airflow's own services run. OpenLineage works as a listener."""


def probes(folder):
    """The names of Airflow's that the modules in a folder try to import, ready to do without."""
    for file in Path(folder).rglob("*.py"):
        source = file.read_text()
        if "ImportError" not in source or SERVER_PARTS.intersection(file.parts):
            continue
        for attempt in ast.walk(ast.parse(source)):
            if isinstance(attempt, ast.Try) and "ImportError" in ast.unparse(attempt.handlers):
                for node in attempt.body:
                    if isinstance(node, ast.ImportFrom) and node.module in recorded.modules():
                        yield from ((node.module, alias.name) for alias in node.names)


def test_a_providers_probe_never_chooses_a_refused_name():
    asked = {probe for folder in import_module("airflow.providers").__path__ for probe in probes(folder)}
    if not asked:
        pytest.skip("no providers: see .ci/providers")
    refused = {
        name for module, name in asked if isinstance(getattr(import_module(module), name, None), Unsupported)
    }
    # These serve only Airflow's web server and its executors.
    assert refused <= {"AccessView", "ExecutorConf"}
