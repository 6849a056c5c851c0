"""Calls of Airflow's small functions. Each is made on the real ones, by the recorder, and then here."""

import enum
from collections.abc import Iterator
from datetime import datetime, timedelta
from importlib import import_module

PRELUDE = """
import datetime as dt, decimal, gzip, json, logging, os, pathlib, subprocess, tempfile, contextlib
import jinja2, pendulum
from dateutil.relativedelta import relativedelta
from airflow import DAG
day = pendulum.datetime(2024, 3, 30, 1, 30, tz="Europe/London")
plain = dt.datetime(2024, 1, 31, 10, 20, 30, 400, dt.timezone.utc)
naive = dt.datetime(2024, 1, 31)

def within(manager, function):
    with manager as value:
        return function(value)

def read(path):
    return pathlib.Path(path).read_text()

def packed(folder):
    pathlib.Path(folder, "a.gz").write_bytes(gzip.compress(b"text"))
    return f"{folder}/a.gz"

def logged(make_writer, *texts):
    lines = []
    writer = make_writer(type("Logger", (), {"log": lambda _, level, text: lines.append([level, text])})(), 20)
    for text in texts:
        writer.write(text)
    return lines
"""

SAMPLES = {
    "airflow.utils.helpers": [
        "[is_container(value) for value in ('a', b'a', [], {}, 1, None, iter(()))]",
        "[as_tuple(value) for value in ('ab', ['a'], 1, {'k': 1})]",
        "partition(lambda n: n % 2, iter(range(5)))",
        "reduce_in_chunks(lambda total, chunk: [*total, chunk], [1, 2, 3], [], 2)",
        "reduce_in_chunks(lambda total, chunk: [*total, chunk], [1, 2, 3], [])",
        "reduce_in_chunks(max, [], 7)",
        "chunks([1, 2, 3], 2)",
        "chunks([1], 0)",
        "as_flattened_list([[1], (2, [3])])",
        "merge_dicts({'a': {'b': 1}, 'c': [1]}, {'a': {'d': 2}, 'c': [2]})",
        "prune_dict({'a': None, 'b': [None, {}, 0], 'c': {'d': None}})",
        "prune_dict({'a': None, 'b': [None, {}, 0], 'c': {'d': 1}}, 'truthy')",
        "[exactly_one(1, 0), exactly_one(0, 0), at_most_one(0, 0), at_most_one(1, 'a')]",
        "exactly_one([1, 0])",
        "convert_camel_to_snake('HTTPServerJob2')",
        "validate_key('a.b-c_d')",
        "validate_key(1)",
        "validate_key('a b')",
        "validate_key('abc', 2)",
        "validate_group_key('a.b')",
        "parse_template_string('{a}')",
        "parse_template_string('{{ a }}')[1].render(a=1)",
        "render_template_to_string(jinja2.Template('{{ a }}!'), {'a': [1]})",
        "render_template_as_native(jinja2.Template('{{ a }}'), {'a': [1]})",
    ],
    "airflow.utils.dates": [
        "date_range(day, day.add(days=3), delta=dt.timedelta(days=1))",
        "date_range(plain, num=3, delta=relativedelta(months=1))",
        "date_range(plain, num=-3, delta=dt.timedelta(hours=-1))",
        "date_range(day, num=4, delta='0 12 * * *')",
        "date_range(plain, num=-3, delta='@daily')",
        "date_range(naive, dt.datetime(2024, 2, 2), delta='@daily')",
        "date_range(plain, plain)",
        "date_range(plain, plain - dt.timedelta(1), delta='@daily')",
        "date_range(plain, plain, 2, '@daily')",
        "round_time(plain, dt.timedelta(hours=1))",
        "round_time(plain, relativedelta(months=1))",
        "round_time(plain.replace(hour=12, minute=0, second=0), dt.timedelta(1))",
        "round_time(plain, dt.timedelta(1), plain + dt.timedelta(9))",
        "round_time(day, '0 0 * * *', plain)",
        "[infer_time_unit(spans) for spans in ([], [120], [121], [7200], [7201], [172800], [1, 172801])]",
        "[scale_time_units([90], unit) for unit in ('seconds', 'minutes', 'hours', 'days')]",
        "parse_execution_date('2024-01-02T03:04:05+01:00')",
        "datetime_to_nano(day)",
        "cron_presets['@quarterly']",
    ],
    "airflow.utils.timezone": [
        "[td_format(span) for span in (0, 0.5, 61, 3600, 86400 * 31 + 5, dt.timedelta(400, 61))]",
        "[parse_timezone(name).utcoffset(naive) for name in ('Asia/Seoul', 3600)]",
        "[from_timestamp(1e9), from_timestamp(1.5, 'Asia/Seoul')]",
        "[make_aware(naive), make_naive(day), make_naive(day, parse_timezone('Asia/Seoul'))]",
        "[convert_to_utc(day.add(days=2)), convert_to_utc(naive), convert_to_utc(None)]",
        "[coerce_datetime(naive), coerce_datetime(day), coerce_datetime(None)]",
        "[parse('2024-01-02'), parse('2024-01-02 03:04', 'Asia/Seoul'), datetime(2024, 1, 2)]",
        "make_aware(day)",
    ],
    "airflow.macros": [
        "[ds_add('2024-02-28', 2), ds_add('2024-03-01', -1), ds_add('x', 0)]",
        "ds_format('2024-02-28', '%Y-%m-%d', '%d/%m')",
        "datetime_diff_for_humans(day, day.add(days=3))",
    ],
    "airflow.utils.state": [
        "[State.finished, State.failed_states, State.success_states, State.adoptable_states]",
        "[State.finished_dr_states, State.unfinished_dr_states, set(State.dag_states), State.NONE]",
        "[[State.color(state), State.color_fg(state)] for state in (None, 'success', 'failed', 'skipped', 'x')]",
        "[State.RUNNING == DagRunState.RUNNING, str(State.UP_FOR_RETRY), f'{DagRunState.QUEUED}']",
        "[set(TerminalTIState), IntermediateTIState.DEFERRED]",
        "set(JobState)",
    ],
    "airflow.utils.strings": [
        "[to_boolean(text) for text in ('ON', 'y', '0', 'no', '', None)]",
        "[len(get_random_string()), get_random_string(3, 'a')]",
    ],
    "airflow.utils.module_loading": [
        "[qualname(value) for value in (1, dt.date, day, json.loads, json.JSONDecoder.decode)]",
        "import_string('json.loads')('1')",
        "import_string('json.nothing')",
        "import_string('json')",
    ],
    "airflow.utils.operator_helpers": [
        "make_kwargs_callable(lambda a, b=0: [a, b])(1, b=2, c=3)",
        "determine_kwargs(lambda a, b: 0, [1], {'b': 2, 'c': 3})",
        "AIRFLOW_VAR_NAME_FORMAT_MAPPING['AIRFLOW_CONTEXT_DAG_RUN_ID']",
    ],
    "airflow.utils.compression": [
        "within(tempfile.TemporaryDirectory(), lambda d: read(uncompress_file(packed(d), '.GZ', d)))",
        "uncompress_file('a.zip', '.zip', '.')",
    ],
    "airflow.utils.file": [
        "within(TemporaryDirectory(), lambda d: [mkdirs(f'{d}/a/b', 0o700), os.listdir(f'{d}/a')])"
    ],
    "airflow.utils.process_utils": [
        "execute_in_subprocess(['true'])",
        "execute_in_subprocess(['/bin/sh', '-c', 'exit $N'], env={'N': '3'})",
        "within(patch_environ({'A_SAMPLE': '1'}), lambda _: os.environ['A_SAMPLE'])",
    ],
    "airflow.utils.log.logging_mixin": [
        "remove_escape_codes('\\x1b[1;31mred\\x1b[0m')",
        "logged(StreamLogWriter, 'a', 'b\\n', '\\n', '\\x1b[1mc \\n')",
    ],
    "airflow.utils.log.secrets_masker": [
        "[should_hide_value_for_key(name) for name in ('my_API_KEY', 'user', '', None)]",
        "redact({'password': 'hunter22', 'user': 'me', 'more': {'token': 'abcdef'}})",
    ],
    "airflow.utils.json": [
        "json.dumps([naive, day, day.date(), decimal.Decimal('1.5'), decimal.Decimal(2), b'a'], cls=WebEncoder)"
    ],
    "airflow.utils.yaml": ["[safe_load('a: [1]'), dump({'a': (1, 2)})]"],
    "airflow.lineage.entities": [
        "[File('s3://a').url, File('a') == File(url='a'), Table(database='a', cluster='b', name='c').columns]"
    ],
    "airflow.io.path": [
        "within(tempfile.TemporaryDirectory(), lambda d: ObjectStoragePath(packed(d)).read_block(0, 2).hex())",
        "[ObjectStoragePath('/a').samestore(ObjectStoragePath(other)) for other in ('/b', 'memory://b')]",
    ],
    "airflow.models.base": ["ID_LEN"],
    "airflow.models.abstractoperator": [
        "[DEFAULT_OWNER, DEFAULT_QUEUE, DEFAULT_RETRIES, DEFAULT_RETRY_DELAY]"
    ],
    "airflow.models.dag": [
        "DagContext.get_current_dag()",
        "within(DAG('a', schedule=None), lambda _: DagContext.get_current_dag().dag_id)",
        "[DagContext.push_context_managed_dag(DAG('b', schedule=None)), DagContext.pop_context_managed_dag().dag_id]",
    ],
    "airflow.utils.task_group": [
        "within(DAG('a', schedule=None), lambda dag: within("
        "TaskGroup('g'), lambda _: TaskGroupContext.get_current_task_group(dag).group_id))"
    ],
    "airflow.sdk.execution_time.context": [
        "within(set_current_context({'a': 1}), lambda _: __import__('airflow.sdk').sdk.get_current_context())"
    ],
    "airflow.security.permissions": ["[DAG_ACTIONS, ACTION_CAN_CREATE, RESOURCE_DAG, RESOURCE_DAG_RUN]"],
    "airflow.models.skipmixin": ["[XCOM_SKIPMIXIN_KEY, XCOM_SKIPMIXIN_SKIPPED, XCOM_SKIPMIXIN_FOLLOWED]"],
    "airflow.listeners": ["[hookimpl(lambda: 1)(), hookimpl(tryfirst=True)(lambda: 2)()]"],
    "airflow.configuration": [
        "[get('core', 'no_such_option', fallback='x'), has_option('core', 'no_such_option')]"
    ],
}


class Absent(BaseException):
    """This Airflow does not have the name."""


class Names(dict):
    """The prelude's names, and then those of one module."""

    def __init__(self, module):
        exec(PRELUDE, self)
        self.module = module

    def __missing__(self, name):
        if name in self["__builtins__"]:
            raise KeyError(name)
        try:
            return getattr(import_module(self.module), name)
        except (ImportError, AttributeError) as error:
            raise Absent from error


def plain(value):
    """A value as JSON can hold it."""
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, datetime):
        return value.isoformat()
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, set | frozenset):
        return sorted(map(plain, value))
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | Iterator):
        return [plain(item) for item in value]
    return value


def answers():
    """Each sample's value, or the name of its error. Those whose names are absent are left out."""
    found = {}
    for module, samples in SAMPLES.items():
        names = Names(module)
        for sample in samples:
            try:
                found[sample] = plain(eval(sample, names))
            except Exception as error:
                found[sample] = {"raises": type(error).__name__}
            except Absent:
                continue
    return found
