"""`airflow.utils.email`: building a message, and sending it."""

from __future__ import annotations

import logging
import os
import re
from collections.abc import Iterable, Mapping
from email.header import Header
from email.message import Message
from email.mime.application import MIMEApplication
from email.mime.multipart import MIMEMultipart
from email.mime.text import MIMEText
from email.utils import formataddr, formatdate, make_msgid, parseaddr
from typing import Any, NamedTuple
from urllib.parse import quote

from ...authoring.configuration import conf
from ...authoring.operator import TASK_LOGGER
from ...model.errors import AirflowException, storable
from .smtp import chosen, find_connection, find_server

Addresses = str | Iterable[str]
_ONE_ADDRESS = re.compile(r'(?:"[^"]*"|[^,;])+')
_PLAIN_ADDRESS = re.compile(r"""([\w!#$%&'*+/=?^`{|}~.-]+|"[ !#-~]+")(@([\w.-]+|\[[\w.:]+\]))?""", re.ASCII)
_HOW_TO_WRITE = "Write name@example.com or Name <name@example.com>."
_log = logging.getLogger(TASK_LOGGER)


class _Mailbox(NamedTuple):
    name: str
    address: str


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
) -> Any:
    """Send through the function that `[email] email_backend` names."""
    # The default is not imported by its name, which exists only while a DAG file is loaded.
    backend = (
        conf.getimport("email", "email_backend") if chosen("email", "email_backend") else send_email_smtp
    )
    return backend(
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
        chosen("smtp", "smtp_mail_from")
        or from_email
        or find_connection(conn_id).extra_dejson.get("from_email")
        or conf.get_default_value("smtp", "smtp_mail_from")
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
    """Build the message, and list everyone to send it to."""
    message: Any = MIMEMultipart(mime_subtype)
    message["Subject"] = _header(subject)
    message["Date"] = formatdate(localtime=True)
    to = get_email_address_list(to)
    cc = get_email_address_list(cc or ())
    bcc = get_email_address_list(bcc or ())
    for name, addresses in (("From", [mail_from] if mail_from else []), ("To", to), ("CC", cc)):
        if mailboxes := list(filter(None, map(_parse, addresses))):
            message[name] = ", ".join(map(formataddr, mailboxes))
    message.attach(MIMEText(storable(str(html_content)), "html", mime_charset))
    for path in [files] if isinstance(files, str) else files or ():
        message.attach(_attachment(path))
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
    """Send a message to every recipient that is well formed and that the server takes. Log the others."""
    sender = _parse(e_from)
    if sender is None:
        raise AirflowException(f"The sender {e_from!r:.200} is not an email address. {_HOW_TO_WRITE}")
    recipients = _recipients(get_email_address_list(e_to))
    if dryrun:
        return
    # smtplib sends bytes as they are, and servers refuse a bare line feed.
    text = re.sub(rb"\r?\n", b"\r\n", mime_msg.as_bytes())
    refused = find_server(conn_id).deliver(sender.address, recipients, text)
    for address, (code, reply) in refused.items():
        _log.warning("The SMTP server refused %s: %s %s", address, code, reply.decode(errors="replace"))
    _log.info("Sent an email to %s.", ", ".join(address for address in recipients if address not in refused))


def get_email_address_list(addresses: Addresses) -> list[str]:
    """List the addresses. In a string, commas and semicolons separate them."""
    texts: list[Any] = [addresses] if isinstance(addresses, str) else list(addresses)
    if not all(isinstance(text, str) for text in texts):
        raise TypeError(f"Email addresses must be strings, not {texts!r:.200}.")
    return [address for text in texts for found in _ONE_ADDRESS.findall(text) if (address := found.strip())]


def _recipients(given: list[str]) -> list[str]:
    """Take the addresses that are well formed. One that is not must not keep the mail from the rest."""
    recipients: list[str] = []
    complaints: list[str] = []
    for text in given:
        if mailbox := _parse(text):
            recipients.append(mailbox.address)
        else:
            complaints.append(f"{text!r:.200} is not an email address.")
    if not recipients:
        raise AirflowException(" ".join(["The email has no recipient.", *complaints, _HOW_TO_WRITE]))
    for complaint in complaints:
        _log.warning("%s It gets no mail. %s", complaint, _HOW_TO_WRITE)
    return recipients


def _parse(text: str) -> _Mailbox | None:
    """Read `name@example.com` or `Name <name@example.com>`, and give None for anything else."""
    text = text.strip()
    # The parser passes over what it does not understand, and would send "two words" to "two".
    has_stray_space = re.search(r"\s", text) and not re.search('[<("]', text)
    if has_stray_space or len(text.splitlines()) > 1:
        return None
    name, address = parseaddr(text)
    user, at, domain = address.partition("@")
    try:
        address = user + at + domain.encode("idna").decode()
    except UnicodeError:
        return None
    return _Mailbox(name, address) if _PLAIN_ADDRESS.fullmatch(address) else None


def _attachment(path: str) -> MIMEApplication:
    name = " ".join(os.path.basename(path).splitlines())
    with open(path, "rb") as file:
        part = MIMEApplication(file.read(), name=name)
    part.add_header("Content-Disposition", "attachment", filename=name)
    part["Content-ID"] = f"<{quote(name, safe=' ')}>"
    return part


def _header(value: object) -> str | Header:
    """One line, encoded if a reader would otherwise take any of it for an encoding."""
    text = storable(" ".join(str(value).splitlines()).strip())
    return text if text.isascii() and "=?" not in text else Header(text, "utf-8")
