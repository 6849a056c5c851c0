"""Telling the engine's masker of secrets before any task reads them, and again after a restart.

Logs and errors are masked as they are stored. XComs and conf must be stored whole, and so are masked as they are
shown. For that, a run keeps in the vault each known secret that went into them, until it is deleted.
"""

import json
import os
from collections.abc import Callable, Generator, Iterable, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from msgspec.structs import replace

from ..authoring.connection_uris import parse_uri
from ..authoring.secret_backends import CONNECTION, VARIABLE
from ..model.errors import HomeError
from ..model.masking import MASK, REMEMBERED, Masker, secrets_in
from ..model.schemas import masked_param
from ..model.specs import DagSpec, ParamSpec
from ..store.vault import Vault
from ..store.writes import Write

_LONGEST_READ_AHEAD = 1 << 18
"""A longer Variable is data. It is searched for secrets when a task reads it."""
_SCHEMA_STRUCTURE = {"type", "format", "required", "pattern", "$ref", "$schema", "allOf", "anyOf", "oneOf"}


class _Holder:
    """Keeps secrets in the masker for as long as it lives."""


class KnownSecrets:
    def __init__(self, masker: Masker, vault: Vault, write: Callable[[Write], None]) -> None:
        self._masker = masker
        self._vault = vault
        self._write = write
        self._holders: dict[tuple[str, str], _Holder] = {}
        self._kept: set[tuple[int, str]] = set()
        """The secrets that runs were lately made to keep."""
        self._defaults: dict[str, dict[str, str]] = {}
        """For each DAG, the true defaults of its params, as JSON."""
        self._read_all()

    def _read_all(self) -> None:
        """Learn the secrets of the store, of the environment and of the latest runs that have any."""
        with suppress(HomeError):  # Whoever needs a secret hears that the key is wrong.
            for kind in (VARIABLE, CONNECTION):
                for key, entry in self._vault.entries(kind, 2 * _LONGEST_READ_AHEAD).items():
                    self.learn(kind, key, entry)
            self._masker.add(self._vault.latest_run_secrets(REMEMBERED), _Holder())
        for name, text in os.environ.items():
            if name.startswith("AIRFLOW_VAR_"):
                self.learn("environment", name, {"value": text})
            elif name.startswith("AIRFLOW_CONN_"):
                with suppress(ValueError):
                    fields = json.loads(text) if text.lstrip().startswith("{") else parse_uri(text.strip())
                    self.learn("environment", name, fields)

    def learn(self, kind: str, key: str, entry: Mapping[str, Any] | None) -> None:
        """Mask the secrets of a Variable or connection, in place of those that it had."""
        fields = {key if name == "value" else name: value for name, value in (entry or {}).items()}
        small = {name: value for name, value in fields.items() if len(str(value)) <= _LONGEST_READ_AHEAD}
        self._hold(kind, key, small)

    def _hold(self, kind: str, key: str, value: object) -> None:
        self._holders.pop((kind, key), None)
        if secrets := list(secrets_in(value, "")):
            self._masker.add(secrets, self._holders.setdefault((kind, key), _Holder()))

    def keep_with_run(self, run: int, texts: Iterable[str]) -> None:
        """Have a run keep the known secrets that occur in these texts of its."""
        if not self._masker.longest:
            return
        new = {(run, secret) for text in texts for secret in self._masker.found_in(text)} - self._kept
        if not new:
            return
        if len(self._kept) > REMEMBERED:
            self._kept.clear()
        self._kept |= new
        with suppress(HomeError):
            self._write(self._vault.put_run_secrets(run, [secret for _, secret in new]))

    def keep_conf(self, run: int, conf: str) -> None:
        """Mask the secrets in a new run's conf wherever its tasks put them."""
        if conf != "{}":
            self._masker.add(secrets_in(conf, ""), _Holder())
            self.keep_with_run(run, [conf])

    @contextmanager
    def of_runs(self, runs: Iterable[int]) -> Generator[None]:
        """Mask what these runs keep, at least within this block."""
        holder = _Holder()
        with suppress(HomeError):
            for run in runs:
                self._masker.add(self._vault.run_secrets(run), holder)
        yield

    def without_secrets(self, spec: DagSpec) -> DagSpec:
        """Mask what only describes a DAG, so that no secret which its file has read is stored or shown."""
        params = spec.params.items()
        self._defaults[spec.dag_id] = {name: param.default for name, param in params}
        self._hold("dag", spec.dag_id, {_telling_name(*each): json.loads(each[1].default) for each in params})
        return shown_spec(self._masker, spec)

    def unmasked_conf(self, spec: DagSpec, conf: Mapping[str, Any]) -> dict[str, Any]:
        """Put the true value in place of each default or choice that a conf gives as it was shown, masked."""
        restored = dict(conf)
        defaults = self._defaults.get(spec.dag_id, {})
        for name in spec.params.keys() & conf.keys():
            param = spec.params[name]
            if MASK not in repr(conf[name]):
                continue
            shown = self._masker.redact_json(param.default, _telling_name(name, param))
            if conf[name] != json.loads(shown):
                restored[name] = self._choice(name, param, conf[name], MASK in shown)
            elif name in defaults:
                restored[name] = json.loads(defaults[name])
            else:  # The DAG's code is not here, and its tasks know the default.
                del restored[name]
        return restored

    def _choice(self, name: str, param: ParamSpec, given: object, has_masked_default: bool) -> object:
        choices = [each for each in param.schema.get("enum", ()) if self._masker.redact(each) == given]
        if len(choices) == 1:
            return choices[0]
        if has_masked_default:
            raise masked_param(name)
        return given


def _telling_name(name: str, param: ParamSpec) -> str:
    """Return the name by which to judge whether a param is a secret. A choice from a list is none."""
    if param.schema.get("format") == "password":
        return f"{name} password"
    return "" if "enum" in param.schema else name


def shown_spec(masker: Masker, spec: DagSpec, with_schemas: bool = False) -> DagSpec:
    """Mask a DAG's docs and the defaults of its params. A conf cannot be checked by masked schemas."""

    def mask(text: str | None) -> str | None:
        return text and masker.redact(text)

    def shown_param(name: str, param: ParamSpec) -> ParamSpec:
        schema = param.schema
        if with_schemas:
            schema = json.loads(json.dumps(schema), object_hook=mask_values)
        default = masker.redact_json(param.default, _telling_name(name, param))
        return replace(param, default=default, description=mask(param.description), schema=schema)

    def mask_values(part: dict[str, Any]) -> dict[str, Any]:
        texts = {key for key, each in part.items() if isinstance(each, str | list)} - _SCHEMA_STRUCTURE
        return part | {key: masker.redact(part[key]) for key in texts}

    params = {name: shown_param(name, param) for name, param in spec.params.items()}
    docs = {text: mask(text) for text in {task.doc_md for task in spec.tasks}}
    tasks = spec.tasks
    if any(text != shown for text, shown in docs.items()):
        tasks = tuple(replace(task, doc_md=docs[task.doc_md]) for task in tasks)
    shown = replace(
        spec, tasks=tasks, params=params, description=mask(spec.description), doc_md=mask(spec.doc_md)
    )
    return spec if shown == spec else shown
