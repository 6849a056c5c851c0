"""Which SMTP server the settings name, and handing it a message."""

from __future__ import annotations

import smtplib
import ssl
from base64 import b64encode
from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, field

from ...authoring.configuration import conf
from ...authoring.connections import Connection
from ...authoring.host import mask_secret
from ...model.errors import AirflowConfigException, AirflowException, AirflowNotFoundException

_DEFAULT_CONNECTION = "smtp_default"
_LOGGED_IN = 235
Refusals = Mapping[str, tuple[int, bytes]]
"""For each recipient that a server did not take, its code and its words."""


@dataclass(frozen=True)
class Server:
    host: str
    port: int
    """0 for the usual one."""
    use_ssl: bool
    starttls: bool
    ssl_context: str
    timeout: float
    retry_limit: int
    login: tuple[str, str] | None = field(repr=False)
    tls_settings: str
    """Where its TLS is switched on and off, for an error to name."""
    certificate_setting: str = "[email] ssl_context"

    def deliver(self, sender: str, recipients: list[str], message: bytes) -> Refusals:
        """Send the message, and return the recipients that were refused. If all were, raise."""
        try:
            with closing(self._connect()) as client:
                if self.starttls and not self.use_ssl:
                    client.starttls(context=self._tls_context())
                if self.login is not None:
                    _log_in(client, *self.login)
                refused = client.sendmail(sender, recipients, message)
                with suppress(OSError):  # the server has the message, so a retry would send it twice
                    client.quit()
                return refused
        except OSError as error:
            where = f"{self.host}:{self.port}" if self.port else self.host
            raise AirflowException(
                f"Cannot send email through {where}: {str(error).rstrip('.')}.{self._advice(error)}"
            ) from error

    def _connect(self) -> smtplib.SMTP:
        """Only a server that hangs up before its greeting is tried again, so no message arrives twice."""
        for _ in range(self.retry_limit):
            try:
                return self._connect_once()
            except smtplib.SMTPServerDisconnected as error:
                if isinstance(error.__context__, TimeoutError):  # smtplib calls silence a hang-up too
                    raise
        return self._connect_once()

    def _connect_once(self) -> smtplib.SMTP:
        if self.use_ssl:
            return smtplib.SMTP_SSL(self.host, self.port, timeout=self.timeout, context=self._tls_context())
        return smtplib.SMTP(self.host, self.port, timeout=self.timeout)

    def _tls_context(self) -> ssl.SSLContext | None:
        """Given None, smtplib encrypts and checks no certificate."""
        if self.ssl_context not in ("default", "none"):
            raise AirflowConfigException(
                f"{self.certificate_setting} is {self.ssl_context!r}, which must be default or none."
            )
        return ssl.create_default_context() if self.ssl_context == "default" else None

    def _advice(self, error: Exception) -> str:
        if isinstance(error, ssl.SSLCertVerificationError):
            return (
                " To trust the server's certificate, name its file in SSL_CERT_FILE. "
                f"To check no certificate, set {self.certificate_setting} to none."
            )
        if isinstance(error, ssl.SSLError) or "TLS" in str(error):
            return f" Check {self.tls_settings}."
        return ""


def _log_in(client: smtplib.SMTP, user: str, password: str) -> None:
    """smtplib can send only an ASCII login, though the PLAIN mechanism takes UTF-8."""
    if f"{user}{password}".isascii():
        client.login(user, password)
        return
    client.ehlo_or_helo_if_needed()
    token = b64encode(f"\0{user}\0{password}".encode()).decode()
    code, reply = client.docmd("AUTH", f"PLAIN {token}")
    if code != _LOGGED_IN:
        raise smtplib.SMTPAuthenticationError(code, reply)


def find_server(conn_id: str | None) -> Server:
    """Airflow 2 finds the server in the [smtp] section. Airflow 3 finds it in the connection."""
    connection = find_connection(conn_id)
    if connection.host and not (chosen("smtp", "smtp_host") or chosen("smtp", "smtp_port")):
        return _server_of(connection)
    if not (conf.given("smtp", "smtp_host") or conf.given("smtp", "smtp_port")):
        raise AirflowConfigException(
            "No SMTP server is set. Set AIRFLOW__SMTP__SMTP_HOST, "
            f"or give the connection {conn_id or _DEFAULT_CONNECTION!r} a host."
        )
    return Server(
        host=conf.get("smtp", "smtp_host"),
        port=conf.getint("smtp", "smtp_port"),
        use_ssl=conf.getboolean("smtp", "smtp_ssl"),
        starttls=conf.getboolean("smtp", "smtp_starttls"),
        ssl_context=conf.get("email", "ssl_context"),
        timeout=conf.getfloat("smtp", "smtp_timeout"),
        retry_limit=conf.getint("smtp", "smtp_retry_limit"),
        login=_login(connection),
        tls_settings="smtp_ssl and smtp_starttls in the [smtp] section",
    )


def find_connection(conn_id: str | None) -> Connection:
    """As in Airflow, the connection need not exist, since the [smtp] section can say everything."""
    try:
        return Connection.get(conn_id) if conn_id else Connection()
    except AirflowNotFoundException:
        return Connection(conn_id)


def chosen(section: str, key: str) -> str | None:
    """An option that the user chose. The file that Airflow generates spells out every default, so those are not."""
    value = conf.given(section, key)
    return value if value and value != conf.get_default_value(section, key) else None


def _server_of(connection: Connection) -> Server:
    extra = connection.extra_dejson
    place = f"in the extra of the connection {connection.conn_id!r}"
    return Server(
        host=connection.host or "",
        port=connection.port or 0,
        use_ssl=not _is_true(extra.get("disable_ssl")),
        starttls=not _is_true(extra.get("disable_tls")),
        ssl_context=extra.get("ssl_context") or conf.get("email", "ssl_context"),
        timeout=float(extra.get("timeout", 30)),
        retry_limit=int(extra.get("retry_limit", 5)),
        login=_login(connection),
        tls_settings=f"disable_ssl and disable_tls {place}",
        certificate_setting=f"ssl_context {place}"
        if extra.get("ssl_context")
        else Server.certificate_setting,
    )


def _login(connection: Connection) -> tuple[str, str] | None:
    if connection.login and connection.password:
        return connection.login, connection.password
    user = conf.get("smtp", "smtp_user", None)
    password = conf.get("smtp", "smtp_password", None)
    mask_secret(password)
    return (user, password) if user and password else None


def _is_true(value: object) -> bool:
    return str(value).lower() in ("true", "1")
