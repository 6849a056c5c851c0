"""Scheduled backups, to a folder and to moto's S3, and their restore onto an empty machine."""

import asyncio
import os
import subprocess
from contextlib import closing
from datetime import timedelta

import pytest

from support.project import TIDELOOP, finish
from tideloop.engine import DAG, Engine

DAY = timedelta(days=1)


@pytest.fixture
def bucket(moto):
    import boto3

    with closing(boto3.client("s3")) as client:
        yield client


async def restore(place, home):
    command = [TIDELOOP, "db", "restore", str(place)]
    await asyncio.to_thread(
        subprocess.run, command, env=os.environ | {"TIDELOOP_HOME": str(home)}, check=True
    )


def events(caplog, name):
    return [each.message for each in caplog.records if getattr(each, "event", "") == name]


async def test_the_latest_are_kept_and_an_empty_home_does_not_push_them_out(tmp_path, home, clock, caplog):
    series = tmp_path / "series"
    (series / "notes").mkdir(parents=True)
    options = {"dags": [DAG("orders")], "clock": clock, "backup_to": str(series), "backup_keep": 2}
    for day in ("monday", "tuesday"):
        async with Engine(home, **options) as engine:
            await engine.set_variable("day", day)
            await clock.advance(DAY)
    kept = sorted(each.name[:15] for each in series.iterdir())
    assert kept == ["000002-20240602", "000003-20240603", "notes"]

    async with Engine(tmp_path / "empty", **options):
        await clock.advance(timedelta(seconds=1))
    assert "has the backups of another home" in events(caplog, "backup_failed")[0]

    await restore(series, tmp_path / "new")
    async with Engine(tmp_path / "new", **options) as engine:
        assert await engine.variable("day") == "tuesday"
        await clock.advance(timedelta(seconds=1))
    assert max(each.name for each in series.glob("0*")).startswith("000004")


async def test_a_bucket_that_refuses_is_tried_again_and_then_restored_from(
    tmp_path, home, clock, bucket, caplog
):
    place = "s3://vault/tideloop"
    async with Engine(home, dags=[DAG("orders")], clock=clock, backup_to=place, backup_keep=1) as engine:
        await clock.advance(timedelta(seconds=1))
        [failure] = (await engine.report()).troubles
        assert failure.kind == "backup_failed"
        assert "bucket does not exist" in events(caplog, "backup_failed")[0]
        bucket.create_bucket(Bucket="vault")
        await finish(engine, "orders", run_id="kept")
        await engine.set_variable("password", "hunter22")
        await clock.advance(DAY + timedelta(hours=1))
    assert {each["Key"][:15] for each in bucket.list_objects_v2(Bucket="vault")["Contents"]} == {
        "tideloop/000002"
    }

    await restore(place, tmp_path / "new")
    async with Engine(tmp_path / "new", dags=[]) as engine:
        assert await engine.variable("password") == "hunter22"
        assert [run.run_id for run in await engine.runs()] == ["kept"]
