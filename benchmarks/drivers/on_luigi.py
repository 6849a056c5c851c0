"""The workloads on Luigi: on_luigi.py SHAPE N WORKERS. One worker runs tasks in-process; more fork for each."""

import json
import os
import sys
import time
from pathlib import Path

import luigi

SHAPE, N, WORKERS = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])


def stamp(label):
    with open(os.environ["BENCH_STAMPS"], "a") as f:
        f.write(f"{time.time():.6f} {label}\n")


class Step(luigi.Task):
    number = luigi.IntParameter(default=0)

    def output(self):
        return luigi.LocalTarget(f"out/{self.task_id}")

    def inputs(self):
        return [json.loads(Path(target.path).read_text()) for target in luigi.task.flatten(self.input())]

    def compute(self):
        return None

    def run(self):
        value = self.compute()
        stamp(self.task_family)
        Path(self.output().path).write_text(json.dumps(value))


class Extract(Step):
    def compute(self):
        return {"rows": 10, "source": "bench"}


class Transform(Step):
    factor = luigi.IntParameter()

    def requires(self):
        return Extract(self.number)

    def compute(self):
        [data] = self.inputs()
        return {"rows": data["rows"] * self.factor, "source": data["source"]}


class Load(Step):
    def requires(self):
        return [Transform(self.number, factor) for factor in (1, 2, 3)]

    def compute(self):
        total = sum(part["rows"] for part in self.inputs())
        assert total == 60
        return {"rows": total}


class Link(Step):
    def requires(self):
        return [Link(self.number - 1)] if self.number else []


class Split(Step):
    pass


class Work(Step):
    def requires(self):
        return Split()


class Join(Step):
    def requires(self):
        return [Work(number) for number in range(N)]


os.mkdir("out")
sys.setrecursionlimit(100_000)
# Luigi's scheduler slows down with the number of tasks that it holds, so a catchup goes 16 runs at a time.
BUILDS = {
    "catchup": lambda: [[Load(n) for n in range(first, min(N, first + 16))] for first in range(0, N, 16)],
    "chain": lambda: [[Link(N - 1)]],
    "fanout": lambda: [[Join()]],
}
for goals in BUILDS[SHAPE]():
    if not luigi.build(goals, local_scheduler=True, workers=WORKERS, log_level="ERROR"):
        sys.exit("A build failed.")
    assert all(goal.complete() for goal in goals)
