"""A package index that is kept as a connection."""

from typing import Any
from urllib.parse import quote, urlsplit

from ..engine.authoring.connections import BaseHook
from ..engine.authoring.host import mask_secret
from ..engine.model.errors import AirflowException


class PackageIndexHook(BaseHook):
    conn_name_attr = "pi_conn_id"
    default_conn_name = "package_index_default"
    conn_type = "package_index"
    hook_name = "Package Index (Python)"

    def __init__(self, pi_conn_id: str = default_conn_name, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.pi_conn_id = pi_conn_id

    def get_conn(self) -> str:
        return self.get_connection_url()

    def get_connection_url(self) -> str:
        """The index's address, with the login and password in it."""
        connection = self.get_connection(self.pi_conn_id)
        if not connection.host:
            raise AirflowException(
                f"The connection {self.pi_conn_id!r} has no host. Set it to the index's URL."
            )
        url = urlsplit(connection.host)
        password = quote(connection.password or "", safe="")
        mask_secret(password)
        user = ":".join(filter(None, [quote(connection.login or "", safe=""), password]))
        host = url.netloc.rpartition("@")[2]
        return url._replace(netloc=f"{user}@{host}").geturl() if user else connection.host
