"""Delta Lake and Iceberg tables. Only the way to a table is stored, with its options encrypted."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

from .secrets import Secret
from .tags import Packed, Packer, previewed


def _pack_delta(table: Any, pack: Packer) -> Packed:
    options = table._storage_options
    content = [table.table_uri, table.version(), pack(Secret(options)) if options else None]
    return previewed("DeltaTable", content, f"The Delta table {table.table_uri}, version {table.version()}")


def _read_delta(parts: list[Any]) -> Any:
    uri, version, options = parts
    return import_module("deltalake").DeltaTable(uri, version=version, storage_options=options)


def _pack_iceberg(table: Any, pack: Packer) -> Packed:
    content = [table.catalog.name, pack(Secret(table.catalog.properties)), list(table.name())]
    return previewed("Iceberg table", content, f"The Iceberg table {'.'.join(table.name())}")


def _read_iceberg(parts: list[Any]) -> Any:
    catalog, properties, name = parts
    return import_module("pyiceberg.catalog").load_catalog(catalog, **properties).load_table(tuple(name))


PACKERS: dict[str, Callable[[Any, Packer], Packed]] = {
    "deltalake.DeltaTable": _pack_delta,
    "pyiceberg.Table": _pack_iceberg,
}

READERS: dict[str, Callable[[Any], Any]] = {"DeltaTable": _read_delta, "Iceberg table": _read_iceberg}
