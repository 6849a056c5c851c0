"""Which of Tideloop's objects stands behind each of Airflow's names, for 1.10, 2 and 3."""

from .provider_names import ROWS as _PROVIDER_ROWS

_ERRORS = """
    AirflowException AirflowSkipException AirflowFailException AirflowSensorTimeout AirflowTaskTimeout
    AirflowTaskTerminated AirflowRescheduleException AirflowNotFoundException AirflowBadRequest
    AirflowConfigException AirflowDagCycleException AirflowTimetableInvalid DuplicateTaskIdFound
    TaskDeferred TaskDeferralError TaskDeferralTimeout ParamValidationError TaskNotFound=AirflowNotFoundException
    DagNotFound DagRunAlreadyExists=AlreadyExists XComNotFound DagRunNotFound=AirflowNotFoundException
    TaskInstanceNotFound=AirflowNotFoundException AirflowDagDuplicatedIdException=DefinitionError
    AirflowPluginException=DefinitionError
"""
_STANDARD, _ORM, _ASSETS = "providers.standard", "engine.compat.orm", "engine.authoring.assets"

# Each row: our module; its names, as `Airflow's=ours` where the two differ; the modules below `airflow`
# that offer them, with `.` for `airflow` itself.
_ROWS = [
    ("engine.authoring.dag", "DAG=Airflow2DAG", ". models models.dag"),
    ("engine.authoring.dag", "DAG=Airflow3DAG", "sdk sdk.definitions.dag"),
    ("engine.authoring.dag", "check_cycle test_cycle=check_cycle", "utils.dag_cycle_tester"),
    ("engine.authoring.decorators", "dag=airflow2_dag", "decorators models.dag"),
    ("engine.authoring.decorators", "dag=airflow3_dag", "sdk sdk.definitions.dag"),
    (
        "engine.authoring.decorators",
        "task task_group setup teardown",
        "decorators sdk sdk.definitions.decorators",
    ),
    ("engine.authoring.decorators", "task", "operators.python"),
    (
        "engine.authoring.operator",
        "BaseOperator",
        "models models.baseoperator operators models.operator sdk sdk.bases.operator",
    ),
    (
        "engine.authoring.operator",
        "LoggingMixin",
        ". utils.log.logging_mixin sdk.definitions._internal.logging_mixin",
    ),
    ("engine.authoring.arguments", "apply_defaults", "utils utils.decorators"),
    ("engine.authoring.arguments", "NOTSET ArgNotSet", "utils.types sdk.definitions._internal.types"),
    (
        "engine.authoring.edges",
        "chain chain_linear cross_downstream",
        "models.baseoperator utils.helpers sdk sdk.bases.operator",
    ),
    ("engine.authoring.edges", "Label EdgeModifier", "utils.edgemodifier sdk sdk.definitions.edges"),
    ("engine.authoring.task_group", "TaskGroup", "utils.task_group sdk sdk.definitions.taskgroup"),
    ("engine.authoring.params", "Param ParamsDict", "models models.param sdk sdk.definitions.param"),
    ("engine.authoring.placeholders", "XComArg", ". models.xcom_arg sdk sdk.definitions.xcom_arg"),
    (
        "engine.authoring.placeholders",
        "literal=LiteralValue LiteralValue",
        "utils.template template.templater sdk.definitions._internal.templater sdk",
    ),
    ("engine.authoring.host", "Context", "utils.context sdk sdk.definitions.context"),
    (
        "engine.authoring.host",
        "get_current_context",
        f"operators.python {_STANDARD}.operators.python sdk sdk.definitions.context",
    ),
    (
        "engine.authoring.host",
        "mask_secret",
        "utils.log.secrets_masker sdk.log sdk.execution_time.secrets_masker",
    ),
    ("engine.authoring.variables", "Variable", "models models.variable sdk sdk.definitions.variable"),
    ("engine.authoring.connections", "Connection", "models models.connection sdk sdk.definitions.connection"),
    ("engine.authoring.connections", "BaseHook", "hooks hooks.base hooks.base_hook sdk sdk.bases.hook"),
    ("engine.loading.dagbag", "DagBag", "models models.dagbag dag_processing.dagbag"),
    ("engine.execution.instances", "DagRun", "models models.dagrun"),
    ("engine.execution.instances", "TaskInstanceKey", "models.taskinstance models.taskinstancekey sdk.types"),
    ("engine.execution.instances", "TaskInstance", "sdk sdk.types"),
    (_ORM, "TaskInstance", "models models.taskinstance"),
    (_ORM, "XCom BaseXCom=XCom", "models models.xcom sdk sdk.bases.xcom sdk.execution_time.xcom"),
    (_ORM, "provide_session create_session NEW_SESSION", "utils.session utils.db"),
    (_ORM, "Session engine", "settings"),
    (_ORM, "Client get_current_api_client=Client", "api.client api.client.local_client"),
    (_ORM, "DagModel DagTag", "models models.dag"),
    (_ORM, "Pool", "models models.pool"),
    (_ORM, "Log", "models models.log"),
    (_ORM, "ImportError ParseImportError", "models models.errors"),
    (_ORM, "SlaMiss", "models models.slamiss"),
    (_ORM, "TaskFail", "models models.taskfail"),
    (_ORM, "TaskReschedule", "models models.taskreschedule"),
    (_ORM, "RenderedTaskInstanceFields", "models models.renderedtifields"),
    (_ORM, "Trigger", "models models.trigger"),
    (_ORM, "clear_task_instances", "models models.taskinstance"),
    (_ORM, "DagCode", "models.dagcode"),
    (_ORM, "SerializedDagModel", "models.serialized_dag"),
    (_ORM, "DatasetModel DatasetEvent", "models models.dataset"),
    (_ORM, "AssetModel AssetEvent", "models.asset"),
    (_ORM, "BaseJob Job", "jobs jobs.base_job jobs.job"),
    (
        "engine.execution.other_runs",
        "trigger_dag",
        "api.common.trigger_dag api.common.experimental.trigger_dag",
    ),
    (
        "engine.authoring.mapped",
        "MappedOperator DecoratedMappedOperator=MappedOperator",
        "models models.mappedoperator sdk.definitions.mappedoperator decorators.base sdk.bases.decorator",
    ),
    (_ASSETS, "Dataset", "."),
    (
        _ASSETS,
        "Dataset DatasetAlias=AssetAlias DatasetAll=AssetAll DatasetAny=AssetAny BaseDataset=BaseAsset",
        "datasets",
    ),
    (_ASSETS, "Asset", "."),
    (
        _ASSETS,
        "Asset AssetAlias AssetAll AssetAny AssetRef BaseAsset Dataset Model",
        "sdk sdk.definitions.asset",
    ),
    (_ASSETS, "Metadata", "datasets.metadata sdk sdk.definitions.asset.metadata"),
    (_ASSETS, "DatasetOrTimeSchedule=AssetOrTimeSchedule", "timetables.datasets"),
    (_ASSETS, "AssetOrTimeSchedule", "timetables.assets sdk sdk.definitions.timetables.assets"),
    ("engine.authoring.asset_decorator", "asset=airflow3_asset", "sdk sdk.definitions.asset.decorators"),
    ("engine.compat.oddments", "AssetWatcher", "sdk sdk.definitions.asset"),
    ("engine.compat.storage", "ObjectStoragePath", "io.path sdk sdk.io sdk.io.path"),
    ("engine.execution.kept", "NEVER_EXPIRE", "sdk sdk.execution_time.context"),
    (
        "engine.authoring.policies",
        "RetryAction RetryDecision RetryPolicy RetryRule ExceptionRetryPolicy",
        "sdk sdk.definitions.retry_policy",
    ),
    ("engine.authoring.policies", "PriorityWeightStrategy", "task.priority_strategy"),
    (
        "engine.execution.macros",
        "ds_add ds_format ds_format_locale datetime_diff_for_humans datetime timedelta dateutil json random time uuid",
        "macros sdk.macros sdk.execution_time.macros",
    ),
    ("engine.model.errors", _ERRORS, "exceptions sdk.exceptions"),
    ("engine.model.errors", "AirflowException", "."),
    ("engine.model.records", "XCOM_RETURN_KEY=RETURN_KEY", "models models.xcom utils.xcom"),
    ("engine.model.states", "TaskInstanceState=TaskState DagRunState=RunState", "utils.state sdk"),
    ("engine.model.states", "DagRunType=RunType", "utils.types"),
    ("engine.model.states", "TriggerRule", "utils.trigger_rule task.trigger_rule sdk"),
    ("engine.model.states", "WeightRule", "utils.weight_rule task.weight_rule sdk"),
    ("engine.timetables", "Timetable DagRunInfo DataInterval TimeRestriction", "timetables.base"),
    (
        "engine.timetables",
        "CronDataIntervalTimetable DeltaDataIntervalTimetable",
        "timetables.interval sdk.definitions.timetables.interval sdk",
    ),
    (
        "engine.timetables",
        "CronTriggerTimetable DeltaTriggerTimetable MultipleCronTriggerTimetable",
        "timetables.trigger sdk.definitions.timetables.trigger sdk",
    ),
    ("engine.timetables", "EventsTimetable", "timetables.events sdk.definitions.timetables.events sdk"),
    (
        "engine.timetables",
        "NullTimetable OnceTimetable ContinuousTimetable",
        "timetables.simple sdk.definitions.timetables.simple",
    ),
    ("engine.timetables.cron", "cron_presets=PRESETS", "utils.dates"),
    ("engine.compat.dates", "days_ago", "utils.dates"),
    (
        "engine.compat.dates",
        "utc utcnow datetime parse is_naive is_localized make_aware make_naive convert_to_utc coerce_datetime",
        "utils.timezone sdk.timezone",
    ),
    ("engine.compat.oddments", "State", "utils.state"),
    ("engine.compat.plugins", "AirflowPlugin", "plugins_manager sdk.plugins_manager"),
    ("engine.compat.oddments", "AIRFLOW_HOME DAGS_FOLDER PLUGINS_FOLDER", "settings"),
    ("engine.compat.oddments", "AIRFLOW_HOME", "configuration"),
    ("engine.compat.dates", "TIMEZONE=utc", "settings utils.timezone"),
    (
        "engine.compat.oddments",
        "get_parsing_context=ParsingContext",
        "utils.dag_parsing_context sdk sdk.definitions.context",
    ),
    (
        "engine.model.errors",
        "DuplicateStateError=ArgumentError ExternalDagFailedError ExternalTaskFailedError ExternalTaskGroupFailedError",
        f"{_STANDARD}.exceptions",
    ),
    ("engine.compat.oddments", "__version__=VERSION", "."),
    ("engine.compat.oddments", "version=VERSION", "version"),
    (
        "operators",
        "BashOperator",
        f"operators operators.bash operators.bash_operator {_STANDARD}.operators.bash",
    ),
    (
        "operators",
        "PythonOperator BranchPythonOperator ShortCircuitOperator",
        f"operators operators.python operators.python_operator {_STANDARD}.operators.python",
    ),
    (
        "operators",
        "EmptyOperator DummyOperator=EmptyOperator",
        f"operators operators.empty operators.dummy operators.dummy_operator {_STANDARD}.operators.empty",
    ),
    (
        "operators",
        "BaseBranchOperator BranchMixIn=SkipMixin",
        f"operators.branch operators.branch_operator sdk.bases.branch {_STANDARD}.operators.branch sdk",
    ),
    (
        "operators",
        "PythonVirtualenvOperator ExternalPythonOperator BranchPythonVirtualenvOperator BranchExternalPythonOperator",
        f"operators operators.python operators.python_operator {_STANDARD}.operators.python",
    ),
    ("operators.virtualenv", "is_venv_installed", f"operators.python {_STANDARD}.operators.python"),
    (
        "operators.trigger_run",
        "TriggerDagRunOperator DagRunOrder",
        f"operators operators.trigger_dagrun operators.dagrun_operator {_STANDARD}.operators.trigger_dagrun",
    ),
    (
        "operators.trigger_run",
        "SubDagOperator SkippedStatePropagationOptions",
        "operators operators.subdag operators.subdag_operator",
    ),
    (
        "operators",
        "LatestOnlyOperator",
        f"operators operators.latest_only operators.latest_only_operator {_STANDARD}.operators.latest_only",
    ),
    ("operators", "BranchDateTimeOperator", f"operators.datetime {_STANDARD}.operators.datetime"),
    ("operators", "BranchDayOfWeekOperator", f"operators.weekday {_STANDARD}.operators.weekday"),
    (
        "operators",
        "SkipMixin",
        f"models models.skipmixin sdk.bases.skipmixin {_STANDARD}.utils.skipmixin sdk",
    ),
    ("operators.python", "determine_kwargs", "utils.operator_helpers"),
    (
        "sensors",
        "BaseSensorOperator PokeReturnValue",
        "sensors sensors.base sensors.base_sensor_operator operators.sensors sdk sdk.bases.sensor",
    ),
    ("sensors", "PythonSensor", f"sensors.python contrib.sensors.python_sensor {_STANDARD}.sensors.python"),
    ("sensors.base", "poke_mode_only", "sensors.base sensors.base_sensor_operator sdk.bases.sensor"),
    ("sensors", "BashSensor", f"sensors.bash contrib.sensors.bash_sensor {_STANDARD}.sensors.bash"),
    (
        "sensors",
        "FileSensor",
        f"sensors.filesystem contrib.sensors.file_sensor contrib.operators {_STANDARD}.sensors.filesystem",
    ),
    (
        "sensors",
        "TimeSensor TimeSensorAsync",
        f"sensors sensors.time_sensor operators.sensors {_STANDARD}.sensors.time",
    ),
    (
        "sensors",
        "TimeDeltaSensor TimeDeltaSensorAsync WaitSensor",
        f"sensors sensors.time_delta sensors.time_delta_sensor operators.sensors {_STANDARD}.sensors.time_delta",
    ),
    (
        "sensors",
        "DateTimeSensor DateTimeSensorAsync",
        f"sensors.date_time sensors.date_time_sensor {_STANDARD}.sensors.date_time",
    ),
    (
        "sensors",
        "DayOfWeekSensor",
        f"sensors.weekday contrib.sensors.weekday_sensor {_STANDARD}.sensors.weekday",
    ),
    ("sensors", "WeekDay", f"utils.weekday contrib.utils.weekday {_STANDARD}.utils.weekday"),
    (
        "sensors",
        "ExternalTaskSensor ExternalTaskMarker",
        "sensors sensors.external_task sensors.external_task_sensor operators.sensors "
        f"{_STANDARD}.sensors.external_task",
    ),
    ("sensors", "HttpSensor", "sensors sensors.http_sensor operators.sensors providers.http.sensors.http"),
    (
        "operators",
        "HttpOperator SimpleHttpOperator=HttpOperator",
        "operators operators.http_operator providers.http.operators.http",
    ),
    (
        "engine.authoring.triggers",
        "BaseTrigger TriggerEvent TaskSuccessEvent TaskFailedEvent TaskSkippedEvent",
        "triggers.base",
    ),
    ("sensors", "DateTimeTrigger TimeDeltaTrigger", f"triggers.temporal {_STANDARD}.triggers.temporal"),
    ("sensors", "FileTrigger", f"triggers.file {_STANDARD}.triggers.file"),
    (
        "sensors",
        "WorkflowTrigger DagStateTrigger",
        f"triggers.external_task {_STANDARD}.triggers.external_task",
    ),
    ("operators.hooks", "FSHook", f"hooks.filesystem contrib.hooks.fs_hook {_STANDARD}.hooks.filesystem"),
    ("operators.hooks", "SubprocessHook SubprocessResult", f"hooks.subprocess {_STANDARD}.hooks.subprocess"),
    ("engine.compat.oddments", "RemovedInAirflow3Warning", "exceptions"),
    ("engine.compat.oddments", "get_hostname", "utils.net"),
    (
        "engine.authoring.decorators",
        "task_group",
        "decorators.task_group sdk.definitions.decorators.task_group",
    ),
    ("engine.authoring.decorators", "setup_task=setup teardown_task=teardown", "decorators.setup_teardown"),
    ("sensors", "BaseSensorOperator ExternalTaskSensor HttpSensor TimeDeltaSensor TimeSensor", "operators"),
    ("sensors.triggers", "SuccessTrigger FailureTrigger", "triggers.testing"),
]


def _build() -> dict[str, dict[str, str]]:
    modules: dict[str, dict[str, str]] = {}
    for ours, names, places in [*_ROWS, *_PROVIDER_ROWS]:
        for place in places.split():
            path = f"airflow.{place}".rstrip(".")
            for name in names.split():
                theirs, _, own = name.partition("=")
                modules.setdefault(path, {})[theirs] = f"{ours}:{own or theirs}"
            while path := path.rpartition(".")[0]:
                modules.setdefault(path, {})
    return modules


MODULES = _build()
"""Module, then name, then where ours is."""
