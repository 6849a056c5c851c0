"""DAGs that are scheduled on assets, and what their tasks see of the events."""

from datetime import timedelta

import pytest

from support.project import finish, utc
from tideloop.engine import DAG, Asset, AssetAlias, AssetOrTimeSchedule, Engine, Metadata, asset, task
from tideloop.engine.timetables.trigger import CronTriggerTimetable

A, B, C = (Asset(name, f"s3://lake/{name}") for name in "abc")


def producer(dag_id, outlet, body=lambda: None):
    with DAG(dag_id) as dag:
        task(body, task_id="write", outlets=[outlet])()
    return dag


def consumer(schedule, seen, **options):
    with DAG("consumer", schedule=schedule, **options) as dag:

        @task
        async def read(triggering_asset_events):
            seen.append(
                {
                    key.name: [event.extra for event in events]
                    for key, events in triggering_asset_events.items()
                }
            )

        read()
    return dag


async def update(engine, *names):
    for name in names:
        await engine.add_asset_event(name)
    await engine.wait_until_idle()


async def test_a_condition_starts_one_run_with_all_that_was_heard(home):
    seen = []
    async with Engine(home, [consumer((A & B) | C, seen)]) as engine:
        await update(engine, "a", "a")
        assert seen == []
        assert "has had those of s3://lake/a" in await engine.why_dag("consumer")
        await update(engine, "b")
        await update(engine, "b")
        await update(engine, "S3://lake/c/")
    assert seen == [{"a": [{}, {}], "b": [{}]}, {"b": [{}], "c": [{}]}]


async def test_what_was_heard_survives_a_restart_and_the_dags_absence(home):
    seen = []
    async with Engine(home, [consumer([A, B], seen)]) as engine:
        await update(engine, "a")
    async with Engine(home, [producer("p", B)]) as engine:
        await finish(engine, "p")
    for _ in range(2):
        async with Engine(home, [consumer([A, B], seen)]) as engine:
            await engine.wait_until_idle()
    assert seen == [{"a": [{}], "b": [{}]}]


async def test_a_failure_updates_nothing_and_a_paused_dag_hears_nothing(home):
    seen = []
    async with Engine(home, [consumer([A], seen), producer("p", A, lambda: 1 / 0)]) as engine:
        await finish(engine, "p")
        assert await engine.asset_events() == []
        await engine.pause("consumer")
        await update(engine, "a")
        await engine.unpause("consumer")
        await engine.wait_until_idle()
    assert seen == []


async def test_a_task_adds_to_its_event_and_reaches_assets_through_an_alias(home):
    def describe():
        yield Metadata(A, {"rows": 3})

    def choose(outlet_events):
        outlet_events[AssetAlias("any")].add(B, {"via": "alias"})

    seen = []
    with DAG("reader") as reader:
        task(lambda inlet_events: inlet_events[A][-1].extra, task_id="last", inlets=[A])()
    dags = [
        consumer(A & AssetAlias("any"), seen),
        producer("p", A, describe),
        producer("q", AssetAlias("any"), choose),
    ]
    async with Engine(home, [*dags, reader]) as engine:
        await finish(engine, "p")
        await finish(engine, "q")
        assert await engine.xcom(await finish(engine, "reader"), "last") == {"rows": 3}
        await engine.wait_until_idle()
        first, second = await engine.assets()
    assert seen == [{"a": [{"rows": 3}], "b": [{"via": "alias"}]}]
    assert (first.producers, first.consumers, second.last_event.dag_id) == (
        [("p", "write")],
        ["consumer"],
        "q",
    )


async def test_a_dag_can_run_by_time_and_by_asset(home, clock):
    seen, schedule = (
        [],
        AssetOrTimeSchedule(timetable=CronTriggerTimetable("0 0 * * *", timezone="UTC"), assets=A),
    )
    async with Engine(home, [consumer(schedule, seen, start_date=utc(2024, 6, 2))], clock=clock) as engine:
        await update(engine, "a")
        await clock.advance(timedelta(days=1))
        assert sorted(run.run_type for run in await engine.runs("consumer")) == [
            "asset_triggered",
            "scheduled",
        ]


async def test_state_outlives_a_try_and_that_of_an_asset_a_run(home):
    with DAG("d") as dag:

        @task(retries=1, retry_delay=0, outlets=[A])
        def count(task_state_store, asset_state_store):
            task_state_store.set("tries", tries := task_state_store.get("tries", 0) + 1)
            assert tries == 2
            asset_state_store[A].set("runs", runs := asset_state_store[A].get("runs", 0) + 1)
            return runs

        count()
    async with Engine(home, [dag]) as engine:
        assert [await engine.xcom(await finish(engine, "d"), "count") for _ in range(2)] == [1, 2]


def test_the_decorator_and_the_commands(project):
    project.write("""
        from airflow.sdk import asset

        @asset(uri="s3://lake/raw", schedule="@once")
        def raw():
            pass

        @asset(schedule=raw)
        def clean(raw):
            note(raw.uri)
    """)
    project.catch_up()
    project.cli("assets", "add-event", "raw", "--extra", '{"by": "hand"}')
    project.catch_up()
    assert project.trace() == ["s3://lake/raw"] * 2
    assert [row["extra"] for row in project.rows("assets", "events", "raw")] == [{"by": "hand"}, {}]
    assert [(row["name"], row["consumers"]) for row in project.rows("assets", "list")] == [
        ("clean", []),
        ("raw", ["clean"]),
    ]
    assert "Did you mean 'raw'" in project.cli("assets", "details", "--name", "rav", ok=False).stderr


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: Asset(" "), "text of 1 to 3,000 characters"),
        (lambda: Asset("a", watchers=[object()]), "a list of AssetWatcher"),
        (lambda: DAG("d", schedule=[A, "b"]), "nothing else"),
        (lambda: asset(print, shedule=None), "Did you mean 'schedule'"),
    ],
)
def test_a_mistake_is_refused_by_name(declare, message):
    with pytest.raises(ValueError, match=message):
        declare()
