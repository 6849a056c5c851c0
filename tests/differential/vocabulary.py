"""The pieces of source text that the generator picks from. Any change here changes the DAG of most seeds."""

FEATURES = {
    "rules": 0.6,
    "failures": 0.6,
    "skips": 0.4,
    "branches": 0.4,
    "mapping": 0.35,
    "mapped groups": 0.2,
    "groups": 0.3,
    "setups": 0.3,
    "xcoms": 0.4,
    "templates": 0.3,
    "params": 0.25,
    "callbacks": 0.35,
}
"""The share of DAGs that have each."""

_SHARED = """\
from datetime import datetime
from probe import *

class Probe(BaseOperator):
    template_fields = ("a", "b")
    def __init__(self, work, a=None, b=None, **kwargs):
        super().__init__(**kwargs)
        self.work = work
        self.a = a
        self.b = b
    def execute(self, context):
        return self.work(self.a, self.b)

class Chooser(BaseBranchOperator, Probe):
    template_fields = ("a", "b")
    def choose_branch(self, context):
        return self.work(self.a, self.b)
"""
IMPORTS = {
    2: """\
from airflow import DAG
from airflow.decorators import task, task_group
from airflow.models.baseoperator import BaseOperator, chain
from airflow.models.param import Param
from airflow.operators.bash import BashOperator
from airflow.operators.branch import BaseBranchOperator
from airflow.operators.empty import EmptyOperator
from airflow.operators.python import BranchPythonOperator, PythonOperator, ShortCircuitOperator
from airflow.sensors.base import PokeReturnValue
from airflow.utils.edgemodifier import Label
from airflow.utils.task_group import TaskGroup
"""
    + _SHARED,
    3: """\
from airflow.sdk import DAG, BaseOperator, Label, Param, PokeReturnValue, TaskGroup, chain, task, task_group
from airflow.providers.standard.operators.bash import BashOperator
from airflow.providers.standard.operators.branch import BaseBranchOperator
from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.providers.standard.operators.python import BranchPythonOperator, PythonOperator, ShortCircuitOperator
"""
    + _SHARED,
}

_RULES = [
    "all_done",
    "all_failed",
    "all_skipped",
    "always",
    "none_failed",
    "none_failed_min_one_success",
    "none_skipped",
    "one_done",
    "one_failed",
    "one_success",
]
RULES = {2: _RULES, 3: [*_RULES, "all_done_min_one_success"]}

WORKERS = ["taskflow", "python", "operator"]
MAPPED_DECIDERS = ["taskflow branch", "taskflow circuit"]
DECIDERS = [*MAPPED_DECIDERS, "python branch", "python circuit", "operator branch"]
CALLS = {
    "taskflow": "task({options})({work})({inputs})",
    "taskflow branch": "task.branch({options})({work})({inputs})",
    "taskflow circuit": "task.short_circuit({options})({work})({inputs})",
    "python": "PythonOperator({options}, python_callable={work}, op_kwargs=dict({inputs}))",
    "python branch": "BranchPythonOperator({options}, python_callable={work}, op_kwargs=dict({inputs}))",
    "python circuit": "ShortCircuitOperator({options}, python_callable={work}, op_kwargs=dict({inputs}))",
    "operator": "Probe({options}, work={work}, {inputs})",
    "operator branch": "Chooser({options}, work={work}, {inputs})",
    "sensor": "task.sensor({options})({work})({inputs})",
    "conditional": "task.{condition}(task({options})({work}))({inputs})",
    "empty": "EmptyOperator({options})",
    "bash": "BashOperator({options}, bash_command={command})",
}
MAPPED_CALLS = {
    "taskflow": "task({options})({work}).partial({inputs}){expansion}",
    "taskflow branch": "task.branch({options})({work}).partial({inputs}){expansion}",
    "taskflow circuit": "task.short_circuit({options})({work}).partial({inputs}){expansion}",
    "operator": "Probe.partial({options}, work={work}, {inputs}){expansion}",
}
RUN_CONDITIONS = ["run_if(lambda _: True)", "run_if(lambda _: False)", "skip_if(lambda _: True)"]
COMMANDS = [
    "echo {{ ds }} {{ ti.map_index }}",
    "echo one; echo $AIRFLOW_CTX_TASK_ID",
    "true",
    "exit 99",
    "exit 3",
]

EDGES = [
    *["{up} >> {down}"] * 5,
    "{down} << {up}",
    "{up}.set_downstream({down})",
    "chain({up}, {down})",
    "{up} >> Label('why') >> {down}",
]
FAN_INS = ["[{up}] >> {down}", "{down} << [{up}]", "chain([{up}], {down})"]
GROUP_OPTIONS = ["", "", "", ", prefix_group_id=False", ", default_args=dict(retries=1)"]
PAIRINGS = [
    *["{teardown}.as_teardown(setups=[{setups}])"] * 3,
    "{teardown}.as_teardown(setups=[{setups}], on_failure_fail_dagrun=True)",
    "[{setups}] >> {teardown}.as_teardown()",
    "{teardown}.as_teardown()",
    "pass",
]
BLOCKS = [
    "with {teardown}.as_teardown(setups=[{setups}]):",
    "with [{setups}] >> {teardown}.as_teardown():",
    "with {teardown}.as_teardown() << [{setups}][0]:",
]

LITERALS = ["[1, 2]", "[1, 2]", "['x']", "[]", "[0, 1, 2]", "dict(k=1, m=2)", "['{{ ds }}', None]"]
ARGUMENT_SETS = ["[dict(a=1), dict(a=2, b='{{ ds }}')]", "[dict(a='x', b='y')]", "[]"]
COLLECTIONS = {
    "list": [*["[1, 2]"] * 6, "['{{ ds }}']", "[0, 1, None]", "(3, 1)", "[]", "[]", "None", "'text'"],
    "dict": ["dict(k=1, m=[2])", "dict(k=[1, 2])", "dict()"],
    "kwargs": [*["[dict(a=1), dict(a=2, b=3)]"] * 4, "[]", "[dict(a=1), 5]"],
}
TRANSFORMS = ["", "", "", "", ".map(wrap)", ".map(skip_ones)"]
JOINS = [".zip({})", ".zip({}, fillvalue=0)", ".concat({})"]

RESULTS = [*["own_name"] * 5, "None", "0", "[1, 'two']", "dict(k=1)", "(1, 2)", "''"]
CHOICES = [
    *["picks(0, bare=True)", "picks(1, bare=True)", "picks(0)"] * 2,
    "picks(0, 1)",
    "None",
    "[]",
    "'nobody'",
]
CONDITIONS = ["True", "False", "False", "None", "[]", "'yes'"]

INPUTS = [*["{}"] * 6, "[{}, 1]", "dict(x={})", "{}['k']"]
PULLS = [
    {},
    {},
    {},
    {"key": "k"},
    {"key": "k"},
    {"key": None},
    {"default": "none"},
    {"key": "absent", "default": "none"},
    {"map_indexes": 0},
    {"map_indexes": -1},
    {"map_indexes": [1, 0]},
    {"map_indexes": [0, 5], "default": "none"},
    {"include_prior_dates": True},
]
TEMPLATES = [
    "{{ ds }} {{ ts_nodash }} {{ macros.ds_add(ds, 1) }}",
    "{{ data_interval_start }} {{ logical_date | ds_nodash }}",
    "{{ params }}",
    "{{ params.get('p') }}",
    "{{ params.get('q', 5) }}",
    "{{ dag_run.conf }}",
    "{{ dag_run.conf.get('p', [1]) }}",
    "{{ ti.task_id }} {{ ti.map_index }} {{ ti.try_number }}",
    "{{ task.task_id }} {{ task.retries }} {{ run_id }}",
    "{{ ti.xcom_pull(task_ids='OTHER') is none }}",
    "{{ ti.xcom_pull(task_ids=['OTHER']) | list }}",
    "{{ 1 + 1 }}",
    "{{ none }}",
    "{% for n in range(2) %}{{ n }},{% endfor %}\n",
    "{{ nothing }}",
    "{{ nothing | default('x') }}",
]
DAG_PARAMS = [
    "dict(p=1, q='dag')",
    "dict(p=Param(1, type='integer'), r=Param(None, type=['null', 'string']))",
]
TASK_PARAMS = ["dict(p=2)", "dict(q='task', s=[1])", "dict(s=Param(3, type='integer'))"]
CONFS = [{}, {"p": 9}, {"q": "conf", "extra": {"deep": [1]}}]

EVENTS = ["execute", "success", "failure", "retry", "skipped"]
TASK_FACTS = ["conf", "dates", "width", "max_tries", "state", "key", "upstream", "downstream", "rule", "role"]
CALLBACK_FACTS = ["state", "state", "params", "max_tries", "field", "own_result", "dates"]
