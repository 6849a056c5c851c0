"""Twenty daily DAGs of ten tasks, named after this file. The file `estate_0` has one of 200 tasks among them."""

from datetime import UTC, datetime
from pathlib import Path

from tideloop.engine import DAG, chain, task

NAME = Path(__file__).stem


@task
async def step(text="{{ ds }}"):
    print("working")
    return {"rows": 10}


for number in range(20):
    is_wide = (NAME, number) == ("estate_0", 0)
    dag_id = "wide" if is_wide else f"{NAME}_{number}"
    start = datetime(2020, 1, 1, tzinfo=UTC)
    with DAG(dag_id, schedule="@daily", start_date=start, tags=[NAME], description="One of many") as globals()[dag_id]:
        layers = [[step.override(task_id=f"step_{x}_{y}")() for y in range(20 if is_wide else 1)] for x in range(10)]
        chain(*layers)
