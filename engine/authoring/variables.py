"""Variables: from the environment first, as in Airflow, and then from the store."""

import json
import os
from typing import Any

from ..model.errors import VariableNotFound
from .arguments import NOTSET
from .host import current_host, mask_secret

VARIABLE = "variable"


def variable_entry(value: Any, description: str | None, serialize_json: bool) -> dict[str, Any]:
    return {
        "value": json.dumps(value, indent=2) if serialize_json else str(value),
        "description": description,
    }


def missing_variable(key: str) -> VariableNotFound:
    return VariableNotFound(
        f"Variable {key} does not exist. Set it with `tideloop variables set`, or as AIRFLOW_VAR_{key.upper()}."
    )


class Variable:
    @classmethod
    def get(
        cls, key: str, default_var: Any = NOTSET, deserialize_json: bool = False, *, default: Any = NOTSET
    ) -> Any:
        """Airflow 2 calls the fallback `default_var`, and 3 calls it `default`."""
        text = os.environ.get(f"AIRFLOW_VAR_{key.upper()}")
        if text is None and (entry := current_host().ask("secret", VARIABLE, key)):
            text = entry["value"]
        if text is None:
            if (fallback := default if default_var is NOTSET else default_var) is NOTSET:
                raise missing_variable(key)
            return fallback
        try:
            parsed = json.loads(text) if deserialize_json or text.startswith("{") else None
        except ValueError as error:
            if deserialize_json:
                error.add_note(f"The Variable {key} is not JSON.")
                raise
            parsed = None
        mask_secret([text, parsed], key)
        return parsed if deserialize_json else text

    @classmethod
    def set(cls, key: str, value: Any, description: str | None = None, serialize_json: bool = False) -> None:
        current_host().ask("put_secret", VARIABLE, key, variable_entry(value, description, serialize_json))

    @classmethod
    def update(cls, key: str, value: Any, serialize_json: bool = False) -> None:
        if (entry := current_host().ask("secret", VARIABLE, key)) is None:
            raise missing_variable(key)
        cls.set(key, value, entry["description"], serialize_json)

    @classmethod
    def setdefault(
        cls, key: str, default: Any, description: str | None = None, deserialize_json: bool = False
    ) -> Any:
        try:
            return cls.get(key, deserialize_json=deserialize_json)
        except VariableNotFound:
            cls.set(key, default, description, deserialize_json)
            return default

    @classmethod
    def delete(cls, key: str) -> None:
        current_host().ask("put_secret", VARIABLE, key, None)

    @classmethod
    async def aget(cls, key: str, default: Any = NOTSET, deserialize_json: bool = False) -> Any:
        return cls.get(key, default, deserialize_json)

    @classmethod
    async def aset(
        cls, key: str, value: Any, description: str | None = None, serialize_json: bool = False
    ) -> None:
        await current_host().ask_async(
            "put_secret", VARIABLE, key, variable_entry(value, description, serialize_json)
        )
