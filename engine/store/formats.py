"""The store's format: the schema of a new store, and the steps that bring an older one up to it."""

from pathlib import Path


def schema() -> str:
    return "".join(file.read_text() for file in sorted(Path(__file__).parent.glob("*.sql")))
