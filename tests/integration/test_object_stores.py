"""XCom backends and remote logs, with the real providers and moto's S3."""

import logging
import os
import subprocess
import sys

import pytest

from support.project import finish, soon, states
from support.providers import needs_provider
from support.store import sql
from support.web import Site
from tideloop.engine.model.errors import AirflowConfigException

pytestmark = needs_provider("amazon")


@pytest.fixture
def s3(moto):
    import boto3

    client = boto3.client("s3", endpoint_url=moto)
    yield client
    client.close()


def keys(s3, bucket):
    return [each["Key"] for each in s3.list_objects_v2(Bucket=bucket).get("Contents", ())]


def objects(s3, bucket):
    """Not for a bucket that is being purged, where an object may go between the listing and the reading."""
    return {key: s3.get_object(Bucket=bucket, Key=key)["Body"].read() for key in keys(s3, bucket)}


def configure(project, text):
    project.home.mkdir(0o700, exist_ok=True)
    (project.home / "airflow.cfg").write_text(text)


IN_FILES = """
import json, os, pathlib
from {module} import BaseXCom
FOLDER = pathlib.Path(os.environ["TRACE"]).with_name("kept")
class InFiles(BaseXCom):
    @staticmethod
    def serialize_value({parameters}):
        path = FOLDER / {name}
        path.write_text(json.dumps([os.getpid(), value]))
        return BaseXCom.serialize_value(str(path))
    @staticmethod
    def deserialize_value(result):
        return json.loads(pathlib.Path(BaseXCom.deserialize_value(result)).read_text())[1]
    @staticmethod
    def purge({purge}):
        os.remove(BaseXCom.deserialize_value(xcom))
"""
BACKENDS = {
    "airflow_2": IN_FILES.format(
        module="airflow.models.xcom", parameters="value", name="os.urandom(8).hex()", purge="xcom, session"
    ),
    "airflow_3": IN_FILES.format(
        module="airflow.sdk.bases.xcom",
        parameters="value, *, key=None, task_id=None, dag_id=None, run_id=None, map_index=None",
        name="f'{task_id}.{map_index}.{key}'",
        purge="xcom",
    ),
}
MAPPING = """
    from airflow.models import XCom
    with DAG("d", schedule=None):
        @task
        async def numbers():
            return [1, 2, 3]
        @task
        def double(n):
            return 2 * n
        @task
        def total(parts, ti=None, run_id=None):
            note(list(parts), ti.xcom_pull("numbers"), XCom.get_one(key="return_value", task_id="numbers"))
        total(double.expand(n=double.expand(n=numbers())))
"""


def use_backend(project, source):
    configure(project, "[core]\nxcom_backend = in_files.InFiles")
    (project.home / "config").mkdir()
    (project.home / "config/in_files.py").write_text(source)
    (project.root / "kept").mkdir()
    return project.root / "kept"


@pytest.mark.parametrize("version", BACKENDS)
async def test_a_users_backend_keeps_values_and_purges_them(project, version):
    kept = use_backend(project, BACKENDS[version])
    project.write(MAPPING)
    async with project.engine() as engine:
        run = await finish(engine, "d")
        assert run.state == "success", [await engine.log(run, "numbers"), await states(engine, run)]
        assert (await engine.xcom(run, "numbers")).startswith(str(kept))
        before = {path.read_text() for path in kept.iterdir()}
        assert len(before) == 7
        assert not any(text.startswith(f"[{os.getpid()},") for text in before)

        await engine.clear("d", run_id=run.run_id)
        assert (await engine.wait(run)).state == "success"
        assert project.trace() == ["[4, 8, 12] [1, 2, 3] [1, 2, 3]"] * 2
        after = {path.read_text() for path in kept.iterdir()}
        assert len(after) == 7
        assert not before & after
    project.cli("dags", "delete-run", "d", run.run_id, "--yes")
    assert any(kept.iterdir())  # That is left to the next engine.
    async with project.engine() as engine:
        assert await engine.runs("d") == []
        await soon(lambda: not any(kept.iterdir()))


EMBEDDED = """
import asyncio
from tideloop.engine import DAG, Engine, task
with DAG("d") as dag:
    @task
    async def give():
        return [1]
    @task
    async def take(value):
        seen.append(value)
    take(give())
async def main():
    async with Engine(home, dags=[dag]) as engine:
        await engine.wait(await engine.trigger("d"))
seen = []
asyncio.run(main())
print(seen)
"""


def test_an_async_task_of_a_dag_object_uses_the_backend(project):
    kept = use_backend(project, BACKENDS["airflow_3"])
    program = f"home = {str(project.home)!r}{EMBEDDED}"
    assert subprocess.check_output([sys.executable, "-c", program], text=True, timeout=60) == "[[1]]\n"
    assert [path.name for path in kept.iterdir()] == ["give.-1.return_value"]


async def test_a_backend_that_cannot_work_fails_a_task_before_its_work(project):
    use_backend(project, BACKENDS["airflow_2"] + "    def clear(): pass\n")
    project.write('with DAG("d", schedule=None): task(lambda: note("ran"), task_id="t")()')
    async with project.engine() as engine:
        [failed] = await engine.task_instances(await finish(engine, "d"))
    assert "in_files.InFiles overrides clear()" in failed.reason
    assert project.trace() == []


@needs_provider("common-io")
async def test_the_object_storage_backend(project, s3, monkeypatch):
    s3.create_bucket(Bucket="xcoms")
    monkeypatch.setenv("AIRFLOW_CONN_AWS_DEFAULT", "aws://testing:testing@")
    configure(
        project,
        """
        [core]
        xcom_backend = airflow.providers.common.io.xcom.backend.XComObjectStorageBackend
        [common.io]
        xcom_objectstorage_path = s3://aws_default@xcoms/kept
        xcom_objectstorage_threshold = 100
        xcom_objectstorage_compression = gzip
        """,
    )
    project.write(
        """
        from airflow.sdk import DAG, task
        with DAG("d"):
            @task
            def large(ti=None):
                ti.xcom_push("small", (1, 2))
                return [{"text": "x" * 5000, "at": START}]
            @task
            def read(item, ti=None):
                note(len(item["text"]), item["at"].year, ti.xcom_pull("large", key="small"))
            read.expand(item=large())
        """
    )
    async with project.engine(max_xcom_bytes=1000, load_timeout=120) as engine:
        run = await finish(engine, "d")
        assert project.trace() == ["5000 2024 (1, 2)"], await engine.log(run, "large")
        [name] = objects(s3, "xcoms")
        assert name.startswith(f"kept/d/{run.run_id}/large/")
        assert await engine.xcom(run, "large") == f"s3://aws_default@xcoms/{name}"
        await engine.delete_run(run)
        await soon(lambda: not keys(s3, "xcoms"), 60)


async def test_logs_outlast_a_refusing_bucket_and_a_restart_and_are_read_from_it(project, s3, caplog):
    configure(
        project,
        "[logging]\nremote_logging = True\nremote_base_log_folder = s3://logs/airflow\ndelete_local_logs = True",
    )
    project.write(
        """
        with DAG("d", schedule=None):
            @task(retries=1, retry_delay=timedelta(0), on_success_callback=lambda _: print("called back"))
            def say(word, ti=None):
                print(word, ti.try_number)
                assert ti.try_number == 2
            say.expand(word=["é"])
        """
    )

    def local():
        return list(project.home.glob("logs/*/*.log"))

    def complaints():
        return [
            record.getMessage() for record in caplog.records if "log_upload_failed" in record.getMessage()
        ]

    caplog.set_level(logging.INFO, "tideloop")
    async with project.engine() as engine:
        run = await finish(engine, "d", run_id="first")
        await soon(complaints, 60)
        assert (await finish(engine, "d", run_id="second")).state == "success"
        texts = [await engine.log(run, "say", number, map_index=0) for number in (1, 2)]
    [complaint] = complaints()
    assert "s3://logs/airflow" in complaint
    assert "NoSuchBucket" in complaint
    assert len(local()) == 4
    assert "é 2\n" in texts[1]
    assert "called back" in texts[1]

    s3.create_bucket(Bucket="logs")
    daemon = project.serve()
    site = Site(project)
    await soon(lambda: not local(), 60)
    stored = objects(s3, "logs")
    name = "airflow/dag_id=d/run_id=first/task_id=say/map_index=0/attempt={}.log"
    assert [stored[name.format(number)].decode() for number in (1, 2)] == texts
    assert len(stored) == 4
    assert project.cli("tasks", "logs", "d", "say", "first", "--map-index", "0").stdout == texts[1]
    assert "é 1" in str(site.api("GET", "/dags/d/dagRuns/first/taskInstances/say/logs/1?map_index=0"))
    assert "é 2" in site.call("GET", "/dags/d/runs/first/tasks/say/mapped/0").text
    later = {"logical_date": None, "run_after": "2099-01-01T00:00:00Z"}
    assert site.api("POST", "/dags/d/dagRuns", later)["run_after"] == later["run_after"]

    for key in stored:
        s3.delete_object(Bucket="logs", Key=key)
    s3.delete_bucket(Bucket="logs")
    shown = project.cli("tasks", "logs", "d", "say", "second", "--map-index", "0").stdout
    assert "cannot be read from s3://logs/airflow" in shown
    daemon.terminate()
    daemon.wait()
    assert sql(project.home / "tideloop.db", "SELECT * FROM unsent_log") == []


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ("", "remote_base_log_folder is not set"),
        ("remote_base_log_folder = cloudwatch://arn", "does not support cloudwatch://"),
        ("remote_base_log_folder = s3:///logs", "names no bucket"),
        (
            'remote_base_log_folder = s3://b\nremote_task_handler_kwargs = {"a": 1}',
            "remote_task_handler_kwargs",
        ),
    ],
)
async def test_what_remote_logs_cannot_do_is_refused_by_name(project, options, error):
    configure(project, f"[logging]\nremote_logging = True\n{options}")
    with pytest.raises(AirflowConfigException, match=error):
        async with project.engine():
            pass
