"""The names that provider packages need, and those that they once had. The rows are as in `names`."""

ROWS: list[tuple[str, str, str]] = [
    ("engine.authoring.configuration", "conf", "configuration settings sdk sdk.configuration"),
    ("engine.authoring.configuration", "AirflowConfigParser=Configuration", "configuration"),
    ("engine.model.errors", "AirflowConfigException", "configuration"),
    ("engine.authoring.notifiers", "BaseNotifier", "notifications.basenotifier sdk sdk.bases.notifier"),
    (
        "engine.execution.smtp",
        "send_email send_email_smtp build_mime_message get_email_address_list "
        "send_mime_email send_MIME_email=send_mime_email",
        "utils.email",
    ),
    ("operators.email", "EmailOperator", "operators operators.email operators.email_operator"),
]
