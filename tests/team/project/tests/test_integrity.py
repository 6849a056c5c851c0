"""That the files load, and what their DAGs look like."""

import importlib.util
import logging
from datetime import timedelta
from pathlib import Path

import pytest
from airflow import settings
from airflow.configuration import conf
from airflow.exceptions import AirflowDagCycleException, AirflowException
from airflow.models import DagBag
from airflow.utils.dag_cycle_tester import check_cycle
from api import DAG, BashOperator, EmptyOperator

DAGS = Path(__file__).parent.parent / "dags"
IDS = ["anything", "daily", "impatient", "lookups", "sales", "starts_another", "waits"]
ONE_DAG = "from api import DAG  # airflow\ndag = DAG({!r}, schedule=None)\n"


def test_every_file_loads(bag):
    assert bag.import_errors == {}
    assert sorted(bag.dag_ids) == sorted(bag.dags) == IDS
    assert bag.size() == len(IDS)
    assert bag.get_dag("nonesuch") is None


def test_the_folders_are_the_projects():
    assert Path(settings.DAGS_FOLDER) == DAGS
    assert Path(conf.get("core", "plugins_folder")) == DAGS.parent / "plugins"
    assert conf.get("shop", "currency") == "EUR"


@pytest.mark.parametrize("dag_id", IDS)
def test_the_house_rules(bag, dag_id):
    dag = bag.get_dag(dag_id=dag_id)
    check_cycle(dag)
    dag.validate()
    assert "shop" in dag.tags
    assert {task.owner for task in dag.tasks} == {"shop"}
    assert Path(dag.fileloc).parent == DAGS


@pytest.mark.parametrize("path", sorted(DAGS.glob("*.py")), ids=lambda path: path.name)
def test_a_file_imported_by_hand_has_dags(path):
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    assert any(isinstance(value, DAG) for value in vars(module).values()) or module.first.dag


def test_loading_is_quick(bag):
    stats = bag.dagbag_stats
    assert sum((stat.duration for stat in stats), timedelta()) < timedelta(minutes=5)
    found = {stat.file.lstrip("/"): (stat.dag_num, stat.task_num) for stat in stats}
    assert found["sales.py"] == (1, 7)
    assert "Number of DAGs: 7" in bag.dagbag_report()


def test_the_structure(bag):
    dag = bag.dags["sales"]
    assert {task.task_id: task.downstream_task_ids for task in dag.tasks} == {
        "extract": {"double"},
        "double": {"total"},
        "total": {"branch"},
        "branch": {"report.small", "report.large"},
        "report.small": {"done"},
        "report.large": {"done"},
        "done": set(),
    }
    assert [task.task_id for task in dag.roots] == ["extract"]
    assert isinstance(dag.get_task("report.small"), BashOperator)
    assert dag.get_task("done").trigger_rule == "none_failed"
    assert dag.default_args["retries"] == dag.get_task("total").retries == 2
    assert dag.catchup is False
    assert list(dag.params) == ["size"]


def test_a_cycle_is_found():
    with DAG("round", schedule=None) as dag:
        first = EmptyOperator(task_id="first")
        first >> EmptyOperator(task_id="second") >> first
    with pytest.raises(AirflowDagCycleException):
        check_cycle(dag)


def test_an_error_is_kept_under_its_file(tmp_path):
    (tmp_path / "bad.py").write_text("# airflow DAG\nimport nonesuch\n")
    (tmp_path / "good.py").write_text(ONE_DAG.format("good"))
    bag = DagBag(dag_folder=tmp_path)
    assert bag.dag_ids == ["good"]
    assert "No module named 'nonesuch'" in bag.import_errors[str(tmp_path / "bad.py")]


def test_a_second_use_of_an_id_is_an_error(tmp_path):
    for name in ("one.py", "two.py"):
        (tmp_path / name).write_text(ONE_DAG.format("twice"))
    bag = DagBag(str(tmp_path))
    assert bag.size() == len(bag.import_errors) == 1


def test_one_file_at_a_time():
    bag = DagBag(collect_dags=False)
    assert bag.dags == {}
    path = str(DAGS / "sales.py")
    assert [dag.dag_id for dag in bag.process_file(path)] == ["sales"]
    assert bag.process_file(path) == []
    assert len(bag.process_file(path, only_if_updated=False)) == 1
    assert bag.process_file(str(DAGS / "nonesuch.py")) == []
    assert DagBag(path).dag_ids == ["sales"]


def test_a_relative_folder_is_collected_later(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    Path("more").mkdir()
    Path("more/good.py").write_text(ONE_DAG.format("good"))
    bag = DagBag("/dev/null")
    bag.collect_dags("more/")
    assert bag.dag_ids == ["good"]


def test_without_safe_mode_every_file_is_read(tmp_path):
    (tmp_path / "plain.py").write_text("1 / 0\n")
    assert DagBag(tmp_path).import_errors == {}
    assert len(DagBag(tmp_path, safe_mode=False).import_errors) == 1


@pytest.mark.filterwarnings("always")
def test_a_files_warnings_are_kept(tmp_path):
    path = tmp_path / "old.py"
    path.write_text(ONE_DAG.format("old") + "import warnings\nwarnings.warn('old ways')\n")
    with pytest.warns(UserWarning, match="old ways"):
        bag = DagBag(tmp_path)
    assert "old ways" in bag.captured_warnings[str(path)][0]


def test_a_slow_file_is_an_error(monkeypatch, tmp_path):
    monkeypatch.setenv("AIRFLOW__CORE__DAGBAG_IMPORT_TIMEOUT", "0.2")
    (tmp_path / "slow.py").write_text(ONE_DAG.format("slow") + "import time\ntime.sleep(100)\n")
    [error] = DagBag(tmp_path).import_errors.values()
    assert "DagBag import timeout" in error


def test_a_variable_that_a_file_reads_can_be_patched(mocker, tmp_path):
    (tmp_path / "named.py").write_text(
        "from api import DAG, Variable  # airflow\ndag = DAG(Variable.get('name'), schedule=None)\n"
    )
    mocker.patch("api.Variable.get", return_value="patched")
    assert DagBag(tmp_path).dag_ids == ["patched"]


def test_airflows_loggers_can_be_silenced():
    logger = logging.getLogger("airflow")
    logger.disabled = True
    try:
        assert not DagBag().import_errors
    finally:
        logger.disabled = False


@pytest.mark.airflow2
def test_a_dag_is_bagged_by_hand():
    bag = DagBag("/dev/null", include_examples=False, read_dags_from_db=False)
    dag = DAG("by_hand", schedule=None)
    bag.bag_dag(dag, root_dag=dag)
    assert bag.get_dag("by_hand") is dag


@pytest.mark.airflow2
def test_a_bag_is_read_back_from_the_database(bag):
    bag.sync_to_db()
    assert sorted(DagBag(read_dags_from_db=True).get_dag("waits").task_ids) == ["count", "echo"]


@pytest.mark.airflow3
def test_unknown_pools_are_warned_of():
    from airflow.dag_processing.dagbag import DagBag

    assert DagBag(known_pools={"default_pool"}).dag_warnings == set()
    assert {warning.dag_id for warning in DagBag(known_pools={"other"}).dag_warnings} == set(IDS)


def test_a_duplicate_task_is_refused():
    with DAG("twice", schedule=None), pytest.raises(AirflowException):
        EmptyOperator(task_id="same")
        EmptyOperator(task_id="same")
