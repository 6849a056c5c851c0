"""The names that provider packages need of Airflow, in rows as in `names`, and what we add to those packages."""

VERSION_FOR_PROVIDERS = "3.3.2"
"""Whatever a DAG file is told. Under an older version they would reach for Airflow's database."""

_HELPERS, _AROUND = "engine.compat.helpers", "engine.compat.surroundings"
_DECORATORS = "operators.provider_decorators"

ROWS: list[tuple[str, str, str]] = [
    ("engine.authoring.configuration", "conf", "configuration settings sdk sdk.configuration"),
    ("engine.authoring.configuration", "AirflowConfigParser=Configuration", "configuration"),
    ("engine.authoring.configuration", "import_string", "utils.module_loading sdk.module_loading"),
    ("engine.model.errors", "AirflowConfigException", "configuration"),
    ("engine.authoring.notifiers", "BaseNotifier", "notifications.basenotifier sdk sdk.bases.notifier"),
    (
        "engine.execution.smtp",
        "send_email send_email_smtp build_mime_message get_email_address_list "
        "send_mime_email send_MIME_email=send_mime_email",
        "utils.email",
    ),
    ("operators.email", "EmailOperator", "operators operators.email operators.email_operator"),
    ("engine.authoring.triggers", "BaseEventTrigger StartTriggerArgs", "triggers.base"),
    ("engine.compat.registry", "ProvidersManager", "providers_manager"),
    (
        "engine.compat.registry",
        "ProvidersManagerTaskRuntime=ProvidersManager",
        "sdk.providers_manager_runtime",
    ),
    (
        _HELPERS,
        "chunks exactly_one at_most_one merge_dicts prune_dict validate_key convert_camel_to_snake",
        "utils.helpers",
    ),
    (_HELPERS, "qualname iter_namespace", "utils.module_loading sdk.module_loading"),
    (_HELPERS, "to_boolean", "utils.strings"),
    (_HELPERS, "patch_environ", "utils.process_utils"),
    (_HELPERS, "timeout", "utils.timeout sdk.execution_time.timeout"),
    (_HELPERS, "is_arg_set SET_DURING_EXECUTION", "sdk.definitions._internal.types"),
    (_HELPERS, "context_merge", "utils.context sdk.definitions.context"),
    (_HELPERS, "KeywordParameters", "utils.operator_helpers sdk.bases.decorator"),
    # The provider's own module would also import Airflow's API server.
    ("engine.authoring.assets", "Asset AssetAlias AssetAll AssetAny", "providers.common.compat.assets"),
    (
        _HELPERS,
        "context_to_airflow_vars AIRFLOW_VAR_NAME_FORMAT_MAPPING DEFAULT_FORMAT_PREFIX",
        "utils.operator_helpers sdk.execution_time.context",
    ),
    (_HELPERS, "as_flattened_list", "utils.helpers"),
    (_HELPERS, "add_deprecated_classes", "utils.deprecation_tools"),
    (_AROUND, "renew_from_kt get_kerberos_principal", "security.kerberos"),
    (_AROUND, "get_components replace_hostname_pattern", "security.utils"),
    (_AROUND, "AirflowContextDeprecationWarning=AirflowProviderDeprecationWarning", "utils.context"),
    (_HELPERS, "redact", "utils.log.secrets_masker sdk.log sdk.execution_time.secrets_masker"),
    (
        _AROUND,
        "AirflowOptionalProviderFeatureException AirflowProviderDeprecationWarning",
        "exceptions sdk.exceptions",
    ),
    (
        _AROUND,
        "BaseOperatorLink",
        "models models.baseoperator models.baseoperatorlink sdk sdk.bases.operatorlink",
    ),
    (_AROUND, "pod_mutation_hook", "settings"),
    (
        _DECORATORS,
        "DecoratedOperator task_decorator_factory get_unique_task_id",
        "decorators.base sdk.bases.decorator",
    ),
    (
        "engine.authoring.decorators",
        "TaskDecorator=TaskDecorators",
        "decorators decorators.base sdk.bases.decorator",
    ),
    ("operators.python", "determine_kwargs", "sdk.bases.decorator"),
    (_DECORATORS, "BaseAsyncOperator", "sdk sdk.bases.operator"),
    (
        _DECORATORS,
        "write_python_script",
        "utils.python_virtualenv providers.standard.utils.python_virtualenv",
    ),
    (_AROUND, "Stats", "stats sdk.observability.stats"),
    (_AROUND, "NoOpCollector get_hook_lineage_collector=NoOpCollector", "lineage.hook sdk.lineage"),
]

AMENDED = {
    f"airflow.providers.{module}": f"engine.compat.amendments:{function}"
    for module, function in {
        "cncf.kubernetes.operators.pod": "kubernetes_operators",
        "common.sql.hooks.sql": "sql_hooks",
        "docker.operators.docker": "docker_operators",
        "postgres.hooks.postgres": "postgres_hooks",
        "slack.hooks.slack": "slack_hooks",
        "slack.hooks.slack_webhook": "slack_webhook_hooks",
        "slack.operators.slack": "slack_operators",
        "slack.operators.slack_webhook": "slack_webhook_operators",
    }.items()
}
