"""Pools, of which both the core and the store keep the size."""

from ..store import writes
from .driver import Driver


def set_pool(driver: Driver, name: str, slots: int, description: str, rate: float | None) -> None:
    """Create or change a pool. The caller waits for the commit."""
    driver.core.set_pool(name, slots, rate)
    driver.write(writes.SavePool(name, slots, description, rate))


def rate_of(driver: Driver, name: str) -> float | None:
    pool = driver.core.tasks.pools.get(name)
    return None if pool is None or pool.pace is None else pool.pace.rate


def delete_pool(driver: Driver, name: str) -> None:
    """Delete a pool. Its tasks wait until it exists again."""
    driver.core.set_pool(name, 0)
    driver.write(writes.DeletePool(name))


def occupied_slots(driver: Driver, name: str) -> int:
    return driver.core.tasks.pool(name).used
