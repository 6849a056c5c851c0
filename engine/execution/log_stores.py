"""Writing and reading remote logs with the providers' hooks, under the names that Airflow gives them.

The providers' own log handlers are not used: they hide a failure, and add to a log again when they are retried.
"""

from __future__ import annotations

import os
import posixpath
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Protocol

from ..authoring.configuration import conf
from ..imports.dotted_paths import import_string
from ..model.errors import AirflowConfigException, describe
from ..model.instants import maybe_datetime, to_datetime
from ..model.remote_logs import LogStore, log_store
from ..model.requests.errands import TryLog
from ..model.settings import Settings


class _Objects(Protocol):
    """A folder in an object store."""

    def get(self, name: str) -> bytes:
        """Read an object. One that does not exist is empty."""
        ...

    def put(self, name: str, data: bytes) -> None: ...


class RemoteLogFolder:
    def __init__(self, settings: Settings) -> None:
        options = settings.airflow
        store = log_store(options)
        self._objects: _Objects = _STORES[store](options.remote_base_log_folder, options.remote_log_conn_id)

    def upload(self, log: TryLog) -> None:
        """Store a log. Doing that twice changes nothing, and what the remote log has already is never lost."""
        name = remote_name(log)
        local = Path(log.path).read_bytes()
        remote = self._objects.get(name)
        if not remote.endswith(local):
            self._objects.put(name, local if local.startswith(remote) else remote + local)

    def fetch(self, log: TryLog) -> None:
        data = self._objects.get(remote_name(log))
        Path(log.path).write_bytes(data)


def remote_name(log: TryLog) -> str:
    """Fill in `log_filename_template`, which is Jinja or else a format string."""
    from jinja2 import StrictUndefined
    from jinja2.sandbox import SandboxedEnvironment

    run = log.run
    date = to_datetime(run.date)
    ids = {"dag_id": run.dag_id, "run_id": run.run_id, "task_id": log.task_id}
    ids |= {"map_index": log.map_index, "try_number": log.try_number}
    dates = {
        "logical_date": date,
        "execution_date": date,
        "data_interval_start": maybe_datetime(run.interval_start),
        "data_interval_end": maybe_datetime(run.interval_end),
    }
    template = conf.get("logging", "log_filename_template")
    try:
        if "{{" not in template:
            return template.format(
                **ids, **{name: at.isoformat() if at else "" for name, at in dates.items()}
            )
        ti = SimpleNamespace(**ids, **dates)
        stamps = {"ts": date.isoformat(), "ds": date.date().isoformat(), "ts_nodash": f"{date:%Y%m%dT%H%M%S}"}
        environment = SandboxedEnvironment(undefined=StrictUndefined)
        return environment.from_string(template).render(ids | dates | stamps, ti=ti, task_instance=ti)
    except Exception as error:
        raise AirflowConfigException(
            f"[logging] log_filename_template cannot be filled in. {describe(error)}"
        ) from None


def _bucket_and_prefix(folder: str) -> tuple[str, str]:
    bucket, _, prefix = folder.partition("://")[2].partition("/")
    return bucket, prefix


class _S3:
    def __init__(self, folder: str, conn_id: str) -> None:
        self._bucket, self._prefix = _bucket_and_prefix(folder)
        hook = import_string("airflow.providers.amazon.aws.hooks.s3.S3Hook")
        self._client = hook(aws_conn_id=conn_id or hook.default_conn_name).get_conn()
        self._extra: dict[str, str] = {}
        if conf.getboolean("logging", "encrypt_s3_logs"):
            self._extra["ServerSideEncryption"] = "AES256"
        if policy := conf.get("aws", "s3_task_handler_acl_policy", fallback=None):
            self._extra["ACL"] = policy

    def get(self, name: str) -> bytes:
        try:
            return self._client.get_object(**self._address(name))["Body"].read()
        except self._client.exceptions.NoSuchKey:
            return b""

    def put(self, name: str, data: bytes) -> None:
        self._client.put_object(**self._address(name), Body=data, **self._extra)

    def _address(self, name: str) -> dict[str, str]:
        return {"Bucket": self._bucket, "Key": posixpath.join(self._prefix, name)}


class _GCS:
    def __init__(self, folder: str, conn_id: str) -> None:
        bucket, self._prefix = _bucket_and_prefix(folder)
        if conn_id:
            client = import_string("airflow.providers.google.cloud.hooks.gcs.GCSHook")(conn_id).get_conn()
        else:
            if key_file := conf.get("logging", "google_key_path"):
                os.environ["GOOGLE_APPLICATION_CREDENTIALS"] = key_file
            client = import_string("google.cloud.storage.Client")()
        self._bucket = client.bucket(bucket)

    def get(self, name: str) -> bytes:
        try:
            return self._blob(name).download_as_bytes()
        except import_string("google.api_core.exceptions.NotFound"):
            return b""

    def put(self, name: str, data: bytes) -> None:
        self._blob(name).upload_from_string(data, content_type="text/plain")

    def _blob(self, name: str) -> Any:
        return self._bucket.blob(posixpath.join(self._prefix, name))


class _Wasb:
    def __init__(self, folder: str, conn_id: str) -> None:
        self._prefix = folder.removeprefix("wasb://")
        self._container = conf.get(
            "azure_remote_logging", "remote_wasb_log_container", fallback="airflow-logs"
        )
        hook = import_string("airflow.providers.microsoft.azure.hooks.wasb.WasbHook")
        self._hook = hook(wasb_conn_id=conn_id or hook.default_conn_name)

    def get(self, name: str) -> bytes:
        try:
            return self._hook.download(self._container, posixpath.join(self._prefix, name)).readall()
        except import_string("azure.core.exceptions.ResourceNotFoundError"):
            return b""

    def put(self, name: str, data: bytes) -> None:
        self._hook.upload(self._container, posixpath.join(self._prefix, name), data, overwrite=True)


_STORES = {LogStore.S3: _S3, LogStore.GCS: _GCS, LogStore.WASB: _Wasb}
