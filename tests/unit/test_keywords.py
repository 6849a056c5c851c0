"""The keys that a function may ask of the context."""

from tideloop.engine.authoring.keywords import CONTEXT_KEYS
from tideloop.engine.execution import context


def test_the_listed_keys_are_those_that_a_context_has():
    added_later = {"resources", "templates_dict", "exception", "reason"}
    assert {*context._AIRFLOW_2, *context._DATED, *added_later} == CONTEXT_KEYS
