"""Email, to a real SMTP server on loopback."""

import asyncio
import email
import json
import ssl
from contextlib import AsyncExitStack
from datetime import timedelta
from email import policy
from types import SimpleNamespace

import pytest
import trustme
from aiosmtpd.smtp import SMTP, AuthResult

from support.project import finish, soon, utc
from support.providers import needs_provider, run_file
from support.real_airflow import needs_airflow, run_on_airflow
from tideloop.engine import DAG, AirflowException, Engine, mask_secret, task
from tideloop.engine.authoring.host import sleep
from tideloop.engine.execution.mail.messages import send_email
from tideloop.operators import EmailOperator

# aiosmtpd warns of its own attribute, and of a login that it does not know to be under TLS.
pytestmark = pytest.mark.filterwarnings("ignore:Session.login_data", "ignore:Requiring AUTH")


class Inbox(list):
    hang_ups = 0

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address.startswith("nobody"):
            return "550 No such user"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        message = email.message_from_bytes(envelope.content, policy=policy.default)
        self.append(
            SimpleNamespace(
                sender=envelope.mail_from,
                to=envelope.rcpt_tos,
                message=message,
                html=message.get_body().get_content(),
                login=session.auth_data,
                is_encrypted=server.transport.get_extra_info("ssl_object") is not None,
            )
        )
        return "250 OK"


@pytest.fixture
async def smtp(monkeypatch, tmp_path):
    """Start a server, with `tls` as "starttls", "ssl" or None, and name it in [smtp] unless told not to."""
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))

    def check(server, session, envelope, mechanism, given):
        return AuthResult(
            success=given.password.decode() in ("hunter22", "größe€"),
            handled=False,
            auth_data=given.login.decode(),
        )

    class Session(SMTP):
        def connection_made(self, transport):
            stack.callback(transport.abort)
            super().connection_made(transport)

    class HangsUp(asyncio.Protocol):
        def connection_made(self, transport):
            transport.close()

    async def start(tls="starttls", in_section=True):
        def protocol():
            if inbox.hang_ups:
                inbox.hang_ups -= 1
                return HangsUp()
            upgrade = context if tls == "starttls" else None
            return Session(
                inbox, hostname="test", tls_context=upgrade, authenticator=check, auth_require_tls=False
            )

        inbox, loop = Inbox(), asyncio.get_running_loop()
        server = await loop.create_server(protocol, "127.0.0.1", 0, ssl=context if tls == "ssl" else None)
        stack.callback(server.close)
        inbox.port = server.sockets[0].getsockname()[1]
        if in_section:
            monkeypatch.setenv("AIRFLOW__SMTP__SMTP_HOST", "127.0.0.1")
            monkeypatch.setenv("AIRFLOW__SMTP__SMTP_PORT", str(inbox.port))
        return inbox

    async with AsyncExitStack() as stack:
        stack.push_async_callback(asyncio.sleep, 0)  # in which the transports close
        yield start


def send(to="a@example.com", subject="s", html="h", **options):
    return asyncio.to_thread(send_email, to, subject, html, **options)


async def test_the_operator_as_airflow_2_configures_it(project, smtp, home):
    inbox = await smtp(in_section=False)
    home.mkdir()
    (home / "airflow.cfg").write_text(
        f"[smtp]\nsmtp_host = 127.0.0.1\nsmtp_port = {inbox.port}\nsmtp_user = me\nsmtp_password = hunter22\n"
        "smtp_mail_from = Zoë <bot@example.com>"
    )
    project.write("<b>{{ dag.dag_id }} é</b>", "body.html", "")
    report = project.write("1,2", 'rés "1".csv', "")
    ran = await run_file(
        project,
        f"""
        from airflow.operators.email_operator import EmailOperator
        with DAG("d", schedule=None):
            EmailOperator(task_id="t", to='"Doe, J" <j@example.com>; nobody@example.com', cc=["c@bücher.example"],
                bcc="hidden@example.com", subject="Größe {{{{ dag.dag_id }}}}", html_content="body.html",
                files=[{str(report)!r}], custom_headers={{"Reply-To": "r@example.com"}})
        """,
    )
    (mail,) = inbox
    assert (mail.sender, mail.login, mail.is_encrypted) == ("bot@example.com", "me", True)
    assert mail.to == ["j@example.com", "c@xn--bcher-kva.example", "hidden@example.com"]
    assert [mail.message[name] for name in ("Subject", "From", "To", "Reply-To")] == [
        "Größe d",
        "Zoë <bot@example.com>",
        '"Doe, J" <j@example.com>, nobody@example.com',
        "r@example.com",
    ]
    assert (mail.html, "hidden" in str(mail.message)) == ("<b>d é</b>", False)
    (attached,) = mail.message.iter_attachments()
    assert (attached.get_filename(), attached.get_content()) == (report.name, b"1,2")
    assert "refused nobody@example.com" in ran.logs["t"]


@pytest.mark.parametrize(
    ("tls", "extra"),
    [
        ("ssl", ""),
        ("starttls", "&disable_ssl=True&disable_tls=False"),
        (None, "&disable_ssl=true&disable_tls=true"),
    ],
)
async def test_the_connection_as_airflow_3_configures_it(smtp, monkeypatch, home, tls, extra):
    inbox = await smtp(tls, in_section=False)
    uri = f"smtp://me:hunter22@127.0.0.1:{inbox.port}?from_email=bot@example.com{extra}"
    monkeypatch.setenv("AIRFLOW_CONN_SMTP_DEFAULT", uri)
    await send()
    assert [(mail.sender, mail.login, mail.is_encrypted) for mail in inbox] == [
        ("bot@example.com", "me", bool(tls))
    ]


async def test_tls_is_required_and_verified_unless_switched_off(smtp, monkeypatch):
    plain = await smtp(None)
    with pytest.raises(AirflowException, match=r"STARTTLS.*smtp_starttls"):
        await send()
    inbox = await smtp()
    monkeypatch.delenv("SSL_CERT_FILE")
    with pytest.raises(
        AirflowException, match=r"CERTIFICATE_VERIFY_FAILED.*set \[email\] ssl_context to none"
    ):
        await send()
    assert not plain and not inbox
    monkeypatch.setenv("AIRFLOW__EMAIL__SSL_CONTEXT", "none")
    await send()
    assert inbox[0].is_encrypted


async def test_a_server_that_hangs_up_is_tried_again_up_to_the_limit(smtp, monkeypatch):
    inbox = await smtp()
    monkeypatch.setenv("AIRFLOW__SMTP__SMTP_RETRY_LIMIT", "2")
    inbox.hang_ups = 2
    await send()
    inbox.hang_ups = 3
    with pytest.raises(AirflowException, match="Cannot send email through 127"):
        await send()
    assert (len(inbox), inbox.hang_ups) == (1, 0)


async def test_text_in_a_header_stays_text(smtp):
    inbox = await smtp()
    await send(subject="a\r\nBcc: x@example.com", custom_headers={"X-Note": "=?utf-8?q?b=0Ac?=\nd"})
    assert [inbox[0].message[name] for name in ("Subject", "Bcc", "X-Note")] == [
        "a Bcc: x@example.com",
        None,
        "=?utf-8?q?b=0Ac?= d",
    ]


async def test_what_cannot_be_sent_says_why(smtp, monkeypatch, closed_port):
    with pytest.raises(AirflowException, match=r"No SMTP server is set\. Set AIRFLOW__SMTP__SMTP_HOST"):
        await send()
    inbox = await smtp()
    for options, words in [
        ({"to": "a@example.com\nBcc: x@example.com"}, "not an email address"),
        ({"to": "two words"}, "not an email address"),
        ({"to": " , "}, "no recipient"),
        ({"to": "nobody@example.com"}, "No such user"),
        ({"custom_headers": {"X\nY": 1}}, "not the name of a header"),
    ]:
        with pytest.raises(AirflowException, match=words):
            await send(**options)
    await send(dryrun=True)
    monkeypatch.setenv("AIRFLOW_CONN_SMTP_DEFAULT", "smtp://me:wrong@")
    with pytest.raises(AirflowException, match="535"):
        await send()
    monkeypatch.setenv("AIRFLOW__SMTP__SMTP_PORT", str(closed_port))
    with pytest.raises(AirflowException, match=f"through 127.0.0.1:{closed_port}"):
        await send()
    assert not inbox


@pytest.mark.parametrize(
    "malformed",
    ["two words", "a@", "@", "a@b@c", "zoë@example.com", "a@ex..com", "a@x.com\nBcc: x@x.com", "<"],
)
async def test_a_malformed_recipient_keeps_the_mail_from_nobody_else(smtp, caplog, malformed):
    inbox = await smtp()
    await send(
        ["a@example.com", malformed, "b@example.com"], cc=[malformed], bcc=[malformed, "c@example.com"]
    )
    (mail,) = inbox
    assert mail.to == ["a@example.com", "b@example.com", "c@example.com"]
    assert (mail.message["To"], mail.message["CC"]) == ("a@example.com, b@example.com", None)
    assert f"{malformed!r} is not an email address" in caplog.text


async def test_a_password_need_not_be_ascii(smtp, monkeypatch):
    inbox = await smtp()
    monkeypatch.setenv("AIRFLOW__SMTP__SMTP_USER", "zoë")
    monkeypatch.setenv("AIRFLOW__SMTP__SMTP_PASSWORD", "größe€")
    await send()
    monkeypatch.setenv("AIRFLOW__SMTP__SMTP_PASSWORD", "größer")
    with pytest.raises(AirflowException, match="535"):
        await send()
    assert [mail.login for mail in inbox] == ["zoë"]


async def test_the_password_can_come_from_a_command(smtp, monkeypatch):
    inbox = await smtp()
    monkeypatch.setenv("AIRFLOW__SMTP__SMTP_USER", "me")
    monkeypatch.setenv("AIRFLOW__SMTP__SMTP_PASSWORD_CMD", "echo hunter22")
    await send()
    assert inbox[0].login == "me"


async def test_the_operator_sends_from_a_test_a_task_and_a_callback(home, smtp):
    inbox = await smtp()

    def mail(subject, **options):
        return EmailOperator(
            task_id="m", to="a@example.com", subject=subject, html_content="h", **options
        ).execute

    await asyncio.to_thread(mail("test", from_email="own@example.com"), {})
    with DAG("d") as dag:

        @task(on_failure_callback=lambda context: mail("callback")(context))
        def fails(**context):
            mail("task")(context)
            raise ValueError

        fails()
    async with Engine(home, [dag]) as engine:
        await finish(engine, "d")
        await engine.wait_until_idle()
    assert [(each.message["Subject"], each.sender) for each in inbox] == [
        ("test", "own@example.com"),
        ("task", "airflow@example.com"),
        ("callback", "airflow@example.com"),
    ]


@pytest.mark.parametrize("executor", ["thread", "process"])
async def test_an_alert_that_is_not_sent_shows_in_the_daemons_log(
    project, smtp, monkeypatch, caplog, executor
):
    await smtp()
    monkeypatch.delenv("SSL_CERT_FILE")
    project.write(f"""
        with DAG("d", schedule=None):
            task(lambda: 1 / 0, task_id="t", email="ops@example.com", executor="{executor}")()
    """)
    async with project.engine() as engine:
        await finish(engine, "d")
        await engine.wait_until_idle()
    (record,) = [each for each in caplog.records if getattr(each, "event", None) == "email_failed"]
    assert (record.name, record.levelname, record.fields["task"]) == ("tideloop", "ERROR", "t")
    assert "ops@example.com was not sent" in record.message
    assert "[email] ssl_context" in record.message


MAILS = [
    {"to": "a@example.com; b@example.com , c@example.com", "cc": "d@example.com", "bcc": ["e@example.com"]},
    {"to": ["Ann <a@example.com>", "nobody@example.com", "root"], "subject": "Größe € " * 20},
    {"html_content": ".\n.one\r\ntwo é\n" + "x" * 3000},
    {"html_content": "café", "mime_charset": "iso-8859-1", "mime_subtype": "alternative"},
    {"html_content": "plain\nFrom here", "mime_charset": "us-ascii"},
    {"files": [__file__], "custom_headers": {"Reply-To": "r@example.com", "X-Priority": "1"}},
    {"conn_id": "absent"},
    {"conn_id": "relay"},
    {"dryrun": True},
]


def as_received(mail):
    headers = {name.lower(): str(value).strip(", ") for name, value in mail.message.items()}
    return {
        "envelope": (mail.sender, mail.to, mail.login, mail.is_encrypted),
        "headers": {name: headers[name] for name in headers.keys() - {"date", "message-id", "content-type"}},
        "type": mail.message.get_content_type(),
        "parts": [
            (part.get_content_type(), part.get_filename(), part["Content-ID"], part.get_content())
            for part in mail.message.iter_parts()
        ],
    }


@needs_airflow(2)
async def test_mail_arrives_as_from_airflow_2(smtp, monkeypatch, tmp_path):
    inbox = await smtp()
    monkeypatch.setenv("AIRFLOW__SMTP__SMTP_MAIL_FROM", "Bot <bot@example.com>")
    monkeypatch.setenv("AIRFLOW__SMTP__SMTP_USER", "me")
    monkeypatch.setenv("AIRFLOW__SMTP__SMTP_PASSWORD", "hunter22")
    monkeypatch.setenv("AIRFLOW_CONN_RELAY", "smtp://other:hunter22@")
    mails = [{"to": "a@example.com", "subject": "s", "html_content": "h"} | mail for mail in MAILS]
    script = f"from airflow.utils.email import send_email\nfor mail in {mails!r}: send_email(**mail)"
    await asyncio.to_thread(run_on_airflow, 2, tmp_path, "-c", script)
    theirs = list(map(as_received, inbox))
    inbox.clear()
    for mail in mails:
        await asyncio.to_thread(send_email, **mail)
    assert len(theirs) == len(MAILS) - 1
    assert list(map(as_received, inbox)) == theirs


SENT = []


def backend(to, subject, html, **options):
    SENT.append((to, subject, options["conn_id"]))


async def test_another_backend_is_given_the_mail(monkeypatch):
    monkeypatch.setenv("AIRFLOW__EMAIL__EMAIL_BACKEND", f"{__name__}.backend")
    await send(["a@example.com", "b@example.com"])
    assert SENT == [("a@example.com, b@example.com", "s", "smtp_default")]


@pytest.mark.parametrize("executor", ["loop", "thread", "process"])
async def test_alerts_of_a_retry_and_a_failure_are_escaped_and_masked(project, smtp, executor):
    inbox = await smtp()
    project.write(f"""
        from airflow.utils.log.secrets_masker import mask_secret
        with DAG("d", schedule=None, default_args={{"email": ["ops@example.com"], "retries": 1, "retry_delay": 0}}):
            @task(executor="{executor}")
            {"async " * (executor == "loop")}def loud():
                mask_secret("a&b<c>")
                raise ValueError("<script>\\na&b<c>")
            loud()
            BashOperator(task_id="quiet", bash_command="false", email_on_retry=False, email_on_failure=False)
    """)
    async with project.engine() as engine:
        await finish(engine, "d")
        await engine.wait_until_idle()
    retry, failure = sorted(inbox, key=lambda mail: mail.html)
    assert retry.message["Subject"].startswith("Airflow alert: <TaskInstance: d.loud manual__")
    assert (retry.to, "try 1 of 2" in retry.html, "try 2 of 2" in failure.html) == (
        ["ops@example.com"],
        True,
        True,
    )
    assert "ValueError: &lt;script&gt;<br>***" in failure.html
    assert "/tasks/loud?try_number=2" in failure.html


async def test_an_alert_takes_the_users_templates_and_never_changes_the_outcome(
    home, smtp, monkeypatch, tmp_path
):
    inbox = await smtp()
    (tmp_path / "body").write_text("<i>{{ exception }} {{ params.note }}</i>")
    monkeypatch.setenv("AIRFLOW__EMAIL__HTML_CONTENT_TEMPLATE", str(tmp_path / "body"))
    monkeypatch.setenv("AIRFLOW__EMAIL__SUBJECT_TEMPLATE", str(tmp_path / "absent"))
    with DAG("d", params={"note": "<b>"}) as dag:

        @task
        def fails():
            mask_secret("a&b<c>")
            raise ValueError("a&b<c>")

        fails.override(email="ops@example.com")()
        fails.override(
            task_id="unsent", email="nobody@example.com", on_failure_callback=lambda _: print("called")
        )()
    async with Engine(home, [dag]) as engine:
        run = await finish(engine, "d")
        await engine.wait_until_idle()
        assert "subject_template" in await engine.log(run, "fails")
        log = await engine.log(run, "unsent")
    assert "was not sent" in log and "called" in log
    assert [(mail.message["Subject"][:13], mail.html) for mail in inbox] == [
        ("Airflow alert", "<i>*** &lt;b&gt;</i>")
    ]


async def test_a_missed_sla_is_mailed(home, smtp, clock):
    inbox = await smtp()
    with DAG("d", schedule="@hourly", start_date=utc(2024, 6, 1, 11)) as dag:

        @task(sla=timedelta(minutes=10), email="ops@example.com")
        async def late():
            await sleep(timedelta(minutes=30))

        late()
    async with Engine(home, [dag], clock=clock):
        await clock.advance(timedelta(minutes=20))
        (mail,) = await soon(lambda: inbox)
        await clock.advance(timedelta(minutes=10))
    assert (mail.to, mail.message["Subject"]) == (["ops@example.com"], "[airflow] SLA miss on DAG=d")
    assert "late on 2024-06-01T11:00:00+00:00" in mail.html


@needs_provider("smtp")
async def test_the_smtp_providers_operator_and_notifier(project, smtp, monkeypatch):
    inbox = await smtp("ssl", in_section=False)
    subject = project.write("about {{ dag.dag_id }}", "subject.txt", "")
    extra = {"from_email": "bot@example.com", "subject_template": str(subject), "disable_tls": True}
    connection = {"conn_type": "smtp", "host": "127.0.0.1", "port": inbox.port, "extra": extra}
    monkeypatch.setenv("AIRFLOW_CONN_SMTP_DEFAULT", json.dumps(connection))
    ran = await run_file(
        project,
        """
        from airflow.providers.smtp.notifications.smtp import SmtpNotifier
        from airflow.providers.smtp.operators.smtp import EmailOperator
        with DAG("d", schedule=None):
            EmailOperator(task_id="t", to="a@example.com", html_content="h",
                on_success_callback=SmtpNotifier(to="b@example.com", subject="{{ ti.task_id }} is done"))
        """,
    )
    assert [mail.message["Subject"] for mail in inbox] == ["about d", "t is done"], ran.logs["t"]
