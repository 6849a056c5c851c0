"""Where Airflow 2, Airflow 3 and the native API give different answers to the same DAG."""

from msgspec import Struct

from .states import TriggerRule


class Dialect(Struct, frozen=True):
    name: str
    airflow: int | None
    """The major version of Airflow whose answers it gives."""
    intervals: bool
    """A bare cron or timedelta means data intervals, not a run at each tick."""
    catchup: bool
    lacks_rules: frozenset[TriggerRule] = frozenset()


AIRFLOW_2 = Dialect(
    "airflow2", 2, intervals=True, catchup=True, lacks_rules=frozenset({TriggerRule.ALL_DONE_MIN_ONE_SUCCESS})
)
AIRFLOW_3 = Dialect(
    "airflow3",
    3,
    intervals=False,
    catchup=False,
    lacks_rules=frozenset({TriggerRule.DUMMY, TriggerRule.NONE_FAILED_OR_SKIPPED}),
)
NATIVE = Dialect("native", None, intervals=True, catchup=False)
RELEASES = {2: "2.11.2", 3: "3.3.2"}
"""The release of Airflow that we say we are, for each major version."""
