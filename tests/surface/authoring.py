"""Small programs that build on Airflow's classes. Each returns what it saw, and needs no database.

Run this file with real Airflow's Python and a scratch AIRFLOW_HOME to record Airflow's answers.
"""

import asyncio
import copy
import inspect
import json
import pickle
import tempfile
from collections import namedtuple
from datetime import datetime, timedelta
from pathlib import Path
from types import SimpleNamespace

import samples
from record_classes import plain

HERE = Path(__file__).parent
CASES = []


def case(function):
    CASES.append(function)
    return function


def names_of(version):
    """Airflow's names, from wherever this version has them."""
    found = {name: kind for name, (kind, _) in samples.task_classes(version).items()}
    for second, names in {
        "models": "DAG BaseOperator",
        "models.param": "Param",
        "decorators": "dag task task_group setup teardown",
        "utils.task_group": "TaskGroup",
        "sensors.base": "BaseSensorOperator PokeReturnValue",
        "notifications.basenotifier": "BaseNotifier",
    }.items():
        found |= {name: getattr(samples.home(version, second, "sdk"), name) for name in names.split()}
    found["MappedOperator"] = samples.home(version, "models", "sdk.definitions.mappedoperator").MappedOperator
    found["path"] = samples.home(version, "io.path", "sdk").ObjectStoragePath
    found["new_dag"] = lambda **options: found["DAG"]("d", **{"schedule": None} | options)
    return SimpleNamespace(version=version, **found)


def edges(dag):
    return {task.task_id: task.downstream_task_ids for task in dag.tasks}


def templated(a, **attributes):
    class Templated(a.BaseOperator):
        template_fields = ("value",)
        template_ext = (".sql",)

        def __init__(self, value, **kwargs):
            super().__init__(**kwargs)
            self.value = value

    return type(Templated)("Templated", (Templated,), attributes)


def rendered(task):
    task.render_template_fields({"ds": "2024-01-01"})
    return task.value


@case
def a_task_has_the_params_of_its_dag(a):
    with a.new_dag(params={"stage": "prod", "n": a.Param(1, type="integer")}):
        task = a.EmptyOperator(task_id="t", params={"table": "orders", "stage": "test"})
    return (
        dict(task.params),
        task.params.dump(),
        {key: type(value).__name__ for key, value in task.params.items()},
    )


@case
def params_may_be_set_before_the_constructor(a):
    class Early(a.BaseOperator):
        def __init__(self, **kwargs):
            self.params = {"early": 1}
            super().__init__(**kwargs)

    with a.new_dag():
        return dict(Early(task_id="t", params={"given": 2}).params)


@case
def a_new_value_keeps_the_schema_of_its_param(a):
    dag = a.new_dag(params={"n": a.Param(1, type="integer")})
    dag.params["n"] = 2
    try:
        dag.params["n"] = "two"
    except Exception as error:
        return dag.params["n"], dag.params.get_param("n").schema, type(error).__name__


@case
def a_constructor_is_given_its_surroundings(a):
    class Looks(a.BaseOperator):
        def __init__(self, *, region, **kwargs):
            self.seen = region, sorted(kwargs), kwargs["default_args"], dict(kwargs["params"])
            super().__init__(**kwargs)

    with (
        a.new_dag(default_args={"region": "eu"}, params={"n": 1}),
        a.TaskGroup("g", default_args={"retries": 2}),
    ):
        task = Looks(task_id="t")
    return task.seen, task.retries


@case
def a_subclass_has_names_of_its_own(a):
    class Own(a.PythonOperator):
        def __init__(self, **kwargs):
            super().__init__(**kwargs)
            self.marker = self.does_nothing = self.is_resumable = self.expansion = self.caller = "mine"

    with a.new_dag():
        return Own(task_id="t", python_callable=lambda: 3).execute({})


@case
def inlets_and_outlets_are_lists(a):
    with a.new_dag():
        first, second = a.EmptyOperator(task_id="a"), a.EmptyOperator(task_id="b", outlets=["x"])
    first.outlets.append("y")
    second.add_outlets(["z"])
    second.inlets += ["w"]
    return first.inlets, first.outlets, second.inlets, second.outlets


@case
def edges_can_be_removed(a):
    with a.new_dag() as dag:
        first, second = a.EmptyOperator(task_id="a"), a.EmptyOperator(task_id="b")
        first >> second
    for task in dag.tasks:
        task.upstream_task_ids.clear()
        task.downstream_task_ids.discard("b")
    return edges(dag)


@case
def callbacks_have_the_shape_of_their_version(a):
    with a.new_dag(tags=["x"]) as dag:
        task = a.EmptyOperator(task_id="t", on_failure_callback=print)
    return type(task.on_failure_callback).__name__, task.on_retry_callback, type(dag.tags).__name__


@case
def default_args_fill_a_functions_parameters(a):
    with a.new_dag(default_args={"region": "eu", "size": 1}):

        @a.task
        def load(region, size, other=0):
            return region, size, other

        return load(size=2).operator.execute({"ds": "today"})


@case
def the_steps_of_a_python_operator_can_be_overridden(a):
    class Stepwise(a.PythonOperator):
        def determine_kwargs(self, context):
            return {**super().determine_kwargs(context), "session": "spark"}

        def execute_callable(self):
            return [self.op_kwargs, super().execute_callable()]

    def work(x, ds, session):
        return f"{x} {ds} {session}"

    return Stepwise(task_id="t", python_callable=work, op_kwargs={"x": 1, "unused": 2}).execute(
        {"ds": "today"}
    )


@case
def op_kwargs_join_the_context(a):
    context = {"ds": "today"}
    a.PythonOperator(task_id="t", python_callable=lambda: None, op_kwargs={"x": 1}).execute(context)
    return context["x"], context["templates_dict"]


@case
def an_async_function_gives_sync_code_its_value(a):
    async def work():
        await asyncio.sleep(0)
        return 5

    return a.PythonOperator(task_id="t", python_callable=work).execute({}) if a.version == 3 else None


@case
def operators_execute_with_no_engine(a):
    answers = iter([False, a.PokeReturnValue(True, "found")])
    with a.new_dag():
        return [
            a.BashOperator(task_id="a", bash_command="echo $X", env={"X": "1"}, output_processor=int).execute(
                {}
            ),
            a.BashSensor(task_id="b", bash_command="false").poke({}),
            a.PythonSensor(task_id="c", python_callable=lambda: next(answers), poke_interval=0.01).execute(
                {}
            ),
            a.DateTimeSensor(task_id="d", target_time="2020-01-01").poke({}),
            a.DateTimeSensor(task_id="e", target_time="2020-01-01").execute({}),
            a.TimeDeltaSensor(task_id="f", delta=timedelta(1)).poke({"data_interval_end": samples.START}),
        ]


@case
def a_sensor_may_choose_its_pauses(a):
    counts = []

    class Paced(a.BaseSensorOperator):
        def poke(self, context):
            return len(counts) == 3

        def _get_next_poke_interval(self, started_at, run_duration, poke_count):
            counts.append(poke_count)
            return 0

    Paced(task_id="t").execute({})
    return counts


@case
def bash_runs_through_its_hook(a):
    class Canned(a.BashOperator):
        subprocess_hook = SimpleNamespace(
            run_command=lambda command, **_: SimpleNamespace(exit_code=0, output=command[1:])
        )

    return Canned(task_id="t", bash_command="rm nothing").execute({})


@case
def a_function_in_a_templated_field_is_called(a):
    def build(context, jinja_env):
        return jinja_env.from_string("{{ 1 + 1 }}").render() + context["ds"] + "{{ ds }}"

    with a.new_dag():
        return rendered(templated(a)(task_id="t", value=build))


@case
def containers_and_objects_are_rendered(a):
    class Query:
        template_fields = ("text",)
        text = "{{ ds }}"

    query = Query()
    point = namedtuple("Point", "x y")("{{ ds }}", 2)
    with a.new_dag():
        value = [{"{{ ds }}": {"{{ ds }}"}}, point, query, query, a.path("file:///{{ ds }}/x")]
        mapping, point, first, second, path = rendered(templated(a)(task_id="t", value=value))
    return mapping, point.x, first.text, first is second, path.path


@case
def an_override_of_render_template_sees_each_part(a):
    def render_template(self, content, context, jinja_env=None, seen_oids=None):
        content = content.upper() if content == "x" else content
        return a.BaseOperator.render_template(self, content, context, jinja_env, seen_oids)

    with a.new_dag():
        return rendered(
            templated(a, render_template=render_template)(task_id="t", value={"k": ["x", "{{ ds }}"]})
        )


@case
def an_override_of_get_template_env_is_used(a):
    def get_template_env(self, dag=None):
        return a.BaseOperator.get_template_env(self, dag).overlay(
            variable_start_string="<<", variable_end_string=">>"
        )

    with a.new_dag():
        return rendered(
            templated(a, get_template_env=get_template_env)(task_id="t", value="<< ds >> {{ ds }}")
        )


@case
def template_files_are_read_into_their_fields(a):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "q.sql").write_text("select '{{ ds }}'\n")
        Path(folder, "doc.md").write_text("# Orders")
        with a.new_dag(template_searchpath=folder, doc_md=f"{folder}/doc.md") as dag:
            task = templated(a)(task_id="t", value=["q.sql", "select 1"])
        dag.resolve_template_files()
        return list(task.value), rendered(task), dag.doc_md


@case
def a_notifier_renders_its_fields(a):
    seen = []

    class Tells(a.BaseNotifier):
        template_fields = ("message",)

        def __init__(self, message):
            super().__init__()
            self.message = message

        def notify(self, context):
            seen.append(self.message)

    Tells("{{ ds }} {{ dag.dag_id }}")({"ds": "today", "dag": a.new_dag()})
    return seen


def pipeline(a):
    with a.new_dag() as dag:
        start, up, work, more, down, end = (
            a.EmptyOperator(task_id=name, priority_weight=2)
            for name in ("start", "up", "work", "more", "down", "end")
        )
        with a.TaskGroup("outer") as outer:
            first = a.EmptyOperator(task_id="first")
            with a.TaskGroup("inner") as inner:
                a.EmptyOperator(task_id="deep")
            first >> inner
        start >> up >> work >> more >> down.as_teardown(setups=up)
        more >> outer >> end
    return dag


@case
def relatives_follow_setups(a):
    task = pipeline(a).get_task("work")
    kinds = (
        "get_upstreams_follow_setups",
        "get_upstreams_only_setups",
        "get_upstreams_only_setups_and_teardowns",
    )
    return [sorted(each.task_id for each in getattr(task, kind)()) for kind in kinds]


@case
def a_subset_has_the_tasks_that_it_needs(a):
    dag = pipeline(a)
    return [
        (edges(part), part.partial, sorted(part.task_group_dict))
        for part in (
            dag.partial_subset("work"),
            dag.partial_subset(["work"], include_upstream=False),
            dag.partial_subset("more", include_upstream=False, include_downstream=True),
            dag.partial_subset("deep", include_upstream=False, include_direct_upstream=True),
            dag.partial_subset(["up"], include_upstream=False),
        )
    ], len(dag.tasks)


@case
def groups_know_their_members(a):
    dag = pipeline(a)
    outer, deep = dag.task_group_dict["outer"], dag.get_task("outer.inner.deep")
    return (
        [outer.has_task(deep), outer.get_child_by_label("inner").label, deep.label],
        sorted(outer.get_task_group_dict()),
        outer.topological_sort(),
        outer.hierarchical_alphabetical_sort(),
        [outer.upstream_task_ids, outer.downstream_task_ids, deep.task_group.upstream_task_ids],
    )


@case
def a_task_can_be_moved_into_a_group(a):
    with a.new_dag() as dag:
        task = a.EmptyOperator(task_id="loose")
        with a.TaskGroup("g") as group:
            group.add(task)
        group >> a.EmptyOperator(task_id="after")
    return edges(dag), sorted(dag.task_group.children)


@case
def dags_and_tasks_can_be_copied(a):
    dag = pipeline(a)
    dag.get_template_env()
    twin, task = copy.deepcopy(dag), dag.get_task("work")
    return edges(twin) == edges(dag), twin.get_task("work").dag is twin, copy.copy(task) in dag.tasks


@case
def a_task_without_a_dag_can_be_pickled(a):
    return pickle.loads(pickle.dumps(a.EmptyOperator(task_id="t", retries=2))).retries


@case
def airflow_2_draws_a_tree(a):
    dag = pipeline(a)
    return a.version == 2 and (dag.get_tree_view(), dag.get_task("work").priority_weight_total)


@case
def dates_in_default_args_are_in_utc(a):
    dag = a.new_dag(default_args={"start_date": datetime(2024, 1, 1), "end_date": "2024-02-01"})
    return dag.default_args


@case
def mapped_tasks_describe_themselves(a):
    with a.new_dag():

        @a.task
        def numbers():
            return [1]

        source = numbers()
        decorated = a.task(lambda x: x, task_id="each").expand(x=source).operator
        classic = a.BashOperator.partial(task_id="bash", cwd="/", retries=2).expand(bash_command=["true"])
    return (
        [isinstance(task, a.MappedOperator) for task in (source.operator, decorated, classic)],
        [classic.partial_kwargs["cwd"], classic.partial_kwargs["retries"], classic.expand_input.value],
        [classic.template_fields, classic.task_type, classic.operator_class.__name__],
        [list(source.operator.iter_mapped_dependants()), list(decorated.iter_mapped_dependencies())],
    )


@case
def decorators_describe_themselves(a):
    @a.teardown(on_failure_fail_dagrun=True)
    @a.task(retries=2)
    def clean(x) -> dict[str, int]:
        return {"x": x}

    with a.new_dag():
        task = clean(1).operator
    return (
        [clean.function(1), clean.multiple_outputs, clean.is_teardown, clean.kwargs["retries"]],
        [
            task.task_type,
            task.operator_name,
            task.is_teardown,
            task.on_failure_fail_dagrun,
            task.trigger_rule,
        ],
    )


@case
def signatures_name_the_arguments(a):
    wanted = {"task_id", "retries", "pool", "trigger_rule", "dag", "outlets", "on_failure_callback", "params"}
    return sorted(wanted - set(inspect.signature(a.BaseOperator.__init__).parameters))


@case
def an_operator_may_forbid_nested_calls(a):
    try:
        return a.BashOperator(task_id="t", bash_command="true", allow_nested_operators=False).execute({})
    except Exception:
        return "refused"


if __name__ == "__main__":
    import airflow

    version = int(airflow.__version__[0])
    names = names_of(version)
    lines = [f" {json.dumps(each.__name__)}: {json.dumps(plain(each(names)))}" for each in CASES]
    (HERE / f"authoring-{version}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
