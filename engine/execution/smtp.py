"""`airflow.utils.email`: building a message, and handing it to an SMTP server."""

from __future__ import annotations

import asyncio
import logging
import os
import re
import ssl
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from email.header import Header
from email.message import Message
from email.mime.application import MIMEApplication
from email.mime.multipart import MIMEMultipart
from email.mime.text import MIMEText
from email.utils import formataddr, formatdate, make_msgid, parseaddr
from typing import Any, NamedTuple
from urllib.parse import quote

import aiosmtplib

from ..authoring.configuration import DEFAULTS, conf
from ..authoring.connections import Connection
from ..authoring.operator import TASK_LOGGER
from ..model.errors import AirflowConfigException, AirflowException, AirflowNotFoundException, storable

Addresses = str | Iterable[str]
_ONE_ADDRESS = re.compile(r'(?:"[^"]*"|[^,;])+')
_PLAIN_ADDRESS = re.compile(r"[\w!#$%&'*+/=?^`{|}~.-]+(@[\w.-]+)?", re.ASCII)
_log = logging.getLogger(TASK_LOGGER)


class _Server(NamedTuple):
    host: str
    port: int | None
    use_ssl: bool
    starttls: bool
    ssl_context: str
    timeout: float
    retry_limit: int
    mend: str
    """Where its TLS is set, for an error to name."""


def send_email(
    to: Addresses,
    subject: str,
    html_content: str,
    files: Iterable[str] | None = None,
    dryrun: bool = False,
    cc: Addresses | None = None,
    bcc: Addresses | None = None,
    mime_subtype: str = "mixed",
    mime_charset: str = "utf-8",
    conn_id: str | None = None,
    custom_headers: Mapping[str, Any] | None = None,
    **kwargs: Any,
) -> None:
    """Send through the function that `[email] email_backend` names."""
    # The default is not imported by its name, which exists only while a DAG file is loaded.
    backend = (
        conf.getimport("email", "email_backend") if _changed("email", "email_backend") else send_email_smtp
    )
    backend(
        ", ".join(get_email_address_list(to)),
        subject,
        html_content,
        files=files,
        dryrun=dryrun,
        cc=cc,
        bcc=bcc,
        mime_subtype=mime_subtype,
        mime_charset=mime_charset,
        conn_id=conn_id or conf.get("email", "email_conn_id"),
        custom_headers=custom_headers,
        **{"from_email": conf.get("email", "from_email", None)} | kwargs,
    )


def send_email_smtp(
    to: Addresses,
    subject: str,
    html_content: str,
    files: Iterable[str] | None = None,
    dryrun: bool = False,
    cc: Addresses | None = None,
    bcc: Addresses | None = None,
    mime_subtype: str = "mixed",
    mime_charset: str = "utf-8",
    conn_id: str | None = "smtp_default",
    from_email: str | None = None,
    custom_headers: Mapping[str, Any] | None = None,
    **_: Any,
) -> None:
    sender = (
        _changed("smtp", "smtp_mail_from")
        or from_email
        or _connection(conn_id).extra_dejson.get("from_email")
        or DEFAULTS["smtp"]["smtp_mail_from"]
    )
    message, recipients = build_mime_message(
        sender, to, subject, html_content, files, cc, bcc, mime_subtype, mime_charset, custom_headers
    )
    send_mime_email(sender, recipients, message, conn_id, dryrun)


def build_mime_message(
    mail_from: str | None,
    to: Addresses,
    subject: str,
    html_content: str,
    files: Iterable[str] | None = None,
    cc: Addresses | None = None,
    bcc: Addresses | None = None,
    mime_subtype: str = "mixed",
    mime_charset: str = "utf-8",
    custom_headers: Mapping[str, Any] | None = None,
) -> tuple[MIMEMultipart, list[str]]:
    """The message, and everyone to send it to."""
    message: Any = MIMEMultipart(mime_subtype)
    message["Subject"], message["Date"] = _header(subject), formatdate(localtime=True)
    to, cc, bcc = (get_email_address_list(given or ()) for given in (to, cc, bcc))
    for name, addresses in (("From", [mail_from] if mail_from else []), ("To", to), ("CC", cc)):
        if addresses:
            message[name] = ", ".join(formataddr(_parse(address)) for address in addresses)
    message.attach(MIMEText(storable(str(html_content)), "html", mime_charset))
    for path in [files] if isinstance(files, str) else files or ():
        name = " ".join(os.path.basename(path).splitlines())
        with open(path, "rb") as file:
            part = MIMEApplication(file.read(), name=name)
        part.add_header("Content-Disposition", "attachment", filename=name)
        part["Content-ID"] = f"<{quote(name, safe=' ')}>"
        message.attach(part)
    for name, value in (custom_headers or {}).items():
        if not re.fullmatch(r"[!-9;-~]+", name):
            raise AirflowException(
                f"{name!r} in custom_headers is not the name of a header, such as Reply-To."
            )
        message[name] = _header(value)
    if "Message-ID" not in message:  # some servers refuse a message without one
        message["Message-ID"] = make_msgid(domain=os.uname().nodename)
    return message, [*to, *cc, *bcc]


def send_mime_email(
    e_from: str,
    e_to: Addresses,
    mime_msg: Message,
    conn_id: str | None = "smtp_default",
    dryrun: bool = False,
) -> None:
    sender, recipients = _parse(e_from)[1], [_parse(address)[1] for address in get_email_address_list(e_to)]
    if not recipients:
        raise AirflowException("The email has no recipient. Give an address in `to`.")
    if dryrun:
        return
    connection = _connection(conn_id)
    server, login = _server(connection), (connection.login, connection.password)
    if not all(login):
        login = conf.get("smtp", "smtp_user", None), conf.get("smtp", "smtp_password", None)
    sending = _deliver(server, login if all(login) else (None, None), sender, recipients, mime_msg.as_bytes())
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        is_in_coroutine = False
    else:
        is_in_coroutine = True
    if is_in_coroutine:
        with ThreadPoolExecutor(1) as thread:
            refused = thread.submit(asyncio.run, sending).result()
    else:
        refused = asyncio.run(sending)
    for address, reply in refused.items():
        _log.warning("The SMTP server refused %s: %s", address, reply)
    _log.info("Sent an email to %s.", ", ".join(address for address in recipients if address not in refused))


def get_email_address_list(addresses: Addresses) -> list[str]:
    """Commas and semicolons part the addresses in a string."""
    texts: list[Any] = [addresses] if isinstance(addresses, str) else list(addresses)
    if not all(isinstance(text, str) for text in texts):
        raise TypeError(f"Email addresses must be strings, not {texts!r:.200}.")
    return [address for text in texts for found in _ONE_ADDRESS.findall(text) if (address := found.strip())]


def _parse(address: str) -> tuple[str, str]:
    name, plain = parseaddr(address)
    user, at, domain = plain.partition("@")
    plain = f"{user}{at}{domain if domain.isascii() else domain.encode('idna').decode()}"
    # The parser passes over what it does not understand, and would send "two words" to "two".
    is_whole = "<" in address or "(" in address or not re.search(r"\s", address.strip())
    if len(address.strip().splitlines()) > 1 or not (is_whole and _PLAIN_ADDRESS.fullmatch(plain)):
        raise AirflowException(
            f"{address!r:.200} is not an email address. Write name@example.com or Name <name@example.com>."
        )
    return name, plain


def _header(value: object) -> str | Header:
    """One line, encoded if a reader would otherwise take any of it for an encoding."""
    text = storable(" ".join(str(value).splitlines()).strip())
    return text if text.isascii() and "=?" not in text else Header(text, "utf-8")


def _changed(section: str, key: str) -> str | None:
    """The file that Airflow generates spells out every default, so a default there is no choice."""
    value = conf.given(section, key)
    return value if value and value != DEFAULTS[section][key] else None


def _connection(conn_id: str | None) -> Connection:
    try:
        return Connection.get(conn_id) if conn_id else Connection()
    except AirflowNotFoundException:
        if conn_id != "smtp_default":
            raise
        return Connection(conn_id)


def _server(connection: Connection) -> _Server:
    """Airflow 2 finds the server in the [smtp] section. Airflow 3 finds it in the connection."""
    if connection.host and not (_changed("smtp", "smtp_host") or _changed("smtp", "smtp_port")):
        extra = connection.extra_dejson
        use_ssl, starttls = (
            str(extra.get(name)).lower() not in ("true", "1") for name in ("disable_ssl", "disable_tls")
        )
        return _Server(
            connection.host,
            connection.port,
            use_ssl,
            starttls,
            extra.get("ssl_context") or conf.get("email", "ssl_context"),
            float(extra.get("timeout", 30)),
            int(extra.get("retry_limit", 5)),
            f"disable_ssl and disable_tls in the extra of the connection {connection.conn_id!r}",
        )
    if not (conf.given("smtp", "smtp_host") or conf.given("smtp", "smtp_port")):
        raise AirflowConfigException(
            "No SMTP server is set. Set AIRFLOW__SMTP__SMTP_HOST, "
            f"or give the connection {connection.conn_id or 'smtp_default'!r} a host."
        )
    return _Server(
        conf.get("smtp", "smtp_host"),
        conf.getint("smtp", "smtp_port"),
        conf.getboolean("smtp", "smtp_ssl"),
        conf.getboolean("smtp", "smtp_starttls"),
        conf.get("email", "ssl_context"),
        conf.getfloat("smtp", "smtp_timeout"),
        conf.getint("smtp", "smtp_retry_limit"),
        "smtp_ssl and smtp_starttls in the [smtp] section",
    )


async def _deliver(
    server: _Server, login: tuple[str | None, str | None], sender: str, recipients: list[str], message: bytes
) -> Mapping[str, object]:
    """Return the recipients that the server refused, if it took any."""
    if server.ssl_context not in ("default", "none"):
        raise AirflowConfigException(f"ssl_context is {server.ssl_context!r}, which must be default or none.")
    client = aiosmtplib.SMTP(
        hostname=server.host,
        port=server.port,
        use_tls=server.use_ssl,
        start_tls=server.starttls and not server.use_ssl,
        validate_certs=server.ssl_context == "default",
        timeout=server.timeout,
    )
    transport: Any = None
    try:
        await _connect(client, server.retry_limit)
        transport = client.transport
        async with client:
            if login[0] and login[1]:
                await client.login(login[0], login[1])
            return (await client.sendmail(sender, recipients, message))[0]
    except (aiosmtplib.SMTPException, OSError) as error:
        is_tls = isinstance(error.__cause__ or error, ssl.SSLError) or "TLS" in str(error)
        hint = f" Check the server's certificate, and {server.mend}." if is_tls else ""
        raise AirflowException(
            f"Cannot send email through {server.host}:{client.port}: {str(error).rstrip('.')}.{hint}"
        ) from error
    finally:
        client.close()
        if transport is not None:  # the loop ends now, too soon for TLS to take its leave
            transport.abort()
        await asyncio.sleep(0)


async def _connect(client: aiosmtplib.SMTP, retries: int) -> None:
    """Only a server that hangs up before it is given the message is tried again, so none arrives twice."""
    for left in range(max(retries, 0), -1, -1):
        try:
            await client.connect()
            return
        except (aiosmtplib.SMTPConnectError, aiosmtplib.SMTPServerDisconnected) as error:
            if not (left and isinstance(error.__cause__ or error, aiosmtplib.SMTPServerDisconnected)):
                raise
