"""Each attempt sees what a new process would, while the work that is known to be the same is shared."""

import asyncio
from textwrap import dedent

import pytest

from support.project import finish
from tideloop.engine.executors.process import advice
from tideloop.engine.loading.calls import Variation

pytestmark = pytest.mark.fresh_starts


@pytest.fixture
def install(project, monkeypatch):
    """Write a module where an installer would put it. It notes each import of itself."""
    site = project.root / "site-packages"
    (site / "__pycache__").mkdir(parents=True)  # Its coming would look like an install.
    monkeypatch.syspath_prepend(site)

    def write(name, body=""):
        noting = f"import os\nwith open(os.environ['TRACE'], 'a') as _trace: print({name!r}, file=_trace)\n"
        (site / f"{name}.py").write_text(noting + dedent(body))

    return write


def twice(top, value, dag_id="d"):
    """A file with two tasks in a row that each return this expression."""
    tasks = f"task(lambda: {value}, task_id='a')() >> task(lambda: {value}, task_id='b')()"
    return f"{dedent(top)}\nwith DAG({dag_id!r}, schedule=None):\n    {tasks}\n"


async def answers(engine, dag_id="d"):
    run = await finish(engine, dag_id)
    return [await engine.xcom(run, name) for name in "ab"]


TOPS = {
    "x = 1": None,
    "with DAG('cron', schedule='5 4 * * 1-5', start_date=LATER): BashOperator(task_id='t', bash_command='x')": None,
    "with DAG('delta', schedule=timedelta(1), start_date=LATER): task.bash(int)()": None,
    "from airflow.sdk import Asset, Param; DAG('a', schedule=[Asset('a')], params={'n': Param(1, minimum=0)})": None,
    "from airflow.sensors.filesystem import FileSensor; FileSensor(task_id='t', filepath='x')": None,
    "import json, pathlib, glob; json.dumps(pathlib.Path(__file__).read_text()); glob.glob('/*')": None,
    "import pendulum, yaml; pendulum.datetime(2024, 1, 1, tz='Asia/Seoul'); yaml.safe_load('a: 1')": None,
    "import logging; logging.getLogger('x').warning(Variable.get('v', 'none')); time.sleep(0.001)": None,
    "import numpy\ndef later(): return numpy.random.rand()": None,
    "datetime.now()": Variation.CLOCK,
    "import pendulum; pendulum.today()": Variation.CLOCK,
    "from airflow.utils.dates import days_ago; days_ago(1)": Variation.CLOCK,
    "import uuid; uuid.uuid4()": Variation.RANDOMNESS,
    "import random; random.Random()": Variation.RANDOMNESS,
    "import random; random.random()": Variation.RANDOMNESS,
    "os.getpid()": Variation.PROCESS_ID,
    "import tempfile; os.rmdir(tempfile.mkdtemp())": Variation.WRITING,
    "Variable.set('own', 1)": Variation.WRITING,
    "subprocess.run('true')": Variation.NETWORK,
    "import socket; socket.socket().close()": Variation.NETWORK,
    "FILE = open(__file__)": Variation.LEFTOVERS,
    "open('/dev/urandom', 'rb').close()": Variation.SYSTEM,
    "import threading; thread = threading.Thread(); thread.start(); thread.join()": Variation.SYSTEM,
    "import numpy; numpy.random.rand()": Variation.COMPILED_CODE,
    "def draw():\n    from numpy.random import rand\n    rand()\ndraw()": Variation.COMPILED_CODE,
}


async def test_watching_tells_which_loads_may_differ(project):
    paths = {}
    for n, top in enumerate(TOPS):
        paths[top] = project.write(f"LATER = datetime(2100, 1, 1)\n{top}", f"{n}.py")
    async with project.engine() as engine:
        await engine.wait_until_idle()
        assert await engine.import_errors() == {}
        found = {top: engine._runtime.folder.files[str(path)].load.variations for top, path in paths.items()}
    wrong = {top: seen for top, seen in found.items() if (TOPS[top] not in seen if TOPS[top] else seen)}
    assert wrong == {}


@pytest.mark.parametrize("define", ["def", "async def"])
async def test_mapped_instances_have_their_own_top_level_values(project, define):
    project.write(f"""
        import random, tempfile, uuid
        VALUES = [tempfile.mkdtemp(dir={str(project.root)!r}), uuid.uuid4().hex, random.Random().random()]
        @task
        {define} show(n):
            note(*VALUES)
        with DAG("d", schedule=None):
            show.expand(n=list(range(12)))
    """)
    async with project.engine() as engine:
        await finish(engine, "d")
    assert [len(set(column)) for column in zip(*map(str.split, project.trace()), strict=True)] == [12] * 3


async def test_a_shared_load_ends_with_a_change_to_anything_that_it_read(project, monkeypatch):
    outside = project.root / "outside"
    (outside / "tables").mkdir(parents=True)
    (outside / "config").write_text("old")
    (outside / "team.py").write_text("WORD = 'old'")
    monkeypatch.syspath_prepend(outside)
    project.write(f"""
        from pathlib import Path
        from team import WORD
        OUT = Path({str(outside)!r})
        try: import optional
        except ImportError: optional = None
        SEEN = [(OUT / "config").read_text(), WORD, len(os.listdir(OUT / "tables"))]
        SEEN += [(OUT / "flag").exists(), bool(optional)]
        def step(name, text):
            note(*SEEN)
            (OUT / name).write_text(text)
        changes = {{"config": "new", "team.py": "WORD = 'new'", "tables/1": "", "flag": ""}}
        changes |= {{"optional.py": "", "last": ""}}
        with DAG("d", schedule=None):
            steps = [task(step)(*change) for change in changes.items()]
            for before, after in zip(steps, steps[1:]):
                before >> after
    """)
    async with project.engine() as engine:
        await finish(engine, "d")
        assert engine._runtime.folder.files[str(project.dags / "flow.py")].load.is_reusable
    assert project.trace() == [
        "old old 0 False False",
        "new old 0 False False",
        "new new 0 False False",
        "new new 1 False False",
        "new new 1 True False",
        "new new 1 True True",
    ]


async def test_a_library_is_imported_once_for_each_environment_that_files_give_it(project, install):
    install("reader", "MODE = os.environ.get('MODE'); touched = []")
    install("setter", "os.environ['MODE'] = 'library'")
    value = "[reader.MODE, before, reader.touched.append(1), len(reader.touched)]"
    tops = {
        "plain": "before = None\nimport reader",
        "alike": "before = None\nfrom reader import MODE\nimport reader",
        "own": "before = os.environ['MODE'] = 'own'\nimport reader",
        "library": "before = os.environ.get('MODE')\nimport setter, reader",
        "after": "before = None\nimport reader, setter",
    }
    for name, top in tops.items():
        project.write(twice(f"{top}\nNOW = time.time()", value, name), f"{name}.py")
    async with project.engine() as engine:
        found = {name: await answers(engine, name) for name in tops}
    modes = {"plain": None, "alike": None, "own": "own", "library": "library", "after": None}
    assert found == {
        name: [[mode, "own" if name == "own" else None, None, 1]] * 2 for name, mode in modes.items()
    }
    assert project.trace().count("reader") <= len(tops)  # It was not imported for any attempt.


async def test_the_checker_of_a_files_params_is_imported_ahead(project):
    top = """
        from airflow.sdk import Param
        typed = DAG('typed', params={'n': Param(1, type='integer')})
        NOW = time.time()
    """
    path = project.write(twice(top, "Param(1, minimum=0).resolve(-1, suppress_exception=True) is None"))
    async with project.engine() as engine:
        assert await answers(engine) == [True, True]
        assert [step.module for step in engine._runtime.folder.files[str(path)].load.steps] == ["jsonschema"]


async def test_many_files_share_their_libraries_but_an_attempt_has_only_its_own(project, install):
    names = [f"library_{n}" for n in range(4)]
    for name in names:
        install(name, "MODE = os.environ.get('MODE')")
    for n in range(24):
        top = f"import {names[n % 4]}, {names[n // 6]}"
        project.write(
            twice(top, "sorted(name for name in sys.modules if 'library_' in name)", f"d{n}"), f"{n}.py"
        )
    project.write(
        "os.environ['MODE'] = 'own'\nimport library_0\ndag = DAG(str(library_0.MODE))", "steering.py"
    )
    async with project.engine() as engine:
        await engine.wait_until_idle()
        assert len(project.trace()) <= len(names) + 3
        assert (await engine.dag("own")).dag_id == "own"
        assert await answers(engine, "d1") == [["library_0", "library_1"]] * 2


@pytest.mark.parametrize(
    "patch",
    [
        "import json; json.dumps = lambda _: 'patched'",
        "import json; setattr(json, 'dumps', lambda _: 'patched')",
        "import types; sys.modules['json'] = types.SimpleNamespace(dumps=lambda _: 'patched')",
        "import patcher; patcher.patch()",
    ],
)
async def test_a_library_sees_a_patch_that_was_made_before_its_import(project, install, patch):
    install("binder", "from json import dumps\nSEEN = dumps(1)")
    install("patcher", "import json\ndef patch(): json.dumps = lambda _: 'patched'")
    project.write(twice("import binder", "binder.SEEN", "plain"), "plain.py")
    undo = "real.dumps = dumps; sys.modules['json'] = real"
    top = f"import json as real; dumps = real.dumps\n{patch}\nimport binder\n{undo}\nNOW = time.time()"
    project.write(twice(top, "binder.SEEN"))
    async with project.engine() as engine:
        assert await answers(engine, "plain") == ["1"] * 2
        assert await answers(engine) == ["patched"] * 2


async def test_what_a_library_draws_or_opens_as_it_is_imported_is_not_shared(project, install):
    libraries = {
        "generator": ("import random; OWN = random.Random()", "generator.OWN.random()"),
        "identity": ("import uuid; ID = uuid.uuid4().hex", "identity.ID"),
        "moment": ("import time; BEGAN = time.time()", "moment.BEGAN"),
        "arrays": ("import numpy.random", "arrays.numpy.random.random()"),
        "opener": ("FILE = open(__file__, 'rb', buffering=0)", "opener.FILE.read(6).decode()"),
    }
    for name, (body, value) in libraries.items():
        install(name, body)
        project.write(twice(f"import {name}", value, name), f"{name}.py")
    async with project.engine() as engine:
        found = {name: await answers(engine, name) for name in libraries}
    assert found.pop("opener") == ["import"] * 2
    assert [name for name, (first, second) in found.items() if first == second] == []
    assert [project.trace().count(name) for name in ("generator", "arrays")] == [1, 1]


async def test_an_attempt_that_comes_to_an_import_under_other_conditions_starts_over(project, install):
    install("reader", "MODE = os.environ.get('MODE')")
    top = """
        if 1 > SOON: os.environ["MODE"] = "late"
        import reader
        NOW = time.time()
    """
    project.write(twice(top.replace("SOON", "float(Variable.get('never', 'inf'))"), "reader.MODE"))
    async with project.engine() as engine:
        assert await answers(engine) == [None] * 2
        # A change that the engine does not hear of, as when a file acts on the time of day.
        engine._runtime.folder.files[str(project.dags / "flow.py")].load.secrets.clear()
        await engine.set_variable("never", "0")
        assert await answers(engine) == ["late"] * 2


async def test_an_upgraded_library_is_imported_again(project, install):
    install("versioned", "VERSION = 1")
    project.write(twice("import versioned", "versioned.VERSION"))
    async with project.engine() as engine:
        assert await answers(engine) == [1, 1]
        install("versioned", "VERSION = 22")
        (project.root / "site-packages/versioned-22.dist-info").mkdir()
        assert await answers(engine) == [22, 22]


async def test_a_task_imports_a_library_for_itself_unless_that_is_listed(project, install, caplog):
    install("setter", "os.environ['THREADS'] = '1'")
    install("late", "THREADS = os.environ.get('THREADS')")
    install("listed")
    install(
        "threaded", "import threading; threading.Thread(target=threading.Event().wait, daemon=True).start()"
    )
    project.write(twice("import setter", "[__import__('late').THREADS, 'listed' in sys.modules]"))
    async with project.engine(preload_modules=" missing, listed,threaded") as engine:
        assert [await answers(engine) for _ in range(2)] == [[["1", True]] * 2] * 2
    assert project.trace().count("late") == 4
    refused = [
        record.fields["module"] for record in caplog.records if record.msg.startswith("preload_failed")
    ]
    assert refused == ["missing", "threaded"]


async def test_the_daemon_and_check_name_the_late_imports_that_cost_the_most(
    project, install, caplog, monkeypatch
):
    install("dear", "import time\nwhile time.process_time() < 0.3: pass")
    install("cheap")
    project.write(twice("def work():\n    import cheap, dear", "__import__('dear').__name__"))
    monkeypatch.setattr(advice, "_FIRST_WORD", 0.1)
    async with project.engine(preload_modules="json") as engine:
        await answers(engine)
    (warning,) = [record.msg for record in caplog.records if record.msg.startswith("slow_imports")]
    assert warning.endswith('preload_modules = "json,dear"')
    monkeypatch.setenv("PYTHONPATH", str(project.root / "site-packages"))
    checked = await asyncio.to_thread(project.cli, "check", project.dags)
    assert 'preload_modules = "dear"\n' in checked.stderr
