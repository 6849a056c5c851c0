"""Letting a test patch a name where one of Airflow's modules imports it, as in `airflow.operators.email.send_email`."""

from typing import Any

from ..model.lookup import by_name

_BASH_HOOK = "operators.bash"
_HTTP_HOOK = "operators.http_hook"
_MAIL = "engine.execution.mail.messages"
READ_FROM = {
    "airflow.operators.bash.SubprocessHook": _BASH_HOOK,
    "airflow.providers.standard.operators.bash.SubprocessHook": _BASH_HOOK,
    "airflow.providers.http.operators.http.HttpHook": _HTTP_HOOK,
    "airflow.providers.http.sensors.http.HttpHook": _HTTP_HOOK,
    "airflow.operators.email.send_email": _MAIL,
    "airflow.models.taskinstance.send_email": _MAIL,
    "airflow.utils.email.send_email": _MAIL,
    "airflow.utils.email.send_email_smtp": _MAIL,
    "airflow.utils.email.send_mime_email": _MAIL,
}
"""For each such name, our module in which our code looks it up."""

_originals: dict[tuple[str, str], Any] = {}


def follow_patch(module: str, name: str, value: Any) -> None:
    """Repeat, in our module, an assignment that was made in one of Airflow's."""
    home = READ_FROM.get(f"{module}.{name}")
    if home is not None:
        _originals.setdefault((home, name), getattr(by_name(home), name))
        setattr(by_name(home), name, value)


def follow_removal(module: str, name: str) -> None:
    """Undo a patch in our module.

    `mock` ends a patch by deleting the name, if the module had not looked it up before.
    """
    home = READ_FROM.get(f"{module}.{name}")
    if home is not None and (home, name) in _originals:
        setattr(by_name(home), name, _originals[home, name])
