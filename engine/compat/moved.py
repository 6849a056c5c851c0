"""Old import paths that lead into a provider package, or to another library. `moved.tsv` lists them."""

import os


def _read() -> dict[str, dict[str, tuple[str, str]]]:
    modules: dict[str, dict[str, tuple[str, str]]] = {}
    with open(f"{os.path.dirname(__file__)}/moved.tsv", encoding="utf-8") as table:
        for line in table.readlines()[1:]:
            old, home, names = line.split("\t")
            path, home = f"airflow.{old}", f"airflow.providers{home}" if home[0] == "." else home
            for name in names.split():
                was, _, now = name.partition("=")
                modules.setdefault(path, {})[was] = home, now or was
            while path := path.rpartition(".")[0]:
                modules.setdefault(path, {})
    return modules


MOVED = _read()
"""Module, then name, then the module and name that it has today."""
