"""`tideloop tasks replay`: running a past task instance again here, with a daemon's data, and recording nothing."""

from typing import Any, TextIO, TypeVar

import msgspec

from ..model.errors import AirflowBadRequest, AirflowException
from ..model.records import Order
from ..model.requests.base import Request, handles, pack_request, unpack_answer
from ..model.requests.replays import READS
from ..model.requests.secrets import Entry, GetSecret, ListSecrets, PutSecret
from ..model.requests.xcoms import Found, GetXComs
from ..service.client import Client, remote
from .task_test import TaskTestHost

T = TypeVar("T")
_TIMEOUT = 60


class Daemon:
    """The daemon that has the run: this home's, or one at an address."""

    def __init__(self, client: Client, url: str | None, token: str | None) -> None:
        self._client = client
        self._url = url and url.rstrip("/")
        self._token = token

    def order(self, dag_id: str, run: str, task_id: str, map_index: int) -> Order:
        if self._url is None:
            return self._client.call(remote.task_test.replay_order(dag_id, run, task_id, map_index))
        body = {"dag_id": dag_id, "run": run, "task_id": task_id, "map_index": map_index}
        return msgspec.convert(self._post("order", body), Order)

    def answer(self, order: Order, request: Request[T]) -> T:
        name, fields = msgspec.to_builtins(pack_request(request))
        arguments = {"order": msgspec.to_builtins(order), "request": name, "fields": fields}
        if self._url is None:
            return unpack_answer(request, self._client.call(remote.task_test.answer_replay(**arguments)))
        return unpack_answer(request, self._post("answer", arguments))

    def _post(self, name: str, body: dict[str, Any]) -> Any:
        import requests

        def sign(request: requests.PreparedRequest) -> requests.PreparedRequest:
            request.headers["Authorization"] = f"Bearer {self._token}"
            return request

        url = f"{self._url}/api/v2/replay/{name}"
        try:
            reply = requests.post(url, json=body, auth=sign, timeout=_TIMEOUT, allow_redirects=False)
            content = reply.json()
        except requests.RequestException as error:
            raise AirflowBadRequest(f"No Tideloop answers at {self._url}. {error}") from None
        if reply.status_code in (401, 403):
            raise AirflowBadRequest(
                "A replay reads unmasked XComs. Put an admin's API token in TIDELOOP_TOKEN."
            )
        if not reply.ok:
            raise AirflowBadRequest(str(content.get("detail", content)))
        return content["answer"]


class ReplayHost(TaskTestHost):
    """The code, Variables and connections are this machine's. The run, its conf and its XComs are the daemon's."""

    test_mode = False

    def __init__(self, client: Client, daemon: Daemon, past: Order, stream: TextIO) -> None:
        assert past.task is not None
        super().__init__(
            client, past.run.dag_id, past.task.task_id, None, stream, map_index=past.task.map_index
        )
        self._daemon = daemon
        self._past = past
        self._secrets: dict[tuple[str, str], Entry | None] = {}

    def make_order(self, *_: object) -> Order:
        return self._past

    @handles(PutSecret)
    def _put_secret(self, request: PutSecret) -> None:
        self._secrets[request.kind, request.key] = request.entry

    @handles(GetSecret)
    def _get_secret(self, request: GetSecret) -> Entry | None:
        name = request.kind, request.key
        return self._secrets[name] if name in self._secrets else super().answer_other(request)

    @handles(GetXComs)
    def _get_past_xcoms(self, request: GetXComs) -> list[Found]:
        """As in a new try, what the task itself pushed last time is gone."""
        run = self._past.run
        is_own_run = (request.dag_id, request.run_id) == (
            run.dag_id,
            run.run_id,
        ) and not request.include_prior_dates
        is_own = request.task_ids == [self._task_id] and self._map_index < 0
        if is_own_run and (is_own or (request.task_ids == [None] and request.key in self._pushed)):
            return [self._pushed.get(request.key or "")]
        return self.answer_other(request)

    def answer_other(self, request: Request[Any]) -> Any:
        if isinstance(request, ListSecrets):
            return super().answer_other(request)
        if type(request) in READS:
            with self._lock:
                return self._daemon.answer(self._past, request)
        raise AirflowException(
            f"A replay changes nothing, so the task cannot do this: {type(request).__name__}."
        )
