"""For commands that have tables or queries of their own."""

from collections.abc import Callable
from typing import Concatenate, ParamSpec, TypeVar

from ..store.batch import Statement
from ..store.database import Database
from .commands import Commands

P = ParamSpec("P")
T = TypeVar("T")


class StoreCommands(Commands):
    _database: Database

    @property
    def _store(self) -> Database:
        assert self._runtime  # which raises unless this engine leads
        return self._database

    async def _read(
        self, query: Callable[Concatenate[Database, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Run a query off the loop's thread."""
        store = self._store
        return await self._runtime.shop.threads.run(lambda: query(store, *args, **kwargs))

    async def _write(self, *statements: Statement) -> None:
        self._runtime.driver.write(*statements)
        await self._runtime.driver.committed()
