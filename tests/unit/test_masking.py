"""Secrets stay out of logs, stored errors and rendered fields, however they are written and wherever a task runs."""

import json
import shlex
import subprocess
from urllib.parse import quote, quote_plus

from hypothesis import given
from hypothesis import strategies as st

from support.project import TIDELOOP
from tideloop.engine import Engine
from tideloop.engine.model.masking import REMEMBERED, Masker
from tideloop.engine.model.secret_forms import FormIndex, forms_of
from tideloop.engine.store.log_writer import LogWriter

SECRETS = ["hunter", "hunter22", "pässwörd"]


class Collector(LogWriter):
    text = ""

    def _append(self, text):
        self.text += self._masker.mask(text)


@given(st.lists(st.sampled_from([*SECRETS, " ", "\n", "hunt", "x" * 20])), st.integers(1, 30))
def test_a_log_is_masked_alike_however_it_is_cut_up(parts, size):
    (masker := Masker()).add(SECRETS)
    log, data = Collector("", 0, masker, None), "".join(parts).encode()
    for start in range(0, len(data), size):
        log.write(data[start : start + size])
    log.close()
    assert log.text == masker.mask("".join(parts))


def test_a_secret_is_masked_in_the_forms_that_code_gives_it():
    (masker := Masker()).add([secret := 'it\'s "é" a/b'])
    for form in (str, repr, json.dumps, shlex.quote, quote_plus, lambda text: quote(text, safe="")):
        assert masker.mask(form(secret)).strip("'\"") == "***"


@given(st.lists(st.text("abé\n", max_size=12), max_size=4), st.text("abé\n", max_size=40), st.integers(0, 9))
def test_the_index_finds_what_trying_each_form_would(secrets, text, shift):
    index = FormIndex()
    for secret in [*secrets, *(f"enough-to-index-{number}" for number in range(9))]:
        index.add(secret, forms_of(secret))
    text = "x" * (shift if shift < 8 else (1 << 16) - shift) + "".join(secrets[:2]) + text
    assert set(index.find(text)) == {form for form in index.secret_of if form in text}


def test_a_masker_can_be_sent_as_its_secrets():
    assert Masker(json.loads(json.dumps(Masker(SECRETS).secrets()))).mask("a pässwörd") == "a ***"


def test_years_of_fresh_tokens_are_forgotten_but_not_that_of_a_task_still_running():
    class Attempt:
        pass

    masker, running = Masker(), Attempt()
    masker.add(["the-first"], running)
    for number in range(4 * REMEMBERED):
        masker.add([f"token-{number:05}"], Attempt())
    assert masker.mask(f"the-first token-00000 token-{number - REMEMBERED + 1:05}") == "*** token-00000 ***"


async def test_nothing_that_a_daemon_writes_shows_a_secret(project):
    project.write("""
        import logging, threading, warnings
        from airflow.hooks.base import BaseHook
        def leak(name):
            password = BaseHook.get_connection(name).password
            print(password[:5], end="", flush=True), print(password[5:], flush=True)
            print(password, file=sys.stderr)
            logging.getLogger("mine").error("own logger %s", password)
            logging.warning("root %s", password), warnings.warn(password)
            for stray in (int, logging.error):
                (thread := threading.Thread(target=stray, args=[password])).start(), thread.join()
            raise ValueError({"password": password})
        async def leak_on_loop(name):
            leak(name)
        def again(context):
            raise context["exception"]
        with DAG("d", schedule="@once", start_date=START, default_args={"on_failure_callback": again}):
            task(leak_on_loop, task_id="loop")("loop")
            for name in ("thread", "process"):
                task(leak, task_id=name, executor=name)(name)
            BashOperator(task_id="bash", bash_command="echo {{ conn.bash.password }}; exit 1")
    """)
    project.write('Variable.get("api_token")[int(Variable.get("api_token"))]  # airflow dag', "broken.py")
    names = ("loop", "thread", "process", "bash")
    async with Engine(project.home, []) as engine:
        await engine.import_connections(
            {name: {"uri": f"postgres://me:hunter22-{name}@db"} for name in names}
        )
        await engine.set_variable("api_token", "hunter22-file")
    serve = [TIDELOOP, "serve", project.dags, "--unpause", "--port", "0", "--until-idle"]
    served = subprocess.run(serve, capture_output=True, text=True)
    rendered = project.cli("tasks", "render", "d", "bash", "2024-01-01").stdout
    assert "echo ***; exit 1" in rendered
    assert "invalid literal for int() with base 10: '***'" in served.stderr
    logs = [path.read_text() for path in project.home.glob("logs/*/*")]
    assert sum(log.startswith("***\n***\n") and "ValueError: {'password': '***'}" in log for log in logs) == 3
    stored = "".join(path.read_text("latin-1") for path in project.home.rglob("*") if path.is_file())
    assert "hunter22" not in served.stdout + served.stderr + rendered + stored
