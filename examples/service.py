"""A web service with a scheduler inside. It needs FastAPI and uvicorn:

    TIDELOOP_HOME=./home uvicorn --app-dir examples service:app --workers 4

One worker leads the home and runs the tasks. The others pass their calls to it, and one of them takes
over if it dies, so each tick fires once however many workers there are.
"""

import os
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta

from fastapi import FastAPI, Request

from tideloop.engine import DAG, Engine, task

with DAG("quote") as quote:

    @task
    async def price(params, resources):
        return params["weight"] * resources["rates"]["per_kg"]

    price()

with DAG(
    "heartbeat", schedule=timedelta(seconds=1), start_date=datetime(2024, 1, 1, tzinfo=UTC)
) as heartbeat:

    @task
    async def beat():
        return os.getpid()

    beat()


@asynccontextmanager
async def lifespan(app):
    rates = {"per_kg": 4}  # stands for a connection pool or a client
    async with Engine(dags=[quote, heartbeat], resources={"rates": rates}) as engine:
        yield {"engine": engine}


app = FastAPI(lifespan=lifespan)


@app.post("/quotes")
async def make_quote(weight: int, request: Request):
    engine = request.state.engine
    run = await engine.wait(await engine.trigger("quote", conf={"weight": weight}))
    return {"price": await engine.xcom(run, "price"), "worker": os.getpid(), "is_leader": engine.is_leader}
