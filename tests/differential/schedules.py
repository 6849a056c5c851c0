"""Random schedules that start near a clock change, and the runs that a timetable makes of them."""

from datetime import UTC, datetime, timedelta
from random import Random
from typing import NamedTuple

CLOCK_CHANGES = {
    "America/New_York": ["2024-03-10T07:00", "2024-11-03T06:00"],
    "Europe/Berlin": ["2024-03-31T01:00", "2024-10-27T01:00"],
    "Europe/London": ["2024-03-31T01:00", "2024-10-27T01:00"],
    "Australia/Sydney": ["2024-04-06T16:00", "2024-10-05T16:00"],
    "America/Santiago": ["2024-04-07T03:00", "2024-09-08T04:00"],
    "America/Havana": ["2024-03-10T05:00", "2024-11-03T05:00"],
    "Asia/Kolkata": ["2024-02-29T18:30"],
}
"""In UTC. Santiago and Havana change at midnight, and Kolkata never does."""
MINUTES = ["0", "30", "30", "15,45", "*/20", "59"]
HOURS = ["0", "1", "1", "2", "2", "3", "23", "1,2", "0-3", "*/2", "*/6", "*", "*"]
DAYS = [*["* * *"] * 6, "* * 0", "* * 6,0", "*/2 * *"]
STEPS = [30, 60, 90, 24 * 60, 7 * 24 * 60]
RUNS = 4


class Case(NamedTuple):
    kind: str
    """"interval", "trigger" or "delta"."""
    cron: str
    step: timedelta
    zone: str
    start: datetime
    end: datetime | None
    now: datetime
    catchup: bool


def generate(seed):
    random = Random(f"schedule {seed}")
    zone = random.choice(list(CLOCK_CHANGES))
    change = datetime.fromisoformat(random.choice(CLOCK_CHANGES[zone])).replace(tzinfo=UTC)

    def near_change():
        quarters = random.choice([6, 6, 12, 200])
        return change + timedelta(minutes=15 * random.randint(-quarters, quarters) + random.choice([0, 0, 7]))

    catchup = random.random() < 0.6
    start = near_change()
    if not catchup and random.random() < 0.7:
        start -= timedelta(days=20)
    return Case(
        kind=random.choice(["interval", "interval", "trigger", "trigger", "delta"]),
        cron=f"{random.choice(MINUTES)} {random.choice(HOURS)} {random.choice(DAYS)}",
        step=timedelta(minutes=random.choice(STEPS)),
        zone=zone,
        start=start,
        end=max(start, near_change()) if random.random() < 0.15 else None,
        now=near_change(),
        catchup=catchup,
    )


def timetable_of(case, classes):
    """`classes` has the three kinds of timetable as attributes, Airflow's or ours."""
    if case.kind == "interval":
        return classes.CronDataIntervalTimetable(case.cron, case.zone)
    if case.kind == "trigger":
        return classes.CronTriggerTimetable(case.cron, timezone=case.zone)
    return classes.DeltaDataIntervalTimetable(case.step)


def answer(case, timetable, restriction, now):
    """The intervals of the first runs, and that of a manual run, in minutes from the start date."""

    def minutes(interval):
        return [round((moment.timestamp() - case.start.timestamp()) / 60) for moment in interval]

    runs = []
    last = None
    while len(runs) < RUNS:
        info = timetable.next_dagrun_info(last_automated_data_interval=last, restriction=restriction)
        if info is None:
            break
        last = info.data_interval
        runs.append(minutes(last))
    return {"runs": runs, "manual": minutes(timetable.infer_manual_data_interval(run_after=now))}
