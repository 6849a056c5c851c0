"""Secrets backends: local files, a user's class, AWS on moto, and Vault."""

import json
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from support.dask_cluster import Cluster
from support.databases import free_port
from support.project import eventually
from support.providers import needs_provider, run_file
from tideloop.engine import Variable
from tideloop.engine.authoring.secret_files import LocalFilesystemBackend
from tideloop.engine.authoring.secret_search import SecretsBackendError, searched_first

FILES = "airflow.secrets.local_filesystem.LocalFilesystemBackend"
AWS = "airflow.providers.amazon.aws.secrets"
READER = """
    from airflow.configuration import conf
    from airflow.hooks.base import BaseHook
    with DAG("d", schedule=None):
        @task
        def read():
            found = [Variable.get("stage", "fallback"), BaseHook.get_connection("db").password]
            found.append(conf.get("smtp", "smtp_password"))
            print(" ".join(found))
            note(*found, Variable.get("absent", "fallback"))
        read()
"""


@pytest.fixture
def use(monkeypatch):
    def use_backend(name, option="SECRETS__BACKEND", **arguments):
        monkeypatch.setenv(f"AIRFLOW__{option}", name)
        monkeypatch.setenv(f"AIRFLOW__{option}_KWARGS", json.dumps(arguments))

    return use_backend


@pytest.fixture
def reader(project, monkeypatch):
    """Run a task that reads one of each kind. The environment has what it must never fall back on."""
    monkeypatch.setenv("AIRFLOW__SMTP__SMTP_PASSWORD_SECRET", "mail")
    monkeypatch.setenv("AIRFLOW_VAR_STAGE", "stale")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    project.write(READER)

    def read(fails_with=None):
        project.trace_file.write_text("")
        ran = project.cli("dags", "test", "d", ok=not fails_with)
        said = ran.stdout + ran.stderr
        assert project.trace() == ([] if fails_with else ["production hunter22 postbox fallback"])
        assert (fails_with or "***") in said
        assert not any(secret in said for secret in ("production", "hunter22", "postbox", "s.right"))

    return read


@contextmanager
def json_server(answer):
    """`answer` takes a request, and gives a status and a body."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.rfile.read(int(self.headers.get("content-length", 0)))
            status, body = answer(self)
            self.send_response(status)
            self.send_header("content-type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

        do_POST = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (
            "s.json",
            '{"stage": "a=#b", "db": {"conn_type": "mysql", "password": "1234", "extra": {"a": "b"}}}',
        ),
        ("s.YML", "stage: a=#b\ndb:\n  conn_type: mysql\n  password: 1234\n  extra_dejson: {a: b}"),
        ("s.env", "# why\nexport stage = a=#b\n \ndb=mysql://:1234@/?a=b"),
    ],
)
def test_each_kind_of_file_as_people_save_it(tmp_path, name, text):
    (file := tmp_path / name).write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    backend = LocalFilesystemBackend(str(file), str(file))
    assert (backend.get_variable("stage"), backend.get_variable("absent")) == ("a=#b", None)
    assert backend.get_connection("db").get_uri() == "mysql://:1234@/?a=b"


@pytest.mark.parametrize(("name", "text"), [("s.yaml", ""), ("s.json", "{"), ("s.env", "hunter22")])
def test_a_damaged_file_never_gives_the_fallback(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    backend = LocalFilesystemBackend(str(tmp_path / name))
    with searched_first(backend), pytest.raises(SecretsBackendError, match=name) as caught:
        Variable.get("stage", "fallback")
    assert "hunter22" not in str(caught.value)


def test_local_files_serve_tasks_and_commands_until_they_are_gone(project, use, reader):
    file = project.root / "secrets.env"
    file.write_text("stage=production\ndb=postgres://u:hunter22@h\nmail=postbox")
    use(FILES, **{f"{kind}_file_path": str(file) for kind in ("variables", "connections", "configs")})
    reader()
    assert project.cli("variables", "get", "stage").stdout == "production\n"
    assert project.rows("connections", "get", "db")[0]["password"] == "hunter22"
    project.write('DAG(Variable.get("mail"), schedule=None, doc_md="{{ conn.db.host }}")', "loads.py")
    assert [row["findings"] for row in project.rows("check", project.dags)] == [[], []]
    file.unlink()
    reader(fails_with=f"Cannot read {file}")


async def test_the_order_of_search(project, use, monkeypatch):
    for option, keys in (("WORKERS__SECRETS_BACKEND", "a"), ("SECRETS__BACKEND", "abc")):
        (file := project.root / f"{keys}.json").write_text(json.dumps(dict.fromkeys(keys, option[:7])))
        use(FILES, option, variables_file_path=str(file))
    for key in "AB":
        monkeypatch.setenv(f"AIRFLOW_VAR_{key}", "environment")
    source = """
        with DAG("d", schedule=None):
            @task
            def t():
                for key in "abcd":
                    Variable.set(key, "store")
                return [Variable.get(key) for key in Variable.keys()]
            t()
    """
    ran = await run_file(project, source)
    assert ran.results["t"] == ["WORKERS", "environment", "SECRETS", "store"]
    assert "The Variable a is also in" in ran.logs["t"]
    monkeypatch.delenv("AIRFLOW__WORKERS__SECRETS_BACKEND")
    assert (await run_file(project, source)).results["t"] == ["SECRETS", "SECRETS", "SECRETS", "store"]


@pytest.mark.parametrize(
    "method",
    [
        "def get_conn_value(self, conn_id, team_name): return URI",
        "def get_conn_uri(self, conn_id): return URI",
        "def get_connection(self, conn_id): return Connection(conn_id, uri=URI)",
        "def get_connections(self, conn_id): return [Connection(conn_id, uri=URI)]",
    ],
)
def test_a_class_of_the_users_in_the_style_of_each_airflow(project, use, reader, monkeypatch, method):
    (project.home / "config").mkdir(parents=True)
    (project.home / "config/keys.py").write_text(f"""
from airflow.models import Connection, Variable
from airflow.secrets import BaseSecretsBackend
URI = "postgres://u:hunter22@h"
class Keys(BaseSecretsBackend):
    def __init__(self, stage): self.stage = stage
    def get_variable(self, key): return Variable.get("login", None) or {{"stage": self.stage}}.get(key)
    def get_config(self, key): return "postbox"
    {method}
""")
    use("keys.Keys", stage="overridden")
    monkeypatch.setenv("AIRFLOW__SECRETS__BACKEND_KWARG__STAGE", "production")
    reader()


@pytest.mark.parametrize(
    ("backend", "arguments", "words"),
    [
        ("absent.Keys", "", "[secrets] backend is 'absent.Keys', which cannot be imported"),
        (FILES, "{'token': 'hunter22'}", "AIRFLOW__SECRETS__BACKEND_KWARGS must be a JSON object"),
    ],
)
def test_a_backend_that_cannot_work_stops_the_daemon(project, monkeypatch, backend, arguments, words):
    monkeypatch.setenv("AIRFLOW__SECRETS__BACKEND", backend)
    monkeypatch.setenv("AIRFLOW__SECRETS__BACKEND_KWARGS", arguments)
    said = project.catch_up(ok=False).stderr
    assert words in said
    assert "hunter22" not in said


async def test_a_file_that_reads_a_backend_is_loaded_afresh_for_each_task(project, use):
    (file := project.root / "values.env").write_text("stage=first")
    use(FILES, variables_file_path=str(file))
    source = f"""
        stage = Variable.get("stage")
        with DAG("d", schedule=None):
            BashOperator(task_id="edit", bash_command="echo stage=second > {file}") >> task(
                lambda: stage, task_id="t")()
    """
    assert (await run_file(project, source)).results["t"] == "second"


def test_a_slow_backend_holds_up_no_other_task_on_the_loop(project, use):
    project.write(
        """
        from airflow.secrets import BaseSecretsBackend
        class Slow(BaseSecretsBackend):
            def answer(self, key):
                note("asked", key)
                wait_for(key)
                return os.path.dirname(os.environ["TRACE"])
            get_variable = answer
            def get_conn_value(self, conn_id):
                return f"fs://?path={self.answer(conn_id)}"
        """,
        "../plugins/slow.py",
    )
    use("slow.Slow")
    project.write("""
        from airflow.sensors.filesystem import FileSensor
        with DAG("d", schedule="@once", start_date=START):
            FileSensor(task_id="wait", filepath="{{ var.value.folder }}/trace", fs_conn_id="disk")
    """)
    daemon = project.serve("--unpause", "--until-idle")
    for key in ("folder", "disk"):
        eventually(lambda key=key: f"asked {key}" in project.trace())
        assert project.rows("dags", "list-runs", "d")[0]["state"] == "running"
        project.allow(key)
    assert daemon.wait(60) == 0


@pytest.fixture
def aws(monkeypatch):
    for name, value in {
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_MAX_ATTEMPTS": "1",
    }.items():
        monkeypatch.setenv(name, value)
    monkeypatch.delenv("AWS_PROFILE", raising=False)


@needs_provider("amazon")
def test_aws_secrets_manager_and_parameter_store(aws, use, reader, tmp_path):
    import boto3

    url, log = f"http://127.0.0.1:{(port := free_port())}", tmp_path / "moto.log"
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output) as moto:
        try:
            eventually(lambda: "Running on" in log.read_text(), 90)
            manager, store = (boto3.client(name, endpoint_url=url) for name in ("secretsmanager", "ssm"))
            for name, value in {
                "variables/stage": "production",
                "connections/db": '{"conn_type": "postgres", "password": "hunter22"}',
                "config/mail": "postbox",
            }.items():
                manager.create_secret(Name=f"airflow/{name}", SecretString=value)
                store.put_parameter(Name=f"/airflow/{name}", Value=value, Type="SecureString")
            manager.close()
            store.close()
            for name in (
                "secrets_manager.SecretsManagerBackend",
                "systems_manager.SystemsManagerParameterStoreBackend",
            ):
                use(f"{AWS}.{name}", endpoint_url=url)
                reader()
        finally:
            moto.kill()
    reader(fails_with="could not be asked for the variable stage")


@needs_provider("amazon")
def test_a_failure_that_the_aws_backend_swallows_fails_the_read(aws, use, reader):
    with json_server(lambda _: (500, {"__type": "InternalServiceError"})) as url:
        use(f"{AWS}.secrets_manager.SecretsManagerBackend", endpoint_url=url)
        reader(fails_with="Secrets Manager answered InternalServiceError")


@needs_provider("hashicorp")
def test_vault(use, reader):
    stored = {
        "variables/stage": {"value": "production"},
        "connections/db": {"conn_type": "postgres", "password": "hunter22"},
        "config/mail": {"value": "postbox"},
    }
    sealed = []

    def vault(request):
        if sealed:
            return 503, {"errors": ["Vault is sealed"]}
        if request.headers["X-Vault-Token"] != "s.right":
            return 403, {"errors": ["permission denied"]}
        secret = stored.get(request.path.removeprefix("/v1/secret/data/"))
        return (200, {"data": {"data": secret}}) if secret else (404, {"errors": []})

    backend = "airflow.providers.hashicorp.secrets.vault.VaultBackend"
    with json_server(vault) as url:
        use(backend, url=url, token="s.wrong")
        reader(fails_with="Vault Authentication Error")
        use(backend, url=url, token="s.right")
        reader()
        sealed.append(True)
        reader(fails_with="Vault is sealed")


async def test_a_dask_task_has_the_file_its_zone_and_its_backend(project, tmp_path_factory, monkeypatch):
    project.write(
        """
        from airflow.secrets import BaseSecretsBackend
        class Keys(BaseSecretsBackend):
            def get_variable(self, key): return "production"
        """,
        "../plugins/keys.py",
    )
    project.home.mkdir()
    (project.home / "airflow.cfg").write_text("""
[core]
default_timezone = Asia/Seoul
fernet_key = hunter22
[secrets]
backend = keys.Keys
[team]
share = 50%%
""")
    source = """
        from airflow.configuration import conf
        with DAG("d", schedule=None):
            @task(executor="dask")
            def t(dag):
                print(Variable.get("stage"))
                options = [conf.get("team", "share"), conf.get("core", "fernet_key")]
                return [os.environ["WORKER"], str(dag.timezone), *options]
            t()
    """
    with Cluster(tmp_path_factory.mktemp("dask")) as cluster:
        cluster.start_scheduler().start_worker("far")
        monkeypatch.setenv("TIDELOOP_DASK_ADDRESS", cluster.wait_for_workers().address)
        ran = await run_file(project, source)
    assert ran.results["t"] == ["far", "Asia/Seoul", "50%", ""]
    assert "***\n" in ran.logs["t"]
