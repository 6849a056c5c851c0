"""Standing in for the home, for the commands that load DAG files and must change nothing."""

from typing import Any, NoReturn

from ..model.errors import AirflowException
from ..model.masking import Masker
from ..model.requests.base import Request, handles
from ..model.requests.secrets import Entry, GetSecret, ListSecrets, MaskingHandler, PutSecret
from ..store.snapshot import Snapshot


class HomeCopy(MaskingHandler):
    """Answers one file from a snapshot of the home. What the file sets, it alone sees."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.masker = Masker()
        self.lacking: list[tuple[str, str]] = []
        """The kind and key of each Variable and connection that was asked for in vain."""
        self._stored: dict[tuple[str, str], Entry | None] = dict(snapshot.secrets)

    @handles(GetSecret)
    def _get_secret(self, request: GetSecret) -> Entry | None:
        name = (request.kind, request.key)
        if name not in self._stored:
            self.lacking.append(name)
        return self._stored.get(name)

    @handles(PutSecret)
    def _put_secret(self, request: PutSecret) -> None:
        """Keep the secret. The file sets it itself, so the home need not have it."""
        name = (request.kind, request.key)
        self._stored[name] = request.entry
        self.lacking = [each for each in self.lacking if each != name]

    @handles(ListSecrets)
    def _list_secrets(self, request: ListSecrets) -> list[str]:
        return [key for (kind, key), entry in self._stored.items() if entry and kind == request.kind]

    def answer_other(self, request: Request[Any]) -> NoReturn:
        raise AirflowException("This command sees only the home's Variables and connections, and no runs.")

    def write(self, data: bytes | str) -> None:
        """What a file prints is no part of the report."""
