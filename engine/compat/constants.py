"""Airflow's constants that files and libraries compute with."""

from datetime import timedelta

from ..authoring.configuration import conf
from ..model.specs import DEFAULT_POOL
from ..model.states import TriggerRule, WeightRule

ID_LEN = 250
TAG_MAX_LEN = 100
MAX_XCOM_SIZE = 49344

XCOM_SKIPMIXIN_KEY = "skipmixin_key"
XCOM_SKIPMIXIN_SKIPPED = "skipped"
XCOM_SKIPMIXIN_FOLLOWED = "followed"
XCOM_RUN_ID = "trigger_run_id"

DEFAULT_OWNER: str = conf.get("operators", "default_owner", "airflow")
DEFAULT_QUEUE: str = conf.get("operators", "default_queue", "default")
DEFAULT_RETRIES = conf.getint("core", "default_task_retries", fallback=0)
DEFAULT_RETRY_DELAY = timedelta(seconds=conf.getint("core", "default_task_retry_delay", fallback=300))
MAX_RETRY_DELAY = conf.getint("core", "max_task_retry_delay", fallback=24 * 60 * 60)
DEFAULT_WEIGHT_RULE = conf.get("core", "default_task_weight_rule", WeightRule.DOWNSTREAM)
DEFAULT_TRIGGER_RULE = TriggerRule.ALL_SUCCESS
DEFAULT_POOL_NAME = DEFAULT_POOL
DEFAULT_POOL_SLOTS = 1
DEFAULT_PRIORITY_WEIGHT = 1
DEFAULT_EXECUTOR = None
DEFAULT_WAIT_FOR_PAST_DEPENDS_BEFORE_SKIPPING = False

_timeout = conf.get("core", "default_task_execution_timeout", None)
DEFAULT_TASK_EXECUTION_TIMEOUT = timedelta(seconds=int(_timeout)) if _timeout else None

# A DAG's `access_control` is written with these.
ACTION_CAN_CREATE = "can_create"
ACTION_CAN_READ = "can_read"
ACTION_CAN_EDIT = "can_edit"
ACTION_CAN_DELETE = "can_delete"
ACTION_CAN_ACCESS_MENU = "menu_access"
DEPRECATED_ACTION_CAN_DAG_READ = "can_dag_read"
DEPRECATED_ACTION_CAN_DAG_EDIT = "can_dag_edit"
DAG_ACTIONS = {ACTION_CAN_READ, ACTION_CAN_EDIT, ACTION_CAN_DELETE}
RESOURCE_DAG = "DAGs"
RESOURCE_DAG_RUN = "DAG Runs"

# The standard provider's `version_compat`, which sees Airflow 3.3 as every provider does.
IS_REACHED = True
IS_AHEAD = False
