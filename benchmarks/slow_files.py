"""Benchmarks of files that are dear to load: many tasks, slow top-level code, and many mixes of providers."""

import random
import time

from measure import TIDELOOP, sandbox, serve, total_memory_mb

HEAD = """\
import os, time
from datetime import datetime
{imports}
from airflow.sdk import DAG, task

def stamp(*_, **__):
    with open(os.environ["BENCH_STAMPS"], "a") as stamps:
        print(time.time(), file=stamps)

with DAG("{name}", schedule="@once", start_date={start}, max_active_tasks=32):
"""
TASKS = "    for n in range({count}): task(stamp, task_id=f't{{n}}')()\n"
SENSORS = """\
    class Waiting(S3KeySensor):
        def poke(self, context):
            if not hasattr(self, "has_poked"):
                self.has_poked = stamp()
            return False
    for n in range({count}): Waiting(task_id=f"s{{n}}", bucket_key="s3://bucket/key", poke_interval=600)
"""
IMPORTS = (
    "import pandas",
    "import requests",
    "from airflow.providers.amazon.aws.hooks.s3 import S3Hook",
    "from airflow.providers.cncf.kubernetes.operators.pod import KubernetesPodOperator",
    "from airflow.providers.google.cloud.operators.bigquery import BigQueryInsertJobOperator",
    "from airflow.providers.google.cloud.sensors.gcs import GCSObjectExistenceSensor",
)
S3_SENSOR = "from airflow.providers.amazon.aws.sensors.s3 import S3KeySensor"


def slow_files(options):
    def scaled(count):
        return max(2, round(count * options.scale))

    print("\nfiles that are dear to load: from the start to the last task")
    count = scaled(5000)
    _time(f"a file of {count:,} tasks", [_file("a", TASKS, count)], count)
    count = scaled(500)
    _time(f"{count} tasks, and start_date=now()", [_file("a", TASKS, count, start="datetime.now()")], count)
    _time(f"{count} sync sensors of a provider, all waiting", [_file("a", SENSORS, count, S3_SENSOR)], count)
    _time("50 tasks in a file that takes 5 s", [_file("a", TASKS, 50, "time.sleep(5)")], 50)
    count = scaled(400)
    choose = random.Random(0)
    mixes = ["\n".join(line for line in IMPORTS if choose.random() < 0.4) for _ in range(count)]
    files = [_file(f"d{n}", TASKS, 1 if n % 10 == 0 else 0, mix) for n, mix in enumerate(mixes)]
    _time(f"{count} files with mixed providers, a tenth due", files, len(files[::10]))


def _file(name, body, count, imports="", start="datetime(2024, 1, 1)"):
    return HEAD.format(name=name, imports=imports, start=start) + body.format(count=count)


def _time(name, files, stamps):
    with sandbox(stamps) as box:
        for number, text in enumerate(files):
            (box.dags / f"file_{number}.py").write_text(text)
        began = time.time()
        with box.start(*serve(box)) as daemon:
            box.wait_for(lambda: len(box.times()) >= stamps, every=0.2)
            first, last = min(box.times()), max(box.times())
            memory = total_memory_mb(daemon)
            box.output(TIDELOOP, "stop", "--now")
        print(
            f"  {name:52} {last - began:5.1f} s, the first after {first - began:.1f} s, {memory:,.0f} MB",
            flush=True,
        )
