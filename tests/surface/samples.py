"""One object of each class that DAG authors build on, made through Airflow's own import paths.

This runs on real Airflow, to record the answers, and on Tideloop, to compare with them.
"""

import os
from datetime import UTC, datetime, time, timedelta
from importlib import import_module
from unittest.mock import patch

START = datetime(2024, 1, 1, tzinfo=UTC)
STANDARD = {2: "airflow", 3: "airflow.providers.standard"}
EITHER = {"follow_task_ids_if_true": "last", "follow_task_ids_if_false": "last"}


def answer():
    return "last"


# For each class: its module below the standard package, and the arguments that it needs.
TASKS = {
    "BashOperator": ("operators.bash", {"bash_command": "echo hello"}),
    "EmptyOperator": ("operators.empty", {}),
    "PythonOperator": ("operators.python", {"python_callable": answer}),
    "BranchPythonOperator": ("operators.python", {"python_callable": answer}),
    "ShortCircuitOperator": ("operators.python", {"python_callable": answer}),
    "PythonVirtualenvOperator": ("operators.python", {"python_callable": answer}),
    "BranchPythonVirtualenvOperator": ("operators.python", {"python_callable": answer}),
    "ExternalPythonOperator": ("operators.python", {"python_callable": answer, "python": "/usr/bin/python3"}),
    "BranchExternalPythonOperator": (
        "operators.python",
        {"python_callable": answer, "python": "/usr/bin/python3"},
    ),
    "BaseBranchOperator": ("operators.branch", {}),
    "BranchDateTimeOperator": ("operators.datetime", {**EITHER, "target_lower": START, "target_upper": None}),
    "BranchDayOfWeekOperator": ("operators.weekday", {**EITHER, "week_day": "Monday"}),
    "LatestOnlyOperator": ("operators.latest_only", {}),
    "TriggerDagRunOperator": ("operators.trigger_dagrun", {"trigger_dag_id": "other"}),
    "BashSensor": ("sensors.bash", {"bash_command": "true"}),
    "PythonSensor": ("sensors.python", {"python_callable": answer}),
    "FileSensor": ("sensors.filesystem", {"filepath": "/etc/passwd"}),
    "DateTimeSensor": ("sensors.date_time", {"target_time": START}),
    "DateTimeSensorAsync": ("sensors.date_time", {"target_time": START}),
    "TimeSensor": ("sensors.time", {"target_time": time(0)}),
    "TimeSensorAsync": ("sensors.time", {"target_time": time(0)}),
    "TimeDeltaSensor": ("sensors.time_delta", {"delta": timedelta(0)}),
    "TimeDeltaSensorAsync": ("sensors.time_delta", {"delta": timedelta(0)}),
    "WaitSensor": ("sensors.time_delta", {"time_to_wait": 0}),
    "DayOfWeekSensor": ("sensors.weekday", {"week_day": "Monday", "use_task_logical_date": True}),
    "ExternalTaskSensor": (
        "sensors.external_task",
        {"external_dag_id": "sample", "external_task_id": "first"},
    ),
    "ExternalTaskMarker": (
        "sensors.external_task",
        {"external_dag_id": "other", "external_task_id": "first"},
    ),
}
ONLY_IN = {"WaitSensor": 3}

# For the other classes: the module in Airflow 2, the module in Airflow 3, and the arguments.
OTHERS = {
    "BaseOperator": ("models", "sdk", {"task_id": "BaseOperator"}),
    "BaseSensorOperator": ("sensors.base", "sdk", {"task_id": "BaseSensorOperator"}),
    "EmailOperator": (
        "operators.email",
        None,
        {"task_id": "EmailOperator", "to": "a@example.com", "subject": "s", "html_content": "h"},
    ),
    "Param": ("models.param", "sdk", {"default": 1, "type": "integer"}),
    "ParamsDict": ("models.param", "sdk.definitions.param", {"dict_obj": {"n": 1}}),
    "Variable": ("models", "sdk", {"key": "k"}),
    "Connection": ("models", "sdk", {"conn_id": "c", "conn_type": "http"}),
    "BaseHook": ("hooks.base", "sdk", {}),
    "PokeReturnValue": ("sensors.base", "sdk", {"is_done": True}),
    "Dataset": ("datasets", None, {"uri": "x://a/b"}),
    "DatasetAlias": ("datasets", None, {"name": "alias"}),
    "Asset": (None, "sdk", {"name": "a", "uri": "x://a/b"}),
    "AssetAlias": (None, "sdk", {"name": "alias"}),
    "FSHook": ("hooks.filesystem", "providers.standard.hooks.filesystem", {"fs_conn_id": "sample"}),
    "CronDataIntervalTimetable": (
        "timetables.interval",
        "timetables.interval",
        {"cron": "@daily", "timezone": "UTC"},
    ),
    "CronTriggerTimetable": (
        "timetables.trigger",
        "timetables.trigger",
        {"cron": "@daily", "timezone": "UTC"},
    ),
    "DeltaDataIntervalTimetable": ("timetables.interval", "timetables.interval", {"delta": timedelta(1)}),
    "NullTimetable": ("timetables.simple", "timetables.simple", {}),
    "OnceTimetable": ("timetables.simple", "timetables.simple", {}),
    "SubprocessHook": ("hooks.subprocess", "providers.standard.hooks.subprocess", {}),
    "DateTimeTrigger": ("triggers.temporal", "providers.standard.triggers.temporal", {"moment": START}),
    "FileTrigger": ("triggers.file", "providers.standard.triggers.file", {"filepath": "/etc/passwd"}),
    "WorkflowTrigger": (
        "triggers.external_task",
        "providers.standard.triggers.external_task",
        {"external_dag_id": "other", "execution_dates": [START]},
    ),
    "DagStateTrigger": (
        "triggers.external_task",
        "providers.standard.triggers.external_task",
        {"dag_id": "other", "states": ["success"], "execution_dates": [START]},
    ),
    "TriggerEvent": ("triggers.base", "triggers.base", {"payload": 1}),
}


def task_classes(version):
    found = {}
    for name, (module, arguments) in TASKS.items():
        if ONLY_IN.get(name, version) == version:
            if (module, version) == ("sensors.time", 2):
                module = "sensors.time_sensor"
            found[name] = getattr(import_module(f"{STANDARD[version]}.{module}"), name), arguments
    return found


def home(version, second, third):
    return import_module(f"airflow.{second if version == 2 else third}")


def build(version):
    """The samples, by the name of their class."""
    decorators = home(version, "decorators", "sdk")
    tasks = task_classes(version)
    bash = tasks["BashOperator"][0]
    found = {}

    class Notifier(home(version, "notifications.basenotifier", "sdk").BaseNotifier):
        def notify(self, context):
            pass

    with (
        patch.dict(os.environ, AIRFLOW_CONN_SAMPLE="fs://"),
        home(version, "models", "sdk").DAG("sample", start_date=START, schedule="@daily") as dag,
    ):
        for name, (kind, arguments) in tasks.items():
            found[name] = kind(task_id=name, **arguments)
        for name, (second, third, arguments) in OTHERS.items():
            if second if version == 2 else third:
                found[name] = getattr(home(version, second, third), name)(**arguments)
        with home(version, "utils.task_group", "sdk").TaskGroup("group") as group:
            member = bash(task_id="member", bash_command="true")
        found["BaseOperator"] >> group >> found["EmptyOperator"]

        @decorators.task_group
        def mapped_group(x):
            bash(task_id="member", bash_command="true")

        found |= {
            "DAG": dag,
            "TaskGroup": group,
            "MappedTaskGroup": mapped_group.expand(x=[1, 2]),
            "MappedOperator": bash.partial(task_id="mapped").expand(bash_command=["true"]),
            "DecoratedOperator": decorators.task(answer)().operator,
            "TaskDecorator": decorators.task(answer),
            "XComArg": member.output,
            "BaseNotifier": Notifier(),
            "Label": home(version, "utils.edgemodifier", "sdk").Label("caption"),
        }
    return found
