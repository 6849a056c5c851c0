"""Arguments and methods that a provider's class has dropped. Each function amends one module as it is imported."""

# The classes come from packages that need not be installed.
# pyright: reportUnknownMemberType=false, reportUnknownVariableType=false

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import cached_property, partial
from importlib import import_module
from typing import Any

from ..authoring.arguments import NOTSET
from ..authoring.connection_uris import base_url_of, join_url
from ..authoring.connections import Connection
from ..authoring.host import current_host, mask_secret
from ..model.errors import ArgumentError


def _replacing(module: Any, name: str) -> Callable[[type], None]:
    """Put the decorated subclass in the place of the provider's class."""

    def replace(kind: type) -> None:
        kind.__name__ = kind.__qualname__ = name
        kind.__module__ = module.__name__
        kind.__doc__ = getattr(module, name).__doc__
        setattr(module, name, kind)

    return replace


def _given(**arguments: Any) -> dict[str, Any]:
    return {name: value for name, value in arguments.items() if value is not NOTSET}


def _is_airflow_2() -> bool:
    host = current_host()
    return (host.context["dag"].tl_dialect.airflow if host.context else host.settings.airflow_version) == 2


def sql_hooks(module: Any) -> None:
    def get_pandas_df(self: Any, sql: Any, parameters: Any = None, **kwargs: Any) -> Any:
        return self.get_df(sql, parameters, df_type="pandas", **kwargs)

    def get_pandas_df_by_chunks(self: Any, sql: Any, parameters: Any = None, **kwargs: Any) -> Any:
        return self.get_df_by_chunks(sql, parameters, df_type="pandas", **kwargs)

    for method in (get_pandas_df, get_pandas_df_by_chunks):
        if not hasattr(module.DbApiHook, method.__name__):
            setattr(module.DbApiHook, method.__name__, method)


class _UnlessAirflow2:
    def __bool__(self) -> bool:
        return not _is_airflow_2()


def postgres_hooks(module: Any) -> None:
    # The provider takes psycopg 3 wherever SQLAlchemy 2 is installed, which on Airflow 2 it never is.
    if getattr(module, "USE_PSYCOPG3", False) and import_module("importlib.util").find_spec("psycopg2"):
        module.USE_PSYCOPG3 = _UnlessAirflow2()

    @_replacing(module, "PostgresHook")
    class _(module.PostgresHook):
        def __init__(self, *args: Any, **kwargs: Any) -> None:
            # `schema` once named the database. Today's hook ignores it, and would write to another one.
            if kwargs.get("schema") not in (None, "public") and _is_airflow_2():
                kwargs.setdefault("database", kwargs["schema"])
            super().__init__(*args, **kwargs)


def _with_token(hook: Any, token: Callable[[], str]) -> None:
    """Make a hook use this token, though today's Slack hooks take theirs from a connection alone."""

    def connection(conn_id: str) -> Connection:
        password = token()
        mask_secret(password)
        return Connection(conn_id, hook.conn_type, password=password)

    hook.get_connection = connection


def _webhook_url(conn_id: str | None, token: str | None) -> str:
    """Join an HTTP connection's address and a token, either of which may be the whole URL."""
    connection = Connection.get(conn_id) if conn_id else Connection()
    rest: str = token or connection.password or connection.extra_dejson.get("webhook_token") or ""
    mask_secret(rest)
    if "://" in rest:
        return rest
    return join_url(base_url_of(connection), rest)


def slack_webhook_hooks(module: Any) -> None:
    @_replacing(module, "SlackWebhookHook")
    class _(module.SlackWebhookHook):
        def __init__(
            self,
            http_conn_id: str | None = None,
            webhook_token: str | None = None,
            message: str | None = None,
            *,
            slack_webhook_conn_id: str | None = None,
            **kwargs: Any,
        ) -> None:
            parts = ("attachments", "blocks", "channel", "username", "icon_emoji", "icon_url", "link_names")
            self._message = {"text": message} | {name: kwargs.pop(name, None) for name in parts}
            conn_id = slack_webhook_conn_id or http_conn_id
            if not conn_id and not webhook_token:
                raise ArgumentError("SlackWebhookHook lacks the argument 'slack_webhook_conn_id'.")
            super().__init__(slack_webhook_conn_id=conn_id, **kwargs)
            if http_conn_id or webhook_token:
                _with_token(self, lambda: _webhook_url(conn_id, webhook_token))

        def execute(self) -> None:
            self.send(**self._message)


def slack_webhook_operators(module: Any) -> None:
    @_replacing(module, "SlackWebhookOperator")
    class _(module.SlackWebhookOperator):
        template_fields = (*module.SlackWebhookOperator.template_fields, "http_conn_id", "webhook_token")

        def __init__(
            self,
            *,
            slack_webhook_conn_id: str | None = None,
            http_conn_id: str | None = None,
            webhook_token: str | None = None,
            link_names: bool = False,
            **kwargs: Any,
        ) -> None:
            super().__init__(slack_webhook_conn_id=slack_webhook_conn_id, **kwargs)
            if not (slack_webhook_conn_id or http_conn_id or webhook_token):
                raise ArgumentError(f"The task {self.task_id!r} lacks the argument 'slack_webhook_conn_id'.")
            self.http_conn_id = None if slack_webhook_conn_id else http_conn_id
            self.webhook_token = webhook_token
            self.link_names = link_names

        @cached_property
        def hook(self) -> Any:
            hook = module.SlackWebhookHook(
                self.http_conn_id,
                self.webhook_token,
                slack_webhook_conn_id=self.slack_webhook_conn_id,
                proxy=self.proxy,
                timeout=self.timeout,
                retry_handlers=self.retry_handlers,
            )
            if self.link_names:
                hook.send = partial(hook.send, link_names=1)
            return hook


def slack_hooks(module: Any) -> None:
    @_replacing(module, "SlackHook")
    class _(module.SlackHook):
        def __init__(self, token: str | None = None, **kwargs: Any) -> None:
            super().__init__(**kwargs)
            if token:
                _with_token(self, lambda: token)


def slack_operators(module: Any) -> None:
    for name in ("SlackAPIOperator", "SlackAPIPostOperator", "SlackAPIFileOperator"):
        base: Any = getattr(module, name)

        @_replacing(module, name)
        class _(base):
            template_fields = (*base.template_fields, "token")

            def __init__(self, *, token: str | None = None, **kwargs: Any) -> None:
                super().__init__(**kwargs)
                self.token = token

            def execute(self, context: Any) -> Any:
                if token := self.token:
                    _with_token(self.hook, lambda: token)
                return super().execute(context)


def docker_operators(module: Any) -> None:
    def mount(volume: str) -> Any:
        source, target, *options = volume.split(":")
        kind = "bind" if source.startswith("/") else "volume"
        return module.Mount(target, source, kind, read_only="ro" in ",".join(options).split(","))

    @_replacing(module, "DockerOperator")
    class _(module.DockerOperator):
        def __init__(
            self,
            *,
            auto_remove: Any = "never",
            volumes: Iterable[str] | None = None,
            xcom_push: Any = NOTSET,
            skip_exit_code: Any = NOTSET,
            **kwargs: Any,
        ) -> None:
            if volumes:
                kwargs["mounts"] = [*(kwargs.get("mounts") or ()), *map(mount, volumes)]
            if isinstance(auto_remove, bool):
                auto_remove = "success" if auto_remove else "never"
            renamed = _given(do_xcom_push=xcom_push, skip_on_exit_code=skip_exit_code)
            super().__init__(auto_remove=auto_remove, **renamed | kwargs)


def kubernetes_operators(module: Any) -> None:
    def requirements(resources: Any) -> Any:
        """Convert Airflow 1.10's dict, with keys such as `request_memory`, to Kubernetes' own class."""
        if not hasattr(resources, "items"):
            return resources
        found: dict[str, dict[str, Any]] = {"requests": {}, "limits": {}}
        for key, amount in resources.items():
            side, _, what = key.partition("_")
            if key in found:
                found[key] |= amount
            elif f"{side}s" in found and what:
                found[f"{side}s"]["nvidia.com/gpu" if what == "gpu" else what.replace("_", "-")] = amount
            else:
                raise ArgumentError(f"{key!r} in resources is no request or limit. Use container_resources.")
        return module.k8s.V1ResourceRequirements(**found)

    @_replacing(module, "KubernetesPodOperator")
    class _(module.KubernetesPodOperator):
        def __init__(
            self,
            *,
            resources: Any = None,
            xcom_push: Any = NOTSET,
            node_selectors: Any = NOTSET,
            is_delete_operator_pod: bool | None = None,
            **kwargs: Any,
        ) -> None:
            renamed = _given(do_xcom_push=xcom_push, node_selector=node_selectors)
            if resources:
                renamed["container_resources"] = requirements(resources)
            if is_delete_operator_pod is not None:
                renamed["on_finish_action"] = "delete_pod" if is_delete_operator_pod else "keep_pod"
            super().__init__(**renamed | kwargs)
