"""Write down what the timetables of this interpreter's Airflow make of the first so many random schedules."""

import json
import sys
from types import SimpleNamespace
from unittest import mock

import pendulum
from airflow.timetables import interval, trigger
from airflow.timetables.base import TimeRestriction

from . import schedules

CLASSES = SimpleNamespace(**vars(interval) | vars(trigger))


def watch(timetable, name, direction, slips):
    """Note each step of a cron timetable that shows one of Airflow's faults around a clock change."""
    step = getattr(timetable, name)
    minutes, hours, *days = timetable._expression.split()

    def watched(current):
        tick = step(current)
        start, end = (moment.in_timezone(timetable._timezone) for moment in (current, tick))
        if (end.timestamp() - start.timestamp()) * direction <= 0:
            slips.add("WRONG_WAY")
        if hours == "*" and days != ["*", "*", "*"] and start.offset != end.offset:
            slips.add("DRIFT")
        if not minutes.isdigit() and follows_gap(end):
            slips.add("SEVERAL_IN_GAP")
        return tick

    setattr(timetable, name, watched)


def follows_gap(moment):
    return moment.offset > moment.subtract(hours=1).offset


def ask(case):
    now = pendulum.instance(case.now)
    end = case.end and pendulum.instance(case.end)
    restriction = TimeRestriction(pendulum.instance(case.start), end, case.catchup)
    timetable = schedules.timetable_of(case, CLASSES)
    slips = set()
    if case.kind != "delta":
        watch(timetable, "_get_next", 1, slips)
        watch(timetable, "_get_prev", -1, slips)
    with (
        mock.patch.object(interval, "utcnow", lambda: now),
        mock.patch.object(trigger, "utcnow", lambda: now),
    ):
        try:
            answer = schedules.answer(case, timetable, restriction, now)
        except (AssertionError, ValueError) as error:
            answer = {"crash": type(error).__name__}
    return answer | {"slips": sorted(slips)} if slips else answer


def main(output, count):
    with open(output, "w") as file:
        for seed in range(int(count)):
            print(json.dumps(ask(schedules.generate(seed))), file=file)


if __name__ == "__main__":
    main(*sys.argv[1:])
