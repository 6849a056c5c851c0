"""A task that sends an email."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Unpack

from ..engine.authoring.configuration import conf
from ..engine.authoring.host import Context
from ..engine.authoring.operator import BaseOperator

if TYPE_CHECKING:
    from ..engine.authoring.task_types import OperatorArguments

_MESSAGE_OPTIONS = ("files", "cc", "bcc", "mime_subtype", "mime_charset", "custom_headers")


class EmailOperator(BaseOperator):
    template_fields = ("to", "from_email", "subject", "html_content", "files", "cc", "bcc")
    template_fields_renderers: ClassVar[Mapping[str, str]] = {"html_content": "html"}
    template_ext = (".html",)
    ui_color = "#e6faf9"

    def __init__(
        self,
        *,
        to: str | Iterable[str],
        subject: str,
        html_content: str,
        from_email: str | None = None,
        files: Iterable[str] | None = None,
        cc: str | Iterable[str] | None = None,
        bcc: str | Iterable[str] | None = None,
        mime_subtype: str = "mixed",
        mime_charset: str = "utf-8",
        conn_id: str | None = None,
        custom_headers: Mapping[str, Any] | None = None,
        **kwargs: Unpack[OperatorArguments],
    ) -> None:
        super().__init__(**kwargs)
        self.to = to
        self.subject = subject
        self.html_content = html_content
        self.from_email = from_email
        self.files = files or []
        self.cc = cc
        self.bcc = bcc
        self.mime_subtype = mime_subtype
        self.mime_charset = mime_charset
        self.conn_id = conn_id
        self.custom_headers = custom_headers

    def execute(self, context: Context) -> None:
        from ..engine.execution.mail import messages

        content = self.to, self.subject, self.html_content
        options: dict[str, Any] = {name: getattr(self, name) for name in _MESSAGE_OPTIONS}
        conn_id = self.conn_id or conf.get("email", "email_conn_id")
        if self.from_email is None:
            messages.send_email(*content, conn_id=conn_id, **options)
        else:  # Airflow 3's argument. It wins over the settings, and always goes by SMTP.
            message, recipients = messages.build_mime_message(self.from_email, *content, **options)
            messages.send_mime_email(self.from_email, recipients, message, conn_id)
