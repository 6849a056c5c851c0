"""The example shop, through its HTTP routes and on a virtual clock."""

import json
import runpy
from datetime import timedelta
from types import SimpleNamespace
from uuid import uuid4

import httpx2
import pytest

from support.project import ROOT, utc
from tideloop.engine import VirtualClock

MINUTE = timedelta(minutes=1)


@pytest.fixture
async def shop(home, monkeypatch):
    monkeypatch.setenv("TIDELOOP_HOME", str(home))
    code = SimpleNamespace(**runpy.run_path(ROOT / "examples/shop.py"))
    warehouse, clock = code.Warehouse(), VirtualClock(utc(2024, 6, 3, 12))
    async with (
        code.open_engine(warehouse, clock) as code.app.state.engine,
        httpx2.AsyncClient(transport=httpx2.ASGITransport(code.app), base_url="http://shop") as web,
    ):
        yield web, warehouse, clock


async def place(web):
    order = str(uuid4())
    for request in ("first", "repeated"):
        answer = await web.put(
            f"/orders/{order}", json={"sku": "oar", "count": 2}, headers={"X-Request-Id": request}
        )
        assert answer.json()["run_id"] == order
    return order


async def story(web, order):
    answer = await web.get(f"/orders/{order}/events")
    return [json.loads(line.removeprefix("data: ")) for line in answer.text.splitlines() if line]


async def test_a_paid_order_ships_once_it_is_in_stock(shop):
    web, warehouse, clock = shop
    order = await place(web)
    await web.post(f"/orders/{order}/payment", params={"receipt": "r-1"})
    await clock.advance(MINUTE)
    warehouse.delivered.add("oar")
    await clock.advance(MINUTE)
    assert (warehouse.reserved, warehouse.shipped) == ({order: "first"}, set())
    await web.post(f"/orders/{order}/restocked")
    await clock.advance(MINUTE)
    assert warehouse.shipped == {order}
    events = await story(web, order)
    assert {"packed": 2, "of": 2} in [event["progress"] for event in events]
    assert events[-1]["state"] == "success"
    assert (await web.delete(f"/orders/{order}")).status_code == 400


async def test_an_order_that_is_cancelled_or_never_paid_is_released(shop):
    web, warehouse, clock = shop
    cancelled, unpaid = await place(web), await place(web)
    await clock.advance(MINUTE)
    await web.delete(f"/orders/{cancelled}")
    await clock.advance(timedelta(days=2))
    assert list(warehouse.reserved) == [unpaid]
    await clock.advance(timedelta(days=1))
    assert (warehouse.reserved, warehouse.shipped) == ({}, set())
    assert [(await story(web, order))[-1]["state"] for order in (cancelled, unpaid)] == ["failed"] * 2
    assert (await web.get("/orders/nope/events")).status_code == 404


async def test_each_tenant_syncs_at_nine_in_its_own_zone(shop):
    web, warehouse, clock = shop
    for tenant, zone in (("hudson", "America/New_York"), ("han", "Asia/Seoul"), ("lost", "Nowhere")):
        answer = await web.put(f"/tenants/{tenant}/sync", params={"cron": "0 9 * * *", "timezone": zone})
    assert answer.status_code == 400
    await clock.advance(timedelta(days=1))
    await web.delete("/tenants/hudson/sync")
    await clock.advance(timedelta(days=1))
    assert warehouse.synced == ["hudson", "han", "han"]
