"""The parts of an engine that work on object stores. Each exists only if its option is set."""

from collections.abc import Callable
from functools import partial

from ..dagfiles.loader import Loader
from ..store.backlogs import Backlogs
from ..store.database import Database
from .driver import Driver
from .helper import Backlog, Helper
from .remote_logs import FetchedLogs, LogUploads
from .xcom_purges import XComPurges


class ObjectStores:
    """Each part has a helper process of its own, so that no reader waits behind a backlog."""

    def __init__(
        self, driver: Driver, database: Database, loader: Loader, dags_folder: Callable[[], str]
    ) -> None:
        options = driver.settings.airflow
        new_helper = partial(Helper, loader, dags_folder)
        self.fetched_logs: FetchedLogs | None = None
        self.xcom_purges: XComPurges | None = None
        self.backlogs: list[Backlog] = []
        """Only an engine that schedules works these off. Any other leaves them to the next that does."""
        if options.remote_logging:
            self.fetched_logs = FetchedLogs(driver, new_helper())
            uploads = LogUploads(driver, Backlogs(database), new_helper(), self.fetched_logs)
            self.backlogs.append(uploads.backlog)
        if options.xcom_backend:
            self.xcom_purges = XComPurges(driver, Backlogs(database), new_helper())
            self.backlogs.append(self.xcom_purges.backlog)
