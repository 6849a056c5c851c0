"""`airflow.lineage.entities`: descriptions of data, for a task's `inlets` and `outlets`."""

from dataclasses import dataclass, field
from typing import Any, ClassVar


@dataclass
class File:
    url: str
    type_hint: str | None = None
    template_fields: ClassVar = ("url",)


@dataclass(kw_only=True)
class User:
    email: str
    first_name: str | None = None
    last_name: str | None = None
    template_fields: ClassVar = ("email", "first_name", "last_name")


@dataclass(kw_only=True)
class Tag:
    tag_name: str
    template_fields: ClassVar = ("tag_name",)


@dataclass(kw_only=True)
class Column:
    name: str
    data_type: str
    description: str | None = None
    tags: list[Tag] = field(default_factory=list[Tag])
    template_fields: ClassVar = ("name", "description", "data_type", "tags")


@dataclass(kw_only=True)
class Table:
    database: str
    cluster: str
    name: str
    description: str | None = None
    type_hint: str | None = None
    tags: list[Tag] = field(default_factory=list[Tag])
    columns: list[Column] = field(default_factory=list[Column])
    owners: list[User] = field(default_factory=list[User])
    extra: dict[str, Any] = field(default_factory=dict[str, Any])
    template_fields: ClassVar = (
        "database",
        "cluster",
        "name",
        "tags",
        "description",
        "columns",
        "owners",
        "extra",
    )
