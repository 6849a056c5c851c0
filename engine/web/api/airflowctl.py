"""The methods and paths that airflowctl 0.1 uses where they are not those of Airflow's schema."""

from . import asset_queues, backfills, system
from .routing import DAG, Routes

routes = Routes("airflowctl")

routes("POST", "/auth/token/cli", 201, prefix="")(system.create_token)
routes("POST", "/backfills/{backfill_id}/pause")(backfills.pause_backfill)
routes("POST", "/backfills/{backfill_id}/unpause")(backfills.unpause_backfill)
routes("POST", "/backfills/{backfill_id}/cancel")(backfills.cancel_backfill)
routes("DELETE", "/assets/{asset_id}/queuedEvents/", 204)(asset_queues.delete_asset_queued_events)
routes("DELETE", f"/assets{DAG}/queuedEvents", 204)(asset_queues.delete_dag_asset_queued_events)
routes("DELETE", f"/assets{DAG}/assets/{{asset_id}}/queuedEvents/", 204)(
    asset_queues.delete_dag_asset_queued_event
)
