"""DAGs that write down their context and ask about their runs."""

import copy
import json
import os
from datetime import UTC, datetime, timedelta

from runtime_notes import IS_3, ask, look, note, walk

if IS_3:
    from airflow.sdk import DAG, Asset, AssetAlias, TaskGroup, get_current_context, task
    from airflow.sdk.execution_time.xcom import XCom
else:
    from airflow import DAG
    from airflow.datasets import Dataset as Asset
    from airflow.datasets import DatasetAlias as AssetAlias
    from airflow.decorators import task
    from airflow.models import DagModel, DagRun, TaskInstance, XCom
    from airflow.operators.python import get_current_context
    from airflow.utils.session import create_session
    from airflow.utils.task_group import TaskGroup

FIRST, SECOND, THIRD = (datetime(2024, 1, day, tzinfo=UTC) for day in (1, 2, 3))
FIRST_RUN = f"scheduled__{FIRST.isoformat()}"
REPORT, ALIAS = Asset("s3://bucket/report"), AssetAlias("reports")
TRIGGERING = "triggering_asset_events" if IS_3 else "triggering_dataset_events"


def looks(place):
    """A callback. Like the tasks, it looks in the second run, which has a past."""
    return lambda context: context["ds"] == "2024-01-02" and look(place, context)


def names(instances):
    return sorted(f"{ti.run_id} {ti.task_id} {ti.map_index} {ti.state}" for ti in instances)


def ask_both(context):
    ti, conn, var = context["ti"], context["conn"], context["var"]
    ask(
        "calls",
        missing_connection=lambda: conn.get("nope"),
        connection_default=lambda: conn.get("nope", {"host": "none"}),
        connection=lambda: [conn.known.host, conn.get("known").port],
        variable=lambda: [var["value"].known, var["json"].known, var["json"].get("known")],
        variable_default=lambda: [var["value"].get("nope", None), var["json"].get("nope", [1])],
        macros=lambda: [
            context["macros"].ds_add("2024-01-31", 1),
            context["macros"].datetime(2024, 1, 1).year,
        ],
        environment=lambda: {name: os.environ[name] for name in sorted(os.environ) if "AIRFLOW_CTX" in name},
        unpacked=lambda: (lambda ds, **_: ds)(**context),
        copied=lambda: copy.copy(context)["ds"],
        interval_as_text=lambda: str(ti.start_date - ti.start_date),
        previous_run=lambda: [ti.get_previous_dagrun(), ti.get_previous_dagrun("failed")],
        previous_ti=lambda: [ti.get_previous_ti().run_id, ti.get_previous_ti(state="failed")],
        same_context=lambda: ti.get_template_context()["ds"],
        one_value=lambda: XCom.get_one(
            key="return_value", dag_id="seeing", task_id="first", run_id=FIRST_RUN
        ),
        inlets=lambda: [len(context["inlet_events"]), list(context["inlet_events"])],
        past_events=lambda: [event.extra for event in context["inlet_events"][REPORT]],
    )


def ask_airflow_3(context):
    ti = context["ti"]

    def past():
        return context["inlet_events"][REPORT]

    ask(
        "calls of Airflow 3",
        is_dict=lambda: isinstance(context, dict),
        merged=lambda: [(context | {"a": 1})["ds"], ({"ds": 1} | context)["ds"], context.copy()["ds"]],
        as_json=lambda: json.loads(json.dumps(context, default=lambda _: None))["ts"],
        task_states=lambda: ti.get_task_states("seeing", run_ids=[FIRST_RUN]),
        group_states=lambda: ti.get_task_states("seeing", task_group_id="group", logical_dates=[FIRST]),
        index_states=lambda: ti.get_task_states("seeing", map_index=1, run_ids=[FIRST_RUN]),
        no_states=lambda: ti.get_task_states("nope"),
        all_instances=lambda: ti.get_ti_count("seeing", run_ids=[FIRST_RUN]),
        by_state=lambda: [
            ti.get_ti_count("seeing", states=[state]) for state in ("failed", "running", "null")
        ],
        in_group=lambda: ti.get_ti_count("seeing", task_group_id="group", run_ids=[FIRST_RUN]),
        runs=lambda: [ti.get_dr_count("seeing"), ti.get_dr_count("seeing", [FIRST], states=["running"])],
        run_state=lambda: ti.get_dagrun_state("seeing", FIRST_RUN),
        breadcrumbs=lambda: [
            {**each, "operator": "", "duration": ""} for each in ti.get_task_breadcrumbs("seeing", FIRST_RUN)
        ],
        dag=lambda: ti.get_dag("seeing").model_dump(exclude={"next_dagrun", "owners", "type"}),
        dumped_run=lambda: context["dag_run"].model_dump(mode="json"),
        first_reschedule=lambda: ti.get_first_reschedule_date(context),
        all_values=lambda: XCom.get_all(
            key="return_value", dag_id="seeing", task_id="group.each", run_id=FIRST_RUN
        ),
        newest_event=lambda: [event.extra for event in past().ascending(False).limit(1)],
        events_in_time=lambda: [len(past().after(FIRST.isoformat())), len(past().before(FIRST.isoformat()))],
    )


def ask_airflow_2(context):
    ti, run, dag = context["ti"], context["dag_run"], context["dag"]
    noon = FIRST + timedelta(hours=12)

    def pushed(**conditions):
        return sorted([each.task_id, each.run_id, each.value] for each in XCom.get_many(**conditions))

    with create_session() as session:
        walk("DagModel", DagModel.get_dagmodel("producing", session=session))

    def made():
        other = TaskInstance(dag.get_task("first"), run_id=FIRST_RUN)
        before = other.state
        other.refresh_from_db()
        return [before, other.state, other.try_number, other.get_template_context()["ds"]]

    ask(
        "calls of Airflow 2",
        instances=lambda: names(run.get_task_instances()),
        made=made,
        previous_dates=lambda: [ti.get_previous_execution_date(), ti.get_previous_start_date("success")],
        static_previous=lambda: [
            DagRun.get_previous_dagrun(run),
            DagRun.get_previous_scheduled_dagrun(run.id),
        ],
        dependents=lambda: [ti.are_dependents_done(), ti.get_previous_ti().are_dependents_done()],
        retrying=lambda: [bool(ti.is_eligible_to_retry()), ti.ready_for_retry(), ti.current_state()],
        fetched=lambda: names(DagRun.fetch_task_instances("seeing", FIRST_RUN, state=["failed"])),
        duplicate=lambda: [
            DagRun.find_duplicate("seeing", "x", FIRST),
            DagRun.find_duplicate("seeing", "x", THIRD),
        ],
        active=lambda: [
            DagRun.active_runs_of_dags(["seeing"]),
            dag.get_num_active_runs(),
            dag.get_active_runs(),
        ],
        paused=lambda: [dag.get_is_paused(), dag.get_is_active(), DagModel.get_dagmodel("nope")],
        between=lambda: dag.get_dagruns_between(FIRST, noon),
        latest=lambda: [dag.get_last_dagrun(), dag.latest_execution_date, dag.has_dag_runs()],
        of_dag=lambda: names(dag.get_task_instances(FIRST, FIRST, state="success")),
        recent=lambda: dag.get_task_instances(),
        before=lambda: names(dag.get_task_instances_before(noon, 1)),
        of_task=lambda: names(dag.get_task("first").get_task_instances()),
        counted=lambda: [dag.get_num_task_instances("seeing", states=[None]), dag.get_concurrency_reached()],
        would_clear=lambda: names(dag.clear(start_date=SECOND, dry_run=True)),
        would_clear_failed=lambda: names(dag.clear(only_failed=True, dry_run=True)),
        would_mark=lambda: names(
            dag.set_task_instance_state(
                task_id="first", run_id=FIRST_RUN, state="failed", downstream=True, commit=False
            )
        ),
        many=lambda: pushed(run_id=FIRST_RUN, dag_ids="seeing", key="return_value"),
        many_earlier=lambda: pushed(
            execution_date=SECOND, dag_ids="seeing", task_ids="first", include_prior_dates=True
        ),
        next_info=lambda: [dag.next_dagrun_info(None), dag.next_dagrun_info(dag.get_run_data_interval(run))],
        unrestricted=lambda: dag.next_dagrun_info(
            dag.infer_automated_data_interval(SECOND), restricted=False
        ),
        infos=lambda: list(dag.iter_dagrun_infos_between(noon, THIRD)),
        unaligned=lambda: list(dag.iter_dagrun_infos_between(noon, SECOND, align=False)),
        dates=lambda: [dag.get_run_dates(FIRST, THIRD), dag.date_range(noon, end_date=SECOND)],
        some_dates=lambda: [[date.isoformat() for date in dag.date_range(THIRD, num)] for num in (2, -2)],
        neighbours=lambda: [dag.following_schedule(FIRST), dag.previous_schedule(THIRD)],
        normal=lambda: [dag.normalize_schedule(FIRST), dag.is_fixed_time_schedule()],
        after_date=lambda: dag.next_dagrun_after_date(FIRST),
    )


with DAG(
    "seeing",
    schedule="@daily",
    start_date=FIRST,
    end_date=SECOND,
    catchup=True,
    max_active_runs=1,
    params={"size": 3},
    tags=["runtime"],
    on_success_callback=looks("run's callback"),
):

    @task(outlets=[REPORT, ALIAS], on_success_callback=looks("success callback"))
    def first(ds, outlet_events):
        outlet_events[REPORT].extra = {"day": ds}
        if ds == "2024-01-02":
            walk("outlet_events", outlet_events)
            walk("outlet_events[asset]", outlet_events[REPORT])
            note("calls of an outlet", {"listed": len(outlet_events)})
        return ds

    @task(map_index_template="{{ task.op_kwargs['number'] }}")
    def each(number):
        context = get_current_context()
        if context["ds"] == "2024-01-02" and number == 2:
            look("mapped task", context)
        return number

    @task(inlets=[REPORT], owner="ann", email=["a@example.org", "b@example.org"], email_on_failure=False)
    def see(ds):
        if ds != "2024-01-02":
            return
        context = get_current_context()
        look("task", context, methods=True)
        for name in ("inlet_events", "conn", TRIGGERING, "task_state_store", "asset_state_store"):
            if name in context and (IS_3 or name == "inlet_events"):
                walk(name, context[name])
        walk("inlet_events[asset]", context["inlet_events"][REPORT])
        walk("XCom", XCom)
        ask_both(context)
        (ask_airflow_3 if IS_3 else ask_airflow_2)(context)

    @task(
        retries=1,
        retry_delay=timedelta(0),
        on_retry_callback=looks("retry callback"),
        on_failure_callback=looks("failure callback"),
    )
    def broken():
        raise ValueError("broken")

    @task(trigger_rule="all_done")
    def last():
        pass

    with TaskGroup("group") as group:
        each.expand(number=[1, 2])
    first() >> group >> see() >> broken() >> last()

DONE = Asset("s3://bucket/done")

with DAG("producing", schedule="@once", start_date=FIRST, catchup=True):

    @task(outlets=[DONE])
    def produce(outlet_events):
        outlet_events[DONE].extra = {"rows": 7}
        return "made"

    produce()

with DAG("listening", schedule=[DONE], start_date=FIRST):

    @task
    def listen():
        context = get_current_context()
        look("asset's task", context)
        [event] = context[TRIGGERING][DONE if IS_3 else DONE.uri]
        if not IS_3:  # Airflow 3's is a pydantic model with the same facts
            walk("AssetEvent", event)
        ask(
            "calls of an event",
            listed=lambda: list(context[TRIGGERING]),
            facts=lambda: [event.extra, event.source_dag_id, event.source_task_id, event.source_map_index],
            run=lambda: [event.source_dag_run.run_id, event.source_dag_run.logical_date],
            task=lambda: event.source_task_instance.task_id,
        )

    listen()
