"""The emails that say a task has failed, will be retried or is late. One that cannot be sent changes no state."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from html import escape
from typing import Any

from ...authoring.configuration import conf
from ...authoring.host import Context, current_host, mask_known_secrets
from ...authoring.jinja import environment
from ...model.errors import describe
from ...model.files import read_text
from ...model.requests.attempts import ReportCallbackFailure

_TEMPLATES = {
    "subject_template": "Airflow alert: {{ ti }}",  # people's mail filters match Airflow's subject
    "html_content_template": (
        "<p>The task <b>{{ ti.task_id }}</b> of the DAG <b>{{ ti.dag_id }}</b> failed on try {{ try_number }} "
        "of {{ max_tries + 1 }}, in the run {{ ti.run_id }} on {{ ti.hostname }}.</p>"
        '<p>{{ exception_html }}</p><p><a href="{{ ti.log_url }}">Open its log</a></p>'
    ),
}


async def alert(context: Context) -> None:
    """Mail the task's `email` addresses that it has failed, or will be retried."""
    await _send(context["task"].email, lambda: _compose(context))


async def alert_sla(addresses: str | Iterable[str], subject_text: str, body_text: str) -> None:
    """Mail that tasks have missed their SLA."""
    await _send(
        addresses,
        lambda: (mask_known_secrets(subject_text), f"<pre>{escape(mask_known_secrets(body_text))}</pre>"),
    )


async def _send(addresses: str | Iterable[str], compose: Callable[[], tuple[str, str]]) -> None:
    def send() -> None:
        from .messages import send_email  # It imports smtplib and ssl, which few attempts need.

        send_email(addresses, *compose())

    host = current_host()
    try:
        await host.call(send)
    except Exception as error:
        detail = f"The email to {addresses} was not sent. {describe(error)}"
        host.write(f"{detail}\n")
        host.ask(ReportCallbackFailure("email_failed", detail))


def _compose(context: Context) -> tuple[str, str]:
    """Render an alert's subject and body, from the user's templates if there are any."""
    from markupsafe import Markup

    def masked(value: Any) -> Any:
        """Each value is masked before it is escaped, which would disguise a secret."""
        return value if isinstance(value, Markup) else mask_known_secrets(str(value))

    ti = context["ti"]
    error = context.get("exception")
    names = {
        "exception": error,
        "exception_html": Markup("<br>").join(
            mask_known_secrets(describe(error) if error else "").splitlines()
        ),
        "try_number": ti.try_number,
        "max_tries": ti.max_tries,
    }

    def render(key: str, is_html: bool) -> str:
        env = environment(context["task"].get_dag(), False).overlay(autoescape=is_html, finalize=masked)
        if path := conf.get("email", key, None):
            try:
                return env.from_string(read_text(path)).render({**context, **names})
            except Exception as problem:  # the alert matters more than its looks
                current_host().write(f"The [email] {key} {path} cannot be used. {describe(problem)}\n")
        return env.from_string(_TEMPLATES[key]).render(names, ti=ti)

    return render("subject_template", False), render("html_content_template", True)
