"""A shop with orders that wait for payment, and a daily sync for each tenant. It needs FastAPI and uvicorn:

    TIDELOOP_HOME=./home uvicorn --app-dir examples shop:app --workers 2

docs/guide.md explains its parts.
"""

from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Annotated, Any
from uuid import UUID, uuid4

import msgspec
from fastapi import Depends, FastAPI, Request, Response
from fastapi.responses import JSONResponse, StreamingResponse

from tideloop.engine import (
    DAG,
    AirflowBadRequest,
    AirflowNotFoundException,
    Engine,
    ParamValidationError,
    VirtualClock,
    progress,
    task,
)
from tideloop.operators import EmptyOperator
from tideloop.sensors import SignalSensor

request_id: ContextVar[str | None] = ContextVar("request_id", default=None)


@dataclass
class Order:
    sku: str
    count: int = 1


@dataclass
class Tenant:
    tenant: str


@dataclass
class Warehouse:
    """Stands for another service. Each call can be repeated, since a task may run again after a restart."""

    reserved: dict[str, str | None] = field(default_factory=dict[str, str | None])
    """For each order, the request that placed it."""
    delivered: set[str] = field(default_factory=set[str])
    shipped: set[str] = field(default_factory=set[str])
    synced: list[str] = field(default_factory=list[str])


@task(on_interrupt="rerun", retries=3)
async def reserve(run_id: str, resources: dict[str, Warehouse]) -> None:
    resources["warehouse"].reserved[run_id] = request_id.get()


@task.sensor(poke_interval=timedelta(hours=1), timeout=timedelta(days=14), pool="warehouse")
async def in_stock(params: Order, resources: dict[str, Warehouse]) -> bool:
    return params.sku in resources["warehouse"].delivered


@task(on_interrupt="rerun", pool="warehouse")
async def ship(payment: dict[str, str], params: Order, run_id: str, resources: dict[str, Warehouse]) -> str:
    for packed in range(1, params.count + 1):
        progress({"packed": packed, "of": params.count})
    resources["warehouse"].shipped.add(run_id)
    return payment["receipt"]


@task(on_interrupt="rerun", trigger_rule="one_failed")
async def release(run_id: str, resources: dict[str, Warehouse]) -> None:
    resources["warehouse"].reserved.pop(run_id, None)


with DAG("order", params=Order) as order:
    paid = SignalSensor(task_id="paid", timeout=timedelta(days=3))
    shipped = ship(paid.output)
    reserve() >> paid >> in_stock() >> shipped >> release()
    # The last tasks decide how a run ends. Without this one, a release that succeeds would hide the failure.
    shipped >> EmptyOperator(task_id="done")


@task(retries=3, pool="warehouse")
async def copy_stock(params: Tenant, resources: dict[str, Warehouse]) -> None:
    resources["warehouse"].synced.append(params.tenant)


with DAG("sync", params=Tenant) as sync:
    copy_stock()


@asynccontextmanager
async def open_engine(warehouse: Warehouse, clock: VirtualClock | None = None) -> AsyncGenerator[Engine]:
    resources = {"warehouse": warehouse}
    async with Engine(
        dags=[order, sync], resources=resources, context_vars=[request_id], clock=clock
    ) as engine:
        await engine.set_pool("warehouse", 100, rate=5)
        yield engine


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncGenerator[None]:
    async with open_engine(Warehouse()) as app.state.engine:
        yield


def engine_of(request: Request) -> Engine:
    return request.app.state.engine


app = FastAPI(lifespan=lifespan)
Scheduler = Annotated[Engine, Depends(engine_of)]


@app.middleware("http")
async def name_request(request: Request, call_next: Callable[[Request], Awaitable[Response]]) -> Response:
    request_id.set(request.headers.get("X-Request-Id") or str(uuid4()))
    return await call_next(request)


@app.exception_handler(AirflowBadRequest)
@app.exception_handler(AirflowNotFoundException)
@app.exception_handler(ParamValidationError)
async def refuse(_: Request, error: Exception) -> Response:
    return JSONResponse({"detail": str(error)}, 404 if isinstance(error, LookupError) else 400)


@app.put("/orders/{order_id}")
async def place(order_id: UUID, wanted: Order, engine: Scheduler) -> dict[str, Any]:
    return dict(await engine.trigger("order", wanted, run_id=str(order_id), exist_ok=True))


@app.post("/orders/{order_id}/payment")
async def pay(order_id: str, receipt: str, engine: Scheduler) -> None:
    await engine.signal(("order", order_id), "paid", {"receipt": receipt})


@app.post("/orders/{order_id}/restocked")
async def restocked(order_id: str, engine: Scheduler) -> None:
    await engine.poke(("order", order_id), "in_stock")


@app.delete("/orders/{order_id}")
async def cancel(order_id: str, engine: Scheduler) -> None:
    await engine.cancel(("order", order_id))


@app.get("/orders/{order_id}/events")
async def follow(order_id: str, engine: Scheduler) -> Response:
    run = ("order", order_id)
    await engine.task_instances(run)  # An unknown order is refused before the stream begins.

    async def lines() -> AsyncIterator[bytes]:
        async with engine.events(run) as events:
            async for event in events:
                yield b"data: %s\n\n" % msgspec.json.encode(event)

    return StreamingResponse(lines(), media_type="text/event-stream")


@app.put("/tenants/{tenant}/sync")
async def set_sync(tenant: str, cron: str, timezone: str, engine: Scheduler) -> None:
    await engine.set_schedule("sync", tenant, cron, timezone=timezone, conf=Tenant(tenant))


@app.delete("/tenants/{tenant}/sync")
async def end_sync(tenant: str, engine: Scheduler) -> None:
    await engine.delete_schedule("sync", tenant)
