"""The topics and waits through which the engine's parts hear of one another."""

import pytest

from tideloop.engine.model.errors import EngineStopped
from tideloop.engine.model.records import RunRow
from tideloop.engine.model.states import RunType
from tideloop.engine.runtime.events import Events, Topic


def run_row(key):
    return RunRow(key, "orders", f"run_{key}", RunType.MANUAL, None, None, None, 0, 0)


def test_a_listener_that_leaves_during_an_event_makes_no_other_miss_it():
    topic = Topic()
    heard = []
    subscription = topic.subscribed(lambda _: subscription.__exit__(None, None, None) or heard.append("left"))
    subscription.__enter__()
    topic.subscribe(heard.append)

    topic.publish("first")
    topic.publish("second")

    assert heard == ["left", "first", "second"]


async def test_a_wait_for_a_run_ends_with_that_run_or_with_the_engine():
    events = Events()
    given_up = events.end_of_run(1)
    ending = events.end_of_run(1)
    unfinished = events.end_of_run(2)
    given_up.cancel()

    events.run_ended.publish(run_row(1))
    assert ending.result().run_id == "run_1"
    assert not unfinished.done()

    events.stopped.publish(None)
    with pytest.raises(EngineStopped, match="before the run had ended"):
        unfinished.result()


def test_logs_reach_only_the_listener_of_their_run_and_only_while_it_follows():
    events = Events()
    heard = []
    with events.following_logs(1, lambda task, text: heard.append((task, text))):
        events.log_listener(1, "load")("42 rows\n")
        assert events.log_listener(2, "load") is None

    assert events.log_listener(1, "load") is None
    assert heard == [("load", "42 rows\n")]
