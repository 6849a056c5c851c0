"""Variables: from a secrets backend, else the environment, else the store."""

import json
from typing import Any

from ..model.errors import AirflowBadRequest, VariableNotFound
from ..model.refusals import refusal, refuses
from ..model.requests.secrets import GetSecret, ListSecrets, PutSecret
from .arguments import NOTSET
from .host import current_host, mask_secret
from .logs import LoggingMixin
from .secret_backends import VARIABLE as VARIABLE
from .secret_search import find_variable, is_outside_store, off_loop


def variable_entry(value: Any, description: str | None, serialize_json: bool) -> dict[str, Any]:
    return {
        "value": json.dumps(value, indent=2) if serialize_json else str(value),
        "description": description,
    }


def missing_variable(key: str) -> VariableNotFound:
    return VariableNotFound(
        f"Variable {key} does not exist. Set it with `tideloop variables set`, or as AIRFLOW_VAR_{key.upper()}."
    )


@refuses("Variable")
class Variable(LoggingMixin):
    """Airflow's `session` arguments are accepted: each write is committed by itself."""

    def __init__(
        self,
        key: str | None = None,
        val: Any = None,
        description: str | None = None,
        team_name: str | None = None,
        *,
        value: Any = None,
    ) -> None:
        """Airflow 2 calls the value `val`, and 3 calls it `value`."""
        _refuse_team(team_name)
        self.key = key
        self.val = value if val is None else val
        self.description = description

    def get_val(self) -> Any:
        return self.val

    def set_val(self, value: Any) -> None:
        self.val = value

    value = property(get_val, set_val)

    @classmethod
    def get(
        cls,
        key: str,
        default_var: Any = NOTSET,
        deserialize_json: bool = False,
        team_name: str | None = None,
        *,
        default: Any = NOTSET,
    ) -> Any:
        """Airflow 2 calls the fallback `default_var`, and 3 calls it `default`."""
        _refuse_team(team_name)
        found = cls.get_variable_from_secrets(key=key)
        if found is None:
            fallback = default if default_var is NOTSET else default_var
            if fallback is NOTSET:
                raise missing_variable(key)
            return fallback
        mask_secret(found, key)
        return _parse(key, found) if deserialize_json else found

    @staticmethod
    def get_variable_from_secrets(key: str, team_name: str | None = None) -> Any:
        _refuse_team(team_name)
        return find_variable(key)

    @classmethod
    def keys(cls, prefix: str | None = None) -> list[str]:
        """Those in the store."""
        stored = current_host().ask(ListSecrets(VARIABLE))
        return [key for key in stored if key.startswith(prefix or "")]

    @classmethod
    def set(
        cls,
        key: str,
        value: Any,
        description: str | None = None,
        serialize_json: bool = False,
        session: object = None,
        team_name: str | None = None,
    ) -> None:
        _refuse_team(team_name)
        if not current_host().is_on_loop:
            cls.check_for_write_conflict(key)
        current_host().ask(PutSecret(VARIABLE, key, variable_entry(value, description, serialize_json)))

    @classmethod
    def update(
        cls,
        key: str,
        value: Any,
        serialize_json: bool = False,
        session: object = None,
        team_name: str | None = None,
    ) -> None:
        if (entry := current_host().ask(GetSecret(VARIABLE, key))) is None:
            raise missing_variable(key)
        cls.set(key, value, entry["description"], serialize_json, team_name=team_name)

    @classmethod
    def setdefault(
        cls, key: str, default: Any, description: str | None = None, deserialize_json: bool = False
    ) -> Any:
        try:
            return cls.get(key, deserialize_json=deserialize_json)
        except VariableNotFound:
            if default is None:
                raise AirflowBadRequest(
                    f"The Variable {key} cannot be set to None. Give a default."
                ) from None
        cls.set(key, default, description, deserialize_json)
        return default

    @classmethod
    def delete(cls, key: str, session: object = None, team_name: str | None = None) -> int:
        """Return how many were deleted."""
        _refuse_team(team_name)
        host = current_host()
        was_stored = host.ask(GetSecret(VARIABLE, key)) is not None
        host.ask(PutSecret(VARIABLE, key, None))
        return int(was_stored)

    @staticmethod
    def check_for_write_conflict(key: str, team_name: str | None = None) -> None:
        """Say in the log if a place that is searched before the store has this Variable."""
        _refuse_team(team_name)
        if is_outside_store(VARIABLE, key):
            LoggingMixin.logger().warning(
                "The Variable %s is also in the environment or a secrets backend, whose value is the one read.",
                key,
            )

    @classmethod
    async def aget(cls, key: str, default: Any = NOTSET, deserialize_json: bool = False) -> Any:
        return await off_loop(cls.get, key, default, deserialize_json)

    @classmethod
    async def aset(
        cls, key: str, value: Any, description: str | None = None, serialize_json: bool = False
    ) -> None:
        await current_host().ask_async(
            PutSecret(VARIABLE, key, variable_entry(value, description, serialize_json))
        )

    def __repr__(self) -> str:
        return f"<Variable: {self.key}>"


def _parse(key: str, found: Any) -> Any:
    if not isinstance(found, str):  # a backend's own file has parsed it
        return found
    try:
        return json.loads(found)
    except ValueError as error:
        error.add_note(f"The Variable {key} is not JSON.")
        raise


def _refuse_team(team_name: str | None) -> None:
    if team_name is not None:
        raise refusal("Variable", "team_name")
