"""The steps by which a test gets a DAG of its own into Airflow's database, in order to run it."""

from __future__ import annotations

from typing import NoReturn, Self

from ..authoring.dag import DAG
from ..authoring.host import configured_host
from ..model.refusals import Refused, refusals
from .serializing import Data, SerializedDAG


class _OnlyRegisters(type):
    def __getattr__(cls, name: str) -> NoReturn:
        raise Refused(
            f"Tideloop does not support {cls.__name__}.{name}. {refusals()['SerializedDagModel']['get']}"
        )


class LazyDeserializedDAG(metaclass=_OnlyRegisters):
    def __init__(self, data: Data) -> None:
        self.data = data
        self.dag = SerializedDAG.from_dict(data)
        self.dag_id = self.dag.dag_id

    @classmethod
    def from_dag(cls, dag: DAG) -> Self:
        lazy = cls(SerializedDAG.to_dict(dag))
        lazy.dag = dag
        return lazy


class SerializedDagModel(metaclass=_OnlyRegisters):
    @staticmethod
    def write_dag(dag: DAG | LazyDeserializedDAG, *_: object, **__: object) -> bool:
        """Register a DAG in a test's store.

        The other arguments name a bundle and a version, of which there is only one here.
        """
        configured_host().adopt_dag(dag.dag if isinstance(dag, LazyDeserializedDAG) else dag)
        return True


class DagBundleModel(metaclass=_OnlyRegisters):
    def __init__(self, *, name: str, version: str | None = None) -> None:
        self.name = name
        self.version = version


class DagBundlesManager(metaclass=_OnlyRegisters):
    def sync_bundles_to_db(self, *, session: object = None) -> None:
        """Do nothing: the DAG folder is the only bundle, and needs no registering."""
