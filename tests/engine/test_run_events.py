"""Following one run: its replay, its progress, and a takeover."""

import asyncio

import pytest

from support.project import finish
from tideloop.engine import DAG, Engine, TideloopError, mask_secret, progress, task

STORY = [
    (None, "running", None),
    ("work", "running", None),
    ("work", "up_for_retry", None),
    ("work", "running", None),
    ("work", "running", {"note": "***"}),
    ("work", "success", None),
    ("after", "running", None),
    ("after", "success", None),
    (None, "success", None),
]


def job(gate=None):
    async def work(ti):
        if ti.try_number == 1:
            await ((gate and gate.wait()) or asyncio.sleep(0))
            raise ValueError
        mask_secret("hunter2hunter2")
        progress({"note": "hunter2hunter2"})

    with DAG("d") as dag:
        task(work, retries=1, retry_delay=0)() >> task(lambda: None, task_id="after")()
    return dag


def told(events):
    return [(event.task_id, event.state, event.progress) for event in events if event.state != "queued"]


async def story(engine, run, after_turns=0):
    for _ in range(after_turns):
        await asyncio.sleep(0)
    async with engine.events(run) as events:
        return told([event async for event in events])


async def test_a_subscriber_gets_the_whole_story_whenever_it_joins(home):
    async with Engine(home, [job()]) as leader, Engine(home, []) as follower:
        run = await leader.trigger("d")
        stories = [story(engine, run, turns) for turns in range(0, 300, 3) for engine in (leader, follower)]
        assert await asyncio.gather(*stories) == [STORY] * 200
        assert await story(follower, ("d", run.run_id)) == STORY
        with pytest.raises(TideloopError, match="has no run 'nope'"):
            await story(follower, ("d", "nope"))


async def test_a_follower_s_subscriber_misses_nothing_in_a_takeover(home):
    leader = Engine(home, [job(asyncio.Event())])
    async with leader, Engine(home, [job()]) as first, Engine(home, [job()]) as second:
        run = await leader.trigger("d")
        await leader.wait_for_task(run, "work", "running")
        async with first.events(run) as here, second.events(run=run) as there:
            leader.stop(now=True)
            await first.wait(run)
            for events in (here, there):
                assert told([event async for event in events]) == STORY


async def test_each_report_of_progress_comes_from_a_process_too(project):
    project.write(
        """
        from tideloop.engine import DAG, progress, task

        with DAG("d"):
            task(lambda: [progress(n) for n in range(3)], task_id="count")()
        """
    )
    async with project.engine() as engine, engine.events("d") as events:
        await finish(engine, "d")
        assert [(await anext(events)).progress for _ in range(6)] == [None, None, 0, 1, 2, None]
