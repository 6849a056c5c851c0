"""Airflow's own options, and what becomes of each here. The manual's page of settings is made from the same table."""

import json
import os
from enum import StrEnum
from functools import cache
from typing import NamedTuple

from . import own_files

_TABLE = os.path.join(os.path.dirname(__file__), "airflow_options.tsv")


class Effect(StrEnum):
    SETTING = "setting"
    """It becomes one of the engine's settings, as that starts."""
    READ = "read"
    """The code that it governs reads it through `conf`."""
    REFUSED = "refused"
    """Any value but its default stops the engine."""
    HARMLESS = "harmless"


class Key(NamedTuple):
    section: str
    name: str

    @classmethod
    def of(cls, dotted: str) -> "Key":
        section, _, name = dotted.rpartition(".")
        return cls(section, name)

    @property
    def variable(self) -> str:
        """Its name in the environment."""
        return f"AIRFLOW__{self.section.replace('.', '_')}__{self.name}".upper()

    def __str__(self) -> str:
        return f"[{self.section}] {self.name}"


class Option(NamedTuple):
    keys: tuple[Key, ...]
    """Its name, and then those that it once had."""
    defaults: dict[int, str | None]
    """For each major version of Airflow that has it."""
    is_secret: bool
    effect: Effect
    detail: str
    """The setting that it becomes; or, if it is refused, more values that mean its default."""
    note: str

    def default(self, version: int) -> str | None:
        """The default in this version of Airflow, or in the other if this one has none."""
        given = (self.defaults.get(each) for each in (version, 2, 3))
        return next((text for text in given if text is not None), None)


@cache
def options() -> list[Option]:
    return [_option(*row) for row in own_files.read_table(_TABLE)]


def _option(
    name: str, former: str, in_2: str, in_3: str, secret: str, effect: str, detail: str, note: str
) -> Option:
    keys = tuple(map(Key.of, [name, *former.split()]))
    defaults = {version: json.loads(cell) for version, cell in ((2, in_2), (3, in_3)) if cell}
    return Option(keys, defaults, bool(secret), Effect(effect), detail, note)


@cache
def options_by_key() -> dict[Key, Option]:
    return {key: option for option in options() for key in option.keys}


@cache
def secret_keys() -> frozenset[Key]:
    return frozenset(key for key, option in options_by_key().items() if option.is_secret)
