"""What installed packages add to Airflow: plugins and cluster policies.

`importlib.metadata` takes a tenth of a second to say that there are none, which every start would pay.
"""

import os
import sys
from collections.abc import Collection
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from ..model.layout import LOCAL_SETTINGS

PLUGINS = "airflow.plugins"
POLICIES = "airflow.policy"


class _Offers(NamedTuple):
    entries: tuple[tuple[str, str], ...] = ()
    """The group of each entry point, and its object as `module:name`."""
    local_settings: str | None = None


def entry_points(group: str, own_folders: Collection[str] = ()) -> list[str]:
    """List the objects that packages name in a group, each as `module:name`."""
    found = (name for offers in _on_path(own_folders) for kind, name in offers.entries if kind == group)
    return list(dict.fromkeys(found))


def installed_local_settings(own_folders: Collection[str]) -> str | None:
    """Find an `airflow_local_settings.py` that is installed, or on `PYTHONPATH`."""
    return next(filter(None, (offers.local_settings for offers in _on_path(own_folders))), None)


def _on_path(own_folders: Collection[str]) -> list[_Offers]:
    return [_offers_in(str(folder)) for folder in sys.path if folder and folder not in own_folders]


@cache
def _offers_in(folder: str) -> _Offers:
    try:
        names = sorted(os.listdir(folder))
    except (OSError, ValueError):
        return _Offers()
    packages = (f"{folder}/{name}" for name in names if name.endswith((".dist-info", ".egg-info")))
    entries = tuple(entry for package in packages for entry in _entries_of(package))
    return _Offers(entries, f"{folder}/{LOCAL_SETTINGS}" if LOCAL_SETTINGS in names else None)


def _entries_of(package: str) -> list[tuple[str, str]]:
    text = b""
    with suppress(OSError), open(f"{package}/entry_points.txt", "rb") as file:
        text = file.read()
    if b"[airflow.p" not in text:
        return []
    from configparser import ConfigParser

    parser = ConfigParser(delimiters="=", interpolation=None, strict=False)
    parser.read_string(text.decode())
    groups = [group for group in (PLUGINS, POLICIES) if group in parser]
    # A value may end with the extras that it needs, in brackets.
    return [(group, value.partition("[")[0].strip()) for group in groups for value in parser[group].values()]
