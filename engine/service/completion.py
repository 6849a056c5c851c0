"""Completing DAG ids in a shell. It reads the store itself, since a Tab must not start an engine or load a file."""

from ..model.errors import TideloopError
from ..model.settings import load_settings
from ..store.offline import stored_dag_ids


def complete_dag_id(start: str) -> list[str]:
    """Return the stored DAG ids that begin with `start`. A home that cannot be read has none."""
    try:
        known = stored_dag_ids(load_settings().store_file)
    except TideloopError:
        return []
    return [dag_id for dag_id in known if dag_id.startswith(start)]
