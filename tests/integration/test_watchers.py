"""Assets' watchers: a file, a queue's message or a user's trigger starts a DAG."""

import asyncio
import os
from datetime import timedelta

import pytest

from support.project import soon
from support.providers import needs_provider
from tideloop.engine import DAG, Asset, AssetWatcher, Engine, task
from tideloop.engine.authoring.triggers import BaseEventTrigger, TriggerEvent
from tideloop.engine.model.errors import DefinitionError
from tideloop.sensors import DateTimeTrigger

CONSUMER = """
    from airflow.sdk import DAG, Asset, AssetWatcher, task
    from airflow.triggers.base import BaseEventTrigger, TriggerEvent
    def consumer(dag_id, *assets, **options):
        with DAG(dag_id, schedule=list(assets), **options):
            @task
            def read(triggering_asset_events=None):
                for asset in assets:
                    for event in triggering_asset_events[asset]:
                        note(dag_id, event.extra)
            read()
    def watched(name, trigger):
        return Asset(name, watchers=[AssetWatcher(name=f"{name}_watcher", trigger=trigger)])
"""


async def test_a_file_starts_dags_only_while_one_is_unpaused(project):
    flag = project.root / "flag"
    project.write(
        CONSUMER
        + f"""
    from airflow.providers.standard.triggers.file import DirectoryFileDeleteTrigger, FileDeleteTrigger
    for name in "ab":
        trigger = FileDeleteTrigger(filepath="{flag}", poke_interval=0.01)
        consumer(name, watched(name, trigger), is_paused_upon_creation=True)
    other = DirectoryFileDeleteTrigger(directory="{project.root}", filename="other", poke_interval=0.01)
    consumer("other", watched("other", other))
    """
    )

    async def other_fires():
        """Once this watcher has fired, any other that was running would have too."""
        before = len(project.trace())
        (project.root / "other").touch()
        await soon(lambda: len(project.trace()) > before)
        assert project.trace()[before:] == [
            f"other {{'from_trigger': True, 'payload': {{'filepath': '{project.root}/other'}}}}"
        ]

    flag.touch()
    async with project.engine() as engine:
        await other_fires()
        assert flag.exists()
        flag.unlink()
        for name in "ab":
            await engine.unpause(name)
        for count in (3, 5):
            flag.touch()
            await soon(lambda count=count: len(project.trace()) == count)
        assert sorted(project.trace()[1:]) == [
            f"{name} {{'from_trigger': True, 'payload': True}}" for name in "aabb"
        ]
        for name in "ab":
            await engine.pause(name)
        await other_fires()
        flag.touch()
        await other_fires()
        assert flag.exists()


async def test_a_users_trigger_runs_apart_keeps_a_cursor_and_outlives_its_process(project, caplog):
    project.write(
        CONSUMER
        + """
    class Counting(BaseEventTrigger):
        def __init__(self, token):
            self.token = token
        def serialize(self):
            return f"{__name__}.Counting", {"token": self.token}
        async def run(self):
            seen = self.asset_state_store.get("seen", 0)
            self.asset_state_store.set("seen", seen + 1)
            if seen == 0:
                os._exit(3)
            yield TriggerEvent([seen, os.getpid()])
            await asyncio.Future()
        async def cleanup(self):
            note("cleaned up")
    consumer("d", watched("counted", Counting("-".join(["kept", "secret"]))))
    """
    )
    async with project.engine() as engine:
        await soon(project.trace)
        [event] = await engine.asset_events("counted")
        assert event.extra["payload"][0] == 1
        assert event.extra["payload"][1] != os.getpid()
    assert project.trace()[1:] == ["cleaned up"]
    assert "watcher_failed watcher=counted_watcher: Its process" in caplog.text
    assert b"kept-secret" not in (project.home / "tideloop.db").read_bytes()


class Failing(BaseEventTrigger):
    starts = 0

    def serialize(self):
        return f"{__name__}.Failing", {}

    async def run(self):
        Failing.starts += 1
        raise OSError("The broker is down")
        yield


class Sharing(BaseEventTrigger):
    opened = 0

    def __init__(self, region):
        self.region = region

    def serialize(self):
        return f"{__name__}.Sharing", {"region": self.region}

    def shared_stream_key(self):
        return "regions"

    @classmethod
    async def open_shared_stream(cls, kwargs):
        Sharing.opened += 1
        while True:
            await asyncio.sleep(0.01)
            yield "eu"
            yield "us"

    async def filter_shared_stream(self, shared_stream):
        async for region in shared_stream:
            if region == self.region:
                yield TriggerEvent(region)
                await asyncio.Future()


def consumer(name, trigger):
    with DAG(name, schedule=[Asset(name, watchers=[AssetWatcher(name, trigger)])]) as dag:
        task(lambda: None, task_id="read")()
    return dag


async def test_a_failing_watcher_backs_off_and_is_reported_once(home, clock, caplog):
    async with Engine(home, dags=[consumer("d", Failing())], clock=clock) as engine:
        for starts, pause in enumerate((1, 2, 4), 1):
            await soon(lambda starts=starts: Failing.starts == starts)
            assert "the watcher d has failed (OSError: The broker is down)" in await engine.why_dag("d")
            await clock.advance(timedelta(seconds=pause - 0.5))
            assert Failing.starts == starts
            await clock.advance(timedelta(seconds=0.5))
    assert caplog.text.count("watcher_failed") == 1


async def test_triggers_with_one_key_share_a_stream(home):
    async with Engine(home, dags=[consumer(region, Sharing(region)) for region in ("eu", "us")]) as engine:
        for region in ("eu", "us"):
            [event] = await soon(lambda region=region: engine.asset_events(region))
            assert event.extra["payload"] == region
    assert Sharing.opened == 1


def test_a_trigger_that_is_not_for_events_cannot_watch(clock):
    with pytest.raises(DefinitionError, match="BaseEventTrigger"):
        AssetWatcher("w", DateTimeTrigger(target_time="2024-01-01"))


@needs_provider("common-messaging")
async def test_a_message_on_sqs_starts_a_dag(project, moto, monkeypatch):
    import boto3

    sqs = boto3.client("sqs", endpoint_url=moto)
    url = sqs.create_queue(QueueName="orders")["QueueUrl"]
    monkeypatch.setenv("AIRFLOW_CONN_AWS_DEFAULT", "aws://testing:testing@")
    project.write(
        CONSUMER
        + f"""
    from airflow.providers.common.messaging.triggers.msg_queue import MessageQueueTrigger
    consumer("d", watched("orders", MessageQueueTrigger(scheme="sqs", sqs_queue="{url}", waiter_delay=0)))
    """
    )
    async with project.engine(load_timeout=120) as engine:
        await engine.wait_until_idle()
        assert await engine.import_errors() == {}
        for count, body in enumerate(("first", "second"), 1):
            sqs.send_message(QueueUrl=url, MessageBody=body)
            await soon(lambda count=count: len(project.trace()) == count, 60)
            assert f"'Body': '{body}'" in project.trace()[-1]
    sqs.close()
