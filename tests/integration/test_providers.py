"""Real provider packages, against servers on loopback."""

import base64
import json
import pickle
import subprocess
import sys

import pytest
from aiohttp import web

from support.http import echo
from support.project import soon
from support.providers import needs_provider, run_file

pytestmark = needs_provider("amazon")


@pytest.fixture(autouse=True)
def nothing_of_the_users(monkeypatch, tmp_path):
    """No client may find real keys, or look for an instance's metadata."""
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    for name in ("AWS_PROFILE", "SSH_AUTH_SOCK"):
        monkeypatch.delenv(name, raising=False)


def recording(requests, answer):
    async def handle(request):
        requests.append(
            (request.path, await request.json() if request.can_read_body else None, request.headers)
        )
        return answer(request)

    return handle


async def test_s3_and_its_sensor_plain_and_deferred(project, launch):
    url = f"http://127.0.0.1:{launch('Running on', 'moto.server', '-H', '127.0.0.1', '-p', '{}')}"
    project.write("""
        from airflow.hooks.S3_hook import S3Hook
        from airflow.providers.amazon.aws.operators.s3_bucket import S3CreateBucketOperator
        from airflow.providers.amazon.aws.sensors.s3 import S3KeySensor
        with DAG("d", schedule=None, default_args={"poke_interval": 0.1}):
            @task
            def put():
                wait_for("upload")
                S3Hook().load_string("é", "d/in.csv", "inbox")
            @task
            def read():
                return S3Hook().read_key("d/in.csv", "inbox")
            S3CreateBucketOperator(task_id="bucket", bucket_name="inbox") >> [
                put(),
                S3KeySensor(task_id="plain", bucket_key="s3://inbox/{{ dag.dag_id }}/in.csv"),
                S3KeySensor(task_id="deferred", bucket_name="inbox", bucket_key="d/*.csv", wildcard_match=True,
                    deferrable=True),
            ] >> read()
    """)
    async with project.engine(load_timeout=120) as engine:
        extra = {"endpoint_url": url, "region_name": "us-east-1"}
        await engine.add_connection(
            "aws_default", conn_type="aws", login="dummy", password="dummy-key", extra=extra
        )
        await engine.wait_until_idle()
        assert await engine.import_errors() == {}
        run = await engine.trigger("d")
        await engine.wait_for_task(run, "deferred", "deferred")
        assert (await engine.task_instance(run, "plain")).state == "running"
        project.allow("upload")
        assert (await engine.wait(run)).state == "success", await engine.log(run, "deferred")
        assert await engine.xcom(run, "read") == "é"


async def test_slack_by_webhook_and_by_api_as_written_today_and_before(project, serve, monkeypatch):
    got = []

    def answer(request):
        return web.json_response({"ok": True}) if "api" in request.path else web.Response(text="ok")

    url = await serve(recording(got, answer), "old")
    monkeypatch.setenv(
        "AIRFLOW_CONN_NEW", json.dumps({"conn_type": "slackwebhook", "password": f"{url}/T1/s3cret"})
    )
    ran = await run_file(
        project,
        f"""
        from airflow.contrib.hooks.slack_webhook_hook import SlackWebhookHook
        from airflow.contrib.operators.slack_webhook_operator import SlackWebhookOperator
        from airflow.operators.slack_operator import SlackAPIPostOperator
        from airflow.providers.slack.notifications.slack_webhook import send_slack_webhook_notification
        def alert(context):
            SlackWebhookOperator(task_id="alert", http_conn_id="old", webhook_token="/T2/t0ken", link_names=True,
                message=f"{{context['ti'].task_id}} failed", username="bot").execute(context=context)
            SlackWebhookHook(http_conn_id="old", webhook_token="T3", message="by hook", channel="#ops").execute()
        notifier = send_slack_webhook_notification(slack_webhook_conn_id="new", text="{{{{ ti.task_id }}}} notified")
        with DAG("d", schedule=None, default_args={{"slack_webhook_conn_id": "new"}}):
            SlackWebhookOperator(task_id="today", message="from {{{{ dag.dag_id }}}}")
            SlackAPIPostOperator(task_id="api", token="xoxb-dummy", channel="#c", text="hi", base_url="{url}/api/")
            BashOperator(task_id="bad", bash_command="false", on_failure_callback=[alert, notifier])
        """,
        fails=["bad"],
    )
    await soon(lambda: len(got) == 5)
    sent = {body["text"]: (path, body, headers) for path, body, headers in got}
    assert sent["from d"][0] == sent["bad notified"][0] == "/T1/s3cret"
    assert sent["bad failed"][:2] == ("/T2/t0ken", {"text": "bad failed", "username": "bot", "link_names": 1})
    assert sent["by hook"][:2] == ("/T3", {"text": "by hook", "channel": "#ops"})
    assert (sent["hi"][0], sent["hi"][2]["Authorization"]) == ("/api/chat.postMessage", "Bearer xoxb-dummy")
    assert not any(secret in log for secret in ("s3cret", "t0ken", "xoxb") for log in ran.logs.values())


async def test_the_http_hook_and_the_arguments_that_are_those_of_requests(project, serve):
    statuses = {"/flaky": [500, 500], "/later": [404]}

    async def handle(request):
        waiting = statuses.get(request.path)
        return web.Response(status=waiting.pop()) if waiting else await echo(request)

    await serve(handle, credentials="me:hunter22@")
    ran = await run_file(
        project,
        """
        import requests, tenacity
        from airflow.hooks.http_hook import HttpHook
        from airflow.providers.http.operators.http import HttpOperator, SimpleHttpOperator
        from airflow.providers.http.sensors.http import HttpSensor
        class Token(requests.auth.AuthBase):
            def __init__(self, login, password):
                self.login = login
            def __call__(self, request):
                request.headers["Authorization"] = f"Token {self.login}"
                return request
        with DAG("d", schedule=None, default_args={"response_filter": lambda response: response.json()}):
            task(lambda: HttpHook("GET").run("a", {"b": 1}).json(), task_id="hook")()
            SimpleHttpOperator(task_id="ours", endpoint="x")
            HttpOperator(task_id="auth", endpoint="{{ dag.dag_id }}", auth_type=Token,
                request_kwargs={"cookies": {"k": "v"}})
            HttpOperator(task_id="retries", endpoint="flaky", retry_args={"stop": tenacity.stop_after_attempt(3)})
            HttpSensor(task_id="sensor", endpoint="later", auth_type=Token, poke_interval=0.01)
        """,
    )
    assert ran.results["hook"]["path"] == "/a?b=1"
    assert "python-requests" in ran.results["ours"]["user-agent"]
    assert [ran.results["auth"][key] for key in ("path", "authorization", "cookie")] == [
        "/d",
        "Token me",
        "k=v",
    ]
    assert (ran.results["retries"]["path"], statuses) == ("/flaky", {"/flaky": [], "/later": []})


async def test_ssh_sftp_and_ftp(project, launch, monkeypatch, tmp_path):
    import asyncssh

    class Login(asyncssh.SSHServer):
        def password_auth_supported(self):
            return True

        def validate_password(self, username, password):
            return (username, password) == ("me", "hunter22")

    def shout(process):
        process.stdout.write(process.command.upper())
        process.exit(3 if process.command == "fail" else 0)

    (remote := tmp_path / "remote").mkdir()
    (tmp_path / "report").write_text("figures")
    ftp = launch("starting FTP", "pyftpdlib", "-i127.0.0.1", "-p{}", "-w", "-d", remote, "-ume", "-Phunter22")
    monkeypatch.setenv("AIRFLOW_CONN_FTP_DEFAULT", f"ftp://me:hunter22@127.0.0.1:{ftp}")
    key = asyncssh.generate_private_key("ssh-ed25519")
    async with asyncssh.listen(
        "127.0.0.1",
        server_factory=Login,
        server_host_keys=[key],
        process_factory=shout,
        sftp_factory=lambda channel: asyncssh.SFTPServer(channel, chroot=bytes(remote)),
    ) as server:
        extra = {"host_key": key.export_public_key().decode().strip(), "look_for_keys": "false"}
        box = {"conn_type": "ssh", "host": "127.0.0.1", "port": server.get_port(), "extra": extra}
        monkeypatch.setenv("AIRFLOW_CONN_BOX", json.dumps(box | {"login": "me", "password": "hunter22"}))
        ran = await run_file(
            project,
            f"""
            from airflow.contrib.hooks.ftp_hook import FTPHook
            from airflow.contrib.operators.sftp_operator import SFTPOperator
            from airflow.contrib.operators.ssh_operator import SSHOperator
            from airflow.providers.ftp.operators.ftp import FTPFileTransmitOperator
            from airflow.providers.ftp.sensors.ftp import FTPSensor
            from airflow.providers.sftp.sensors.sftp import SFTPSensor
            with DAG("d", schedule=None, default_args={{"ssh_conn_id": "box", "sftp_conn_id": "box"}}):
                SSHOperator(task_id="ssh", command="run {{{{ dag.dag_id }}}}")
                SSHOperator(task_id="fail", command="fail")
                (SFTPOperator(task_id="put", local_filepath="{tmp_path}/report", remote_filepath="/d.csv")
                    >> SFTPSensor(task_id="sftp", path="/{{{{ dag.dag_id }}}}.csv")
                    >> FTPSensor(task_id="ftp", path="d.csv")
                    >> FTPFileTransmitOperator(task_id="get", operation="get", remote_filepath="d.csv",
                        local_filepath="{tmp_path}/back")
                    >> task(lambda: FTPHook().list_directory("/"), task_id="list")())
            """,
            fails=["fail"],
        )
    assert base64.b64decode(ran.results["ssh"]) == b"RUN D"
    assert "exit status = 3" in ran.reasons["fail"]
    assert ((tmp_path / "back").read_text(), ran.results["list"]) == ("figures", ["d.csv"])


def run_shipped(folder, script, arguments):
    """Do what the container would."""
    for name, content in (("script.py", script), ("in", arguments)):
        (folder / name).write_bytes(base64.b64decode(content))
    subprocess.run([sys.executable, "-I", "script.py", "in", "out", "none", "out"], cwd=folder, check=True)
    return (folder / "out").read_bytes()


async def test_what_docker_is_asked_to_create(project, serve, tmp_path):
    got = []

    def answer(request):
        return (
            web.json_response({}, status=403)
            if request.method == "POST"
            else web.json_response([{"Id": "i"}])
        )

    async def handle(request):
        return web.Response(text="OK") if "_ping" in request.path else await recording(got, answer)(request)

    url = await serve(handle)
    await run_file(
        project,
        f"""
        from airflow.operators.docker_operator import DockerOperator
        defaults = {{"docker_url": "{url}", "api_version": "1.41", "mount_tmp_dir": False, "auto_remove": True}}
        with DAG("d", schedule=None, default_args=defaults):
            old = DockerOperator(task_id="old", image="old", command="echo {{{{ dag.dag_id }}}}", xcom_push=False,
                volumes=["/data:/in:ro"], environment={{"TASK": "{{{{ task.task_id }}}}"}})
            assert (old.auto_remove, old.do_xcom_push) == ("success", False)
            @task.docker(image="shipped")
            def double(text):
                return text * 2
            double("{{{{ dag.dag_id }}}}")
        """,
        fails=["old", "double"],
    )
    made = {body["Image"]: body for _, body, _ in got if body}
    assert (made["old"]["Cmd"], "TASK=old" in made["old"]["Env"]) == (["echo", "d"], True)
    assert made["old"]["HostConfig"]["Mounts"] == [
        {"Source": "/data", "Target": "/in", "Type": "bind", "ReadOnly": True}
    ]
    assert "script.in /tmp/script.out none /tmp/script.out" in made["shipped"]["Cmd"][-1]
    env = dict(line.split("=", 1) for line in made["shipped"]["Env"])
    assert pickle.loads(run_shipped(tmp_path, env["__PYTHON_SCRIPT"], env["__PYTHON_INPUT"])) == "dd"


async def test_what_kubernetes_is_asked_to_create(project, serve, monkeypatch, tmp_path):
    got = []

    def answer(request):
        return web.json_response({"items": []}, status=403 if request.method == "POST" else 200)

    config = {
        "clusters": [{"name": "c", "cluster": {"server": await serve(recording(got, answer))}}],
        "contexts": [{"name": "c", "context": {"cluster": "c"}}],
        "current-context": "c",
    }
    connection = {"conn_type": "kubernetes", "extra": {"kube_config": json.dumps(config), "namespace": "ns"}}
    monkeypatch.setenv("AIRFLOW_CONN_KUBERNETES_DEFAULT", json.dumps(connection))
    await run_file(
        project,
        """
        from airflow.contrib.operators.kubernetes_pod_operator import KubernetesPodOperator
        from airflow.kubernetes.secret import Secret
        with DAG("d", schedule=None):
            old = KubernetesPodOperator(task_id="old", image="old", env_vars={"TASK": "{{ task.task_id }}"},
                resources={"request_memory": "1Gi", "limit_cpu": "2"}, is_delete_operator_pod=False,
                secrets=[Secret("env", "KEY", "vault", "key")])
            assert old.on_finish_action == "keep_pod"
            @task.kubernetes(image="shipped")
            def double(text):
                return text * 2
            double("{{ dag.dag_id }}")
        """,
        fails=["old", "double"],
    )
    made = {body["spec"]["containers"][0]["image"]: body for _, body, _ in got if body}
    old, shipped = (made[image]["spec"]["containers"][0] for image in ("old", "shipped"))
    assert (old["env"][0], old["env"][1]["name"]) == ({"name": "TASK", "value": "old"}, "KEY")
    assert old["resources"] == {"requests": {"memory": "1Gi"}, "limits": {"cpu": "2"}}
    assert (
        made["old"]["metadata"]["labels"].items()
        >= {"dag_id": "d", "task_id": "old", "try_number": "1"}.items()
    )
    assert json.loads(run_shipped(tmp_path, *(variable["value"] for variable in shipped["env"]))) == "dd"


async def test_googles_common_operators_load_and_render(project):
    """Nothing here may reach Google, so each task stops short of its hook."""
    project.write("select '{{ dag.dag_id }}'", "job.sql", "")
    ran = await run_file(
        project,
        """
        from airflow.contrib.operators.bigquery_operator import BigQueryOperator
        from airflow.contrib.operators.gcs_to_bq import GoogleCloudStorageToBigQueryOperator
        from airflow.exceptions import AirflowSkipException
        from airflow.providers.google.cloud.operators.bigquery import BigQueryInsertJobOperator
        from airflow.providers.google.cloud.operators import spanner  # it imports openlineage's, if that is there
        from airflow.providers.google.cloud.sensors.gcs import GCSObjectExistenceSensor
        def stop(context):
            task = context["task"]
            raise AirflowSkipException(repr([getattr(task, name) for name in task.template_fields]))
        BigQueryInsertJobOperator.execute = lambda self, context: self.configuration
        with DAG("d", schedule=None, default_args={"project_id": "p"}):
            BigQueryInsertJobOperator(task_id="job", configuration={"query": {"query": "job.sql"}})
            BigQueryOperator(task_id="old", sql=["job.sql", "select 2"], use_legacy_sql=False, labels={"a": "b"},
                destination_dataset_table="s.{{ dag.dag_id }}$20240101", write_disposition="WRITE_TRUNCATE")
            GCSObjectExistenceSensor(task_id="sensor", bucket="b", object="{{ dag.dag_id }}.csv", pre_execute=stop)
            load = GoogleCloudStorageToBigQueryOperator(
                task_id="load", bucket="b", source_objects=["{{ dag.dag_id }}.csv"],
                destination_project_dataset_table="s.t", pre_execute=stop, bigquery_conn_id="g", delegate_to=None)
        assert load.gcp_conn_id == "g"
        """,
    )
    assert ran.results["job"] == {"query": {"query": "select 'd'"}}
    assert [job["query"]["query"] for job in ran.results["old"]] == ["select 'd'", "select 2"]
    assert ran.results["old"][1] == {
        "labels": {"a": "b"},
        "query": {
            "query": "select 2",
            "useLegacySql": False,
            "priority": "INTERACTIVE",
            "destinationTable": {"projectId": "p", "datasetId": "s", "tableId": "d$20240101"},
            "writeDisposition": "WRITE_TRUNCATE",
            "createDisposition": "CREATE_IF_NEEDED",
            "allowLargeResults": False,
        },
    }
    assert all("'d.csv'" in ran.reasons[name] for name in ("sensor", "load"))
