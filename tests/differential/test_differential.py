"""Replay the recorded sample of random DAGs and schedules."""

import copy

import pytest

from differential import in_tideloop, recordings, schedules_in_tideloop
from differential.comparison import Comparison
from differential.marks import Mark

PARTS = 4
SAMPLES = {airflow: recordings.read(recordings.SAMPLE, airflow) for airflow in (2, 3)}


@pytest.mark.parametrize("airflow", SAMPLES)
def test_the_sample_is_of_the_dags_that_the_generator_writes(airflow):
    recorded = recordings.lines_of(recordings.dags_file(recordings.SAMPLE, airflow))
    assert len(SAMPLES[airflow]) == len(recorded) > 100, "Run `python -m tests.differential --keep`."


@pytest.mark.timeout(600)
@pytest.mark.parametrize("part", range(PARTS))
@pytest.mark.parametrize("airflow", SAMPLES)
async def test_random_dags_give_airflows_answers(tmp_path, airflow, part):
    answers = SAMPLES[airflow]
    outcomes = await in_tideloop.play(tmp_path, airflow, list(answers)[part::PARTS])
    faults = {seed: Comparison(airflow, seed, answers[seed], ours).faults for seed, ours in outcomes.items()}
    assert {seed: found for seed, found in faults.items() if found} == {}


@pytest.mark.parametrize("airflow", SAMPLES)
def test_random_schedules_give_airflows_answers(airflow):
    marks = set()
    for seed, theirs in enumerate(recordings.lines_of(recordings.schedules_file(airflow))):
        found, faults = schedules_in_tideloop.compare(airflow, seed, theirs)
        assert not faults
        marks |= found
    assert marks == {Mark.WRONG_WAY, Mark.DRIFT, Mark.SEVERAL_IN_GAP}


def succeed_instead(outcome):
    for row in outcome["tasks"].values():
        if row[0] == "upstream_failed":
            row[0] = "success"


def change_results(outcome):
    outcome["xcoms"].update({name: "other" for name in outcome["xcoms"] if name.endswith("return_value")})


def change_arguments(outcome):
    for _, _, facts in outcome["notes"]:
        facts.update(dict.fromkeys(facts.keys() & {"a", "b", "params"}, "other"))


PLANTS = {
    "an edge": lambda outcome: next(filter(None, outcome["edges"].values()), []).clear(),
    "a task's state": succeed_instead,
    "the run's state": lambda outcome: outcome.update(state="running"),
    "a result": change_results,
    "what a task saw": change_arguments,
    "the order": lambda outcome: outcome["notes"].sort(key=lambda note: (note[0] == "dag", note[0])),
}


@pytest.mark.parametrize("plant", PLANTS)
@pytest.mark.parametrize("airflow", SAMPLES)
def test_the_marks_do_not_hide_a_planted_difference(airflow, plant):
    caught = []
    for seed, theirs in SAMPLES[airflow].items():
        if "state" in theirs:
            ours = copy.deepcopy(theirs)
            PLANTS[plant](ours)
            if ours != theirs:
                caught.append(bool(Comparison(airflow, seed, theirs, ours).faults))
    assert sum(caught) > 0.75 * len(caught)
