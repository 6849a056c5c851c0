"""Shapes of DAG that stress one thing each. BENCH_SHAPE picks one, and BENCH_N is its number of stamps."""

import os
import time
from datetime import UTC, datetime, timedelta
from functools import wraps
from tideloop.engine import DAG, chain, cross_downstream, task
from tideloop.operators import PythonOperator

N, SHAPE = int(os.environ.get("BENCH_N", "100")), os.environ.get("BENCH_SHAPE", "mapped")
START = datetime(2000, 1, 1, tzinfo=UTC)

if SHAPE == "pandas_file":
    import pandas  # noqa: F401


def stamp(*_):
    with open(os.environ.get("BENCH_STAMPS", os.devnull), "a") as f:
        f.write(f"{time.time():.6f}\n")


async def step(x=None):
    stamp()
    return x


def as_task(body, executor):
    """A coroutine on the loop, or a plain function in a process."""

    @wraps(body)
    async def coroutine(*args, **kwargs):
        return body(*args, **kwargs)

    return body if executor else coroutine


def once(dag_id=SHAPE):
    return DAG(dag_id, schedule="@once", start_date=START)


def hourly(runs, **options):
    end = START + timedelta(hours=runs - 1)
    return DAG(SHAPE, schedule="@hourly", start_date=START, end_date=end, catchup=True, **options)


@task
async def items(count):
    return list(range(count))


def mapped():
    @task
    async def total(values):
        assert sum(values) == sum(range(N - 1))
        stamp()

    with once():
        total(task(step).expand(x=items(N - 1)))


def deep():
    with once():
        chain(*[task(step, task_id=f"t{i}")() for i in range(N)])


def dense():
    """Layers of 50 tasks, each joined to all of the next."""
    with once():
        tasks = [task(step, task_id=f"t{i}")() for i in range(N)]
        for first in range(50, N, 50):
            cross_downstream(tasks[first - 50 : first], tasks[first : first + 50])


def templates(executor=None):
    text = "{% for i in range(100) %}select {{ i }}, '{{ ds }}', '{{ macros.ds_add(ds, i) }}';{% endfor %}"
    with hourly(N):
        PythonOperator(task_id="t", python_callable=as_task(stamp, executor), op_args=[text])


def templates_process():
    templates("process")


def xcom(executor=None):
    """A megabyte passes between two tasks."""

    def make():
        return [{"id": i, "name": "x" * 80} for i in range(10_000)]

    def use(rows):
        stamp(len(rows))

    with hourly(N):
        task(as_task(use, executor))(task(as_task(make, executor))())


def xcom_process():
    xcom("process")


def logs(executor=None):
    """Each task writes a thousand lines."""

    def chat(ti):
        for i in range(500):
            print("row", i, "of the nightly load went through")
            ti.log.info("row %d was checked", i)
        stamp()

    with hourly(N):
        task(as_task(chat, executor))()


def logs_process():
    logs("process")


def retries():
    @task(retries=9, retry_delay=0)
    async def flaky(ti):
        stamp()
        assert ti.try_number == 10

    with hourly(N // 10):
        flaky()


def past():
    with hourly(N):
        task(step, depends_on_past=True)()


def dags():
    """All are due at once."""
    for i in range(N):
        with once(f"dag_{i}"):
            task(step)()


def pandas_file():
    with hourly(N):
        task(stamp)()


def pandas_task():
    @task
    def frame():
        import pandas

        stamp(pandas.DataFrame({"a": [1]}))

    with hourly(N):
        frame()


globals()[SHAPE]()
