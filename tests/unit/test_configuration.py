"""Airflow's `conf`, and notifiers."""

import pytest

from support.project import finish, soon
from support.providers import run_file
from tideloop.engine import DAG, Engine, task
from tideloop.engine.authoring.configuration import conf
from tideloop.engine.authoring.notifiers import BaseNotifier
from tideloop.engine.model.errors import AirflowConfigException


@pytest.fixture
def cfg(home):
    home.mkdir()
    return home / "airflow.cfg"


def test_our_settings_then_the_environment_then_the_file_then_the_defaults(cfg, monkeypatch):
    assert conf.get("webserver", "base_url") == "http://localhost:8080"
    cfg.write_text("[webserver]\nbase_url = https://file")
    assert conf.get("webserver", "base_url", fallback="unused") == "https://file"
    monkeypatch.setenv("AIRFLOW__WEBSERVER__BASE_URL", "https://variable")
    assert conf.get("webserver", "base_url") == "https://variable"
    monkeypatch.setenv("TIDELOOP_BASE_URL", "https://ours")
    assert conf.get("webserver", "base_url") == conf.get("api", "BASE_URL") == "https://ours"
    assert (conf.get("core", "dags_folder"), conf.getint("smtp", "smtp_port")) == (f"{cfg.parent}/dags", 25)


def test_each_getter_reads_a_file_as_people_save_it(cfg, monkeypatch):
    lines = [
        "[My.Team]",
        "On = True # why",
        "N: 3",
        "ratio = 0.5",
        "names = a, b",
        'map = {"a": 1}',
        "pct = 5%% 6%",
    ]
    cfg.write_bytes("\r\n".join([*lines, "join = os.path.join", "dir = $PLACE/x"]).encode("utf-8-sig"))
    monkeypatch.setenv("PLACE", "/srv")
    monkeypatch.setenv("AIRFLOW__MY_TEAM__EXTRA", "f")
    assert (conf.getboolean("my.team", "on"), conf.getint("my.team", "n")) == (True, 3)
    assert (conf.getfloat("my.team", "ratio"), conf.getlist("my.team", "names")) == (0.5, ["a", "b"])
    assert (conf.getjson("my.team", "map"), conf.getjson("my.team", "no", fallback=[])) == ({"a": 1}, [])
    assert conf.getimport("my.team", "join")("a", "b") == "a/b"
    section = conf.getsection("my.team")
    assert [section[key] for key in ("n", "ratio", "extra", "pct", "dir")] == [
        3,
        0.5,
        False,
        "5% 6%",
        "/srv/x",
    ]
    assert (conf.has_option("my.team", "N"), conf.has_option("my.team", "no")) == (True, False)
    assert (conf.getsection("other"), conf.getboolean("other", "no", fallback=False)) == (None, False)


@pytest.mark.parametrize(
    ("text", "getter", "words"),
    [
        (b"[a]", "get", r"\[a/b\] not found in config. Set AIRFLOW__A__B"),
        (b"[a]\nb = many", "getint", "'many', which must be a whole number"),
        (b"[a]\nb = maybe", "getboolean", "must be True or False"),
        (b"[a]\nb = {", "getjson", "must be JSON"),
        (b"[a]\nb = os.absent", "getimport", "must be the dotted path"),
        (b"[a]\nhunter22", "get", "line 2 of .*airflow.cfg"),
        (b"password = hunter22", "get", "line 1 of .*airflow.cfg"),
        ("[a]".encode("utf-16"), "get", "UTF-8"),
    ],
)
def test_a_bad_value_is_named(cfg, text, getter, words):
    cfg.write_bytes(text)
    with pytest.raises(AirflowConfigException, match=words) as caught:
        getattr(conf, getter)("a", "b")
    assert "hunter22" not in str(caught.value)


async def test_a_file_reads_it_and_its_secrets_are_masked(project, cfg):
    cfg.write_text("[team]\nname = tide\napi_key = k3y-k3y")
    ran = await run_file(
        project,
        """
        from airflow.configuration import conf
        with DAG("d", schedule=None):
            task(lambda: print(conf.get("team", "api_key"), conf.get("core", "dags_folder")),
                task_id=conf.get("team", "name"))()
        """,
    )
    assert f"*** {project.dags}" in ran.logs["tide"]


HEARD = []


class Says(BaseNotifier):
    template_fields = ("text",)

    def __init__(self, text):
        self.text = text

    def notify(self, context):
        HEARD.append(self.text)


class SaysAsync(BaseNotifier):
    template_fields = ("text",)
    __init__ = Says.__init__

    async def async_notify(self, context):
        HEARD.append(self.text)


@pytest.mark.parametrize("kind", [Says, SaysAsync])
async def test_one_notifier_is_rendered_afresh_for_each_task_and_the_run(home, kind):
    HEARD.clear()
    with DAG(
        "d",
        default_args={"on_success_callback": kind("{{ ti.task_id | loud }}")},
        on_success_callback=kind("run of {{ dag.dag_id }}"),
        user_defined_filters={"loud": str.upper},
    ) as dag:

        @task
        async def on_loop():
            await kind("awaited by {{ ti.task_id }}")

        on_loop() >> task(int, task_id="on_thread")()
    async with Engine(home, [dag]) as engine:
        await finish(engine, "d")
        await soon(lambda: len(HEARD) == 4)
    assert sorted(HEARD) == ["ON_LOOP", "ON_THREAD", "awaited by on_loop", "run of d"]


def test_a_notifier_takes_the_five_arguments_of_a_missed_sla():
    Says("{{ dag.dag_id }}: {{ task_list }} {{ slas | length }}")(DAG("d"), "late", "", [1, 2], [])
    assert HEARD[-1] == "d: late 2"


async def test_an_async_notifier_with_a_template_file_in_a_tasks_process(project):
    project.write("{{ ti.task_id }} said {{ exception }}", "alert.txt", "")
    await run_file(
        project,
        """
        from airflow.sdk import BaseNotifier
        class Notes(BaseNotifier):
            template_fields, template_ext = ("text",), (".txt",)
            text = "alert.txt"
            async def async_notify(self, context):
                await asyncio.sleep(0)
                note(self.text)
        with DAG("d", schedule=None):
            task(lambda: 1 / 0, task_id="t", on_failure_callback=Notes())()
        """,
        fails=["t"],
    )
    assert project.trace() == ["t said division by zero"]


def test_a_section_that_airflow_renamed_keeps_its_defaults():
    from tideloop.engine.authoring.configuration import conf

    assert conf.get("kubernetes", "NAMESPACE") == "default"
