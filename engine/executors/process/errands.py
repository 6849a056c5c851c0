"""The inside of a helper process, which does the engine's errands on object stores."""

from typing import NoReturn

from ...execution.log_stores import RemoteLogFolder
from ...execution.xcom_backend import backend_of
from ...model.errors import describe
from ...model.requests.errands import Errand, FetchLog, PurgeXCom, TakeErrand, UploadLog
from ...model.settings import Settings
from .host import ProcessHost


def serve_errands(host: ProcessHost) -> NoReturn:
    """Do one errand after another, until the engine ends this process."""
    runner = _Runner(host.settings)
    failure = None
    while True:
        errand = host.ask(TakeErrand(failure))
        failure = None
        try:
            runner.do(errand)
        except Exception as error:
            failure = describe(error)
            runner = _Runner(host.settings)  # The connection is read again, since someone may put it right.


class _Runner:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._folder: RemoteLogFolder | None = None

    def do(self, errand: Errand) -> None:
        match errand:
            case UploadLog():
                self._logs().upload(errand)
            case FetchLog():
                self._logs().fetch(errand)
            case PurgeXCom(xcom):
                backend = backend_of(self._settings)
                assert backend is not None
                backend.purge(xcom)

    def _logs(self) -> RemoteLogFolder:
        if self._folder is None:
            self._folder = RemoteLogFolder(self._settings)
        return self._folder
