"""A preview is the plan: of a clear, a mark, an unpause and an asset event."""

import asyncio
import itertools
import random
from datetime import timedelta

import pytest

from support.project import finish, soon, states, utc
from tideloop.engine import DAG, Asset, Engine, PlanChanged, task, task_group
from tideloop.engine.authoring.subset import with_relatives

DAY = utc(2024, 1, 1)


class Flow:
    """Builds the DAG `d` from chains such as `+up a -down`, where + is a setup, - a teardown and * a mapped task."""

    def __init__(self, broken="", hung=""):
        self.ran, self.broken, self.hung = [], set(broken.split()), set(hung.split())

    def __call__(self, *chains, **options):
        async def work(ti, item=None):
            self.ran.append(ti.task_id)
            if ti.task_id in self.hung:
                await asyncio.Event().wait()
            assert ti.task_id not in self.broken

        def make(word):
            name = word.lstrip("+-*")
            if name not in dag.task_dict:
                step = task(work, task_id=name)
                made = step.expand(item=[1, 2]) if word[0] == "*" else step()
                {"+": made.as_setup, "-": made.as_teardown}.get(word[0], int)()
            return dag.task_dict[name]

        with DAG("d", **options) as dag:
            for chain in chains:
                tasks = [make(word) for word in chain.split()]
                for before, after in itertools.pairwise(tasks):
                    before >> after
        return dag

    def take(self):
        ran, self.ran = self.ran, []
        return ran


def to_run(plan):
    return " ".join(each.task_id for each in plan if each.becomes is None)


CLUSTER = ("+up work -down after", "up down")


async def test_a_clear_takes_the_setups_and_teardowns_around_its_task(home):
    flow = Flow()
    async with Engine(home, [flow(*CLUSTER)]) as engine:
        run = await finish(engine, "d")
        assert to_run(await engine.clear("d", ["after"], preview=True)) == "after"
        assert to_run(await engine.clear("d", ["up"], preview=True)) == "down up"
        assert to_run(await engine.clear("d", ["work"], setups=False, preview=True)) == "work"
        flow.take()
        await engine.clear("d", ["work"])
        await engine.wait(run)
        assert flow.take() == ["up", "work", "down"]


async def test_a_clear_gives_a_restored_task_its_retries_afresh(home):
    flow = Flow(broken="b", hung="a")
    options = {"default_args": {"retries": 1, "retry_delay": timedelta(days=1)}}

    async def b_is(state):
        return (await states(engine, run))["b"] == state

    async with Engine(home, [flow("a", "b", **options)]) as engine:
        run = await engine.trigger("d")
        await soon(lambda: b_is("up_for_retry"))
        engine.add_dag(flow("a", **options))
        await soon(lambda: b_is("removed"))
        engine.add_dag(flow("a b", **options))
        await soon(lambda: b_is(None))
        await engine.clear("d", ["b"])
        await engine.mark_task(run, "a", "success")
        await soon(lambda: flow.ran.count("b") == 2)
        await soon(lambda: b_is("up_for_retry"))


@pytest.mark.parametrize("is_literal", [True, False])
async def test_a_clear_lists_the_instances_that_a_mapped_group_has_gained(home, is_literal):
    items, ran = [1], []

    async def work(item, ti):
        ran.append((ti.task_id, ti.map_index))

    def build():
        with DAG("d") as dag:

            @task
            async def source():
                return items

            @task_group
            def group(item):
                task(work, task_id="first")(item) >> task(work, task_id="then")(item)

            made = source()
            group.expand(item=list(items) if is_literal else made)
        return dag

    async with Engine(home, [build()]) as engine:
        run = await finish(engine, "d")
        items.append(2)
        engine.add_dag(build())
        await engine.clear("d", ["source"])
        await engine.wait(run)
        ran.clear()
        plan = await engine.clear("d", ["group.first"], preview=True)
        await engine.clear("d", ["group.first"], confirmed=plan)
        await engine.wait(run)
    listed = [(each.task_id, each.map_index) for each in plan]
    assert listed == sorted(ran) == [("group.first", 0), ("group.first", 1), ("group.then", 1)]


@pytest.mark.parametrize(("state", "work", "after"), [("failed", "failed", "skipped"), ("success",) * 3])
async def test_a_marked_run_ends_so_after_its_teardown_even_across_a_restart(home, state, work, after):
    flow = Flow(hung="work")
    async with Engine(home, [flow(*CLUSTER)]) as engine:
        run = await engine.trigger("d")
        await soon(lambda: "work" in flow.ran)
        await engine.pause("d")
        plan = await engine.preview_mark_run(run, state)
        assert {each.task_id: each.becomes for each in plan.marked} == {"work": work, "after": after}
        assert [(each.task_id, each.is_paused) for each in plan.teardowns] == [("down", True)]
        assert (await engine.mark_run(run, state, confirmed=plan)).state == "running"
    async with Engine(home, [flow(*CLUSTER)]) as engine:
        await engine.unpause("d")
        ended = await engine.wait(run)
        assert (ended.state, ended.reason, flow.ran) == (state, f"marked {state}", ["up", "work", "down"])


async def test_a_marked_run_that_set_nothing_up_ends_at_once(home):
    flow = Flow(hung="up")
    async with Engine(home, [flow(*CLUSTER)]) as engine:
        run = await engine.trigger("d")
        await soon(lambda: flow.ran)
        assert (await engine.mark_run(run, "failed")).state == "failed"
        assert (await states(engine, run))["down"] == "skipped"


async def test_of_the_tasks_that_a_file_has_gained_a_clear_runs_those_it_reaches_or_needs(home):
    flow = Flow()
    async with Engine(home, [flow("a b")]) as engine:
        run = await finish(engine, "d")
        stale = await engine.clear("d", ["b"], downstream=True, preview=True)
        engine.add_dag(flow("a b below", "above b", "aside"))
        flow.take()
        with pytest.raises(PlanChanged, match="Nothing was changed"):
            await engine.clear("d", ["b"], downstream=True, confirmed=stale)
        plan = await engine.clear("d", ["b"], downstream=True, preview=True)
        assert to_run(plan) == "above b below"
        await engine.clear("d", ["b"], downstream=True, confirmed=plan)
        ended = await engine.wait(run)
        assert (ended.state, ended.excluded, flow.take()) == ("success", ("aside",), ["above", "b", "below"])
        await engine.clear("d", ["aside"])
        assert ((await engine.wait(run)).excluded, flow.take()) == ((), ["aside"])


async def test_a_run_that_moves_on_meanwhile_leaves_the_plan_as_it_is(home):
    flow = Flow()
    async with Engine(home, [flow("a b")], unpause=False) as engine, Engine(home, []) as follower:
        run = await engine.trigger("d")
        plan = await follower.clear("d", preview=True)
        assert [(each.task_id, each.is_paused) for each in plan] == [("a", True), ("b", True)]
        await engine.unpause("d")
        await engine.wait(run)
        assert to_run(await follower.clear("d", confirmed=plan)) == "a b"


async def test_a_hung_task_is_marked_while_its_file_is_broken(project):
    project.write("""
        with DAG("d", schedule=None):
            task(lambda: (note("hung"), wait_for("never")), task_id="work")()
    """)
    async with project.engine() as engine:
        run = await engine.trigger("d")
        await soon(project.trace)
        project.write("def (")
        assert await engine.import_errors()
        await engine.mark_task(run, "work", "failed")
        assert (await engine.wait(run)).state == "failed"


async def test_an_unpause_starts_no_more_than_it_told_but_for_what_has_come_due(home, clock):
    def daily(days):
        return Flow()("a", schedule="@daily", start_date=utc(2024, 6, 1) - timedelta(days), catchup=True)

    async with Engine(home, [daily(2)], clock=clock, unpause=False) as engine:
        stale = await engine.preview_unpause("d")
        assert (stale.starts, stale.first, stale.last) == (2, utc(2024, 5, 30), utc(2024, 5, 31))
        engine.add_dag(daily(3))
        with pytest.raises(PlanChanged):
            await engine.unpause("d", confirmed=stale)
        await engine.trigger("d")
        await engine.backfill("d", DAY, DAY + timedelta(4), while_paused=False)
        plan = await engine.preview_unpause("d")
        assert (plan.scheduled, plan.queued, plan.backfilled) == (3, 1, 5)
        await clock.advance(timedelta(1))
        assert await engine.unpause("d", confirmed=plan) == 10
        await engine.wait_until_idle()
        assert len(await engine.runs("d")) == 10


async def test_an_asset_event_starts_the_dags_that_its_preview_names(home):
    orders = Asset("orders")
    schedules = {"eager": [orders], "both": [orders, Asset("stock")], "resting": [orders]}
    async with Engine(home, [DAG(name, schedule=each) for name, each in schedules.items()]) as engine:
        stale = await engine.preview_asset_event("orders")
        await engine.pause("resting")
        with pytest.raises(PlanChanged):
            await engine.add_asset_event("orders", confirmed=stale)
        plan = await engine.preview_asset_event("orders")
        assert plan.dags == {"both": "waits", "eager": "starts", "resting": "misses"}
        await engine.add_asset_event("orders", confirmed=plan)
        assert await engine.unpause("resting") == 0
        await engine.wait_until_idle()
        assert [len(await engine.runs(name)) for name in schedules] == [1, 0, 0]
        assert (await engine.preview_asset_event("stock")).dags == {"both": "starts"}


def random_chains(rng, kinds):
    """Some of the tasks, with edges that all point the same way, so that any two such DAGs are edits of each other."""
    words = [f"{kind}t{index}" for index, kind in enumerate(kinds) if rng.random() < 0.75] or ["only"]
    pairs = [(before, after) for index, before in enumerate(words) for after in words[index + 1 :]]
    return [*words, *(" ".join(pair) for pair in pairs if rng.random() < 0.35)]


async def test_on_random_dags_and_edits_what_runs_is_what_was_previewed(home):
    async with Engine(home, []) as engine:
        for seed in range(60):
            rng, flow = random.Random(seed), Flow()
            kinds = [rng.choice(["", "", "", "*", "+", "-"]) for _ in range(7)]
            engine.add_dag(dag := flow(*random_chains(rng, kinds)))
            flow.broken = {name for name in dag.task_ids if rng.random() < 0.2}
            run = await finish(engine, "d")
            for _ in range(3):
                await repair_at_random(engine, run, flow, rng, kinds, seed)


async def repair_at_random(engine, run, flow, rng, kinds, seed):
    """Edit, preview, perhaps edit again, and confirm. Nothing fails any more, so all that may run does."""
    engine.add_dag(dag := flow(*random_chains(rng, kinds)))
    name = rng.choice(dag.task_ids)
    reach = {"upstream": rng.random() < 0.3, "downstream": rng.random() < 0.5}
    mode = rng.choice(["clear", "clear", "only_failed", "success", "skipped"])

    def repair(**how):
        if mode in ("success", "skipped"):
            return engine.mark_task(run, name, mode, **reach, **how)
        return engine.clear("d", [name], run_id=run.run_id, only_failed=mode != "clear", **reach, **how)

    plan = await repair(preview=True)
    if mode == "clear":
        as_in_airflow = with_relatives([dag.get_task(name)], depth=None, **reach)
        had = {each.task_id for each in plan if each.state not in (None, "removed")}
        assert had <= {each.task_id for each in as_in_airflow} <= {each.task_id for each in plan}, seed
    if rng.random() < 0.3:
        engine.add_dag(
            flow(f"{kinds[int(name[1])]}{name}" if name != "only" else name, *random_chains(rng, kinds))
        )
    before = {(each.task_id, each.map_index): each for each in await engine.task_instances(run)}
    flow.take(), flow.broken.clear()
    try:
        await repair(confirmed=plan)
    except PlanChanged:
        plan = []
    assert (await engine.wait(run)).reason != "all_tasks_deadlocked", seed
    assert set(flow.ran) <= set(to_run(plan).split()), seed
    listed = {(each.task_id, each.map_index): each.becomes for each in plan}
    for each in await engine.task_instances(run):
        key = each.task_id, each.map_index
        if key not in listed and (each.task_id, -1) not in listed:
            assert each.state is None or (each.state, each.try_number) == (
                before[key].state,
                before[key].try_number,
            ), seed
        elif becomes := listed.get(key, listed.get((each.task_id, -1))):
            assert each.state == becomes, seed
        else:
            assert each.task_id in flow.ran or each.state in ("skipped", "upstream_failed"), seed
