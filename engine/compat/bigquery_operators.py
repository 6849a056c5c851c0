"""BigQueryExecuteQueryOperator, which Google's provider has dropped. It is now a BigQueryInsertJobOperator."""

# The classes come from packages that need not be installed.
# pyright: reportUnknownMemberType=false, reportUnknownVariableType=false

import re
from importlib import import_module
from typing import Any

from ..model.errors import ArgumentError

_InsertJob: Any = import_module("airflow.providers.google.cloud.operators.bigquery").BigQueryInsertJobOperator


class BigQueryExecuteQueryOperator(_InsertJob):
    template_fields = (
        *_InsertJob.template_fields,
        "sql",
        "destination_dataset_table",
        "labels",
        "query_params",
    )
    template_ext = (".sql",)

    def __init__(
        self,
        *,
        sql: str | list[str],
        destination_dataset_table: str | None = None,
        write_disposition: str = "WRITE_EMPTY",
        create_disposition: str = "CREATE_IF_NEEDED",
        allow_large_results: bool = False,
        flatten_results: bool | None = None,
        use_legacy_sql: bool = True,
        udf_config: list[Any] | None = None,
        maximum_billing_tier: int | None = None,
        maximum_bytes_billed: float | None = None,
        schema_update_options: list[str] | None = None,
        query_params: list[Any] | None = None,
        labels: dict[str, str] | None = None,
        priority: str = "INTERACTIVE",
        time_partitioning: dict[str, Any] | None = None,
        range_partitioning: dict[str, Any] | None = None,
        cluster_fields: list[str] | None = None,
        encryption_configuration: dict[str, Any] | None = None,
        api_resource_configs: dict[str, Any] | None = None,
        bigquery_conn_id: str | None = None,
        **kwargs: Any,
    ) -> None:
        if bigquery_conn_id:
            kwargs["gcp_conn_id"] = bigquery_conn_id
        super().__init__(**kwargs | {"configuration": api_resource_configs or {}, "deferrable": False})
        self.sql = sql
        self.destination_dataset_table = destination_dataset_table
        self.labels = labels
        self.query_params = query_params
        self._query = {
            "useLegacySql": use_legacy_sql,
            "priority": priority,
            "userDefinedFunctionResources": udf_config,
            "maximumBillingTier": maximum_billing_tier,
            "maximumBytesBilled": maximum_bytes_billed and str(int(maximum_bytes_billed)),
            "schemaUpdateOptions": schema_update_options,
            "timePartitioning": time_partitioning,
            "rangePartitioning": range_partitioning,
            "clustering": cluster_fields and {"fields": cluster_fields},
            "destinationEncryptionConfiguration": encryption_configuration,
        }
        self._writing = {
            "writeDisposition": write_disposition,
            "createDisposition": create_disposition,
            "allowLargeResults": allow_large_results,
            "flattenResults": flatten_results,
        }

    def execute(self, context: Any) -> Any:
        given: dict[str, Any] = self.configuration
        job_ids: list[Any] = []
        statements = [self.sql] if isinstance(self.sql, str) else self.sql
        for sql in statements:
            query = {**self._query, **self._destination(), "queryParameters": self.query_params, "query": sql}
            query = {name: value for name, value in query.items() if value is not None}
            labels = {"labels": dict(self.labels)} if self.labels else {}
            self.configuration = {**labels, **given, "query": query | given.get("query", {})}
            job_id = self.job_id
            submitted: Any = super().execute(context)
            job_ids.append(submitted)
            self.job_id: str | None = job_id  # each statement is a job of its own
        return job_ids[0] if isinstance(self.sql, str) else job_ids

    def _destination(self) -> dict[str, Any]:
        if not (name := self.destination_dataset_table):
            return {}
        if not (parts := re.fullmatch(r"(?:(.+)[.:])?([^.:]+)\.([^.:]+)", name)):
            raise ArgumentError(f"destination_dataset_table is {name!r}. Write [project.]dataset.table.")
        hooks = import_module("airflow.providers.google.cloud.hooks.bigquery")
        project = parts[1] or self.project_id or hooks.BigQueryHook(gcp_conn_id=self.gcp_conn_id).project_id
        table = {"projectId": project, "datasetId": parts[2], "tableId": parts[3]}
        return {"destinationTable": table, **self._writing}
