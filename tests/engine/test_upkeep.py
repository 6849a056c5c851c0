"""Backups, checks, formats and the key."""

import asyncio
import os
import shutil
import subprocess
from datetime import timedelta
from types import SimpleNamespace

import psutil
import pytest

from support.project import eventually, finish, utc
from support.store import sql, talker
from tideloop.engine import DAG, BaseOperator, Engine, TaskState, Variable, task
from tideloop.engine.model import errors
from tideloop.engine.runtime import rotation
from tideloop.engine.service import backups
from tideloop.engine.store import formats
from tideloop.engine.store.vault import Vault, new_key
from tideloop.sensors.triggers import TimeDeltaTrigger


class Defers(BaseOperator):
    async def execute(self, context):
        self.defer(trigger=TimeDeltaTrigger(timedelta(hours=1)), method_name="go_on", kwargs={"word": "kept"})

    def go_on(self, context, event, word):
        return word


async def test_a_backup_taken_in_mid_catchup_restores_and_finishes_it(home, tmp_path):
    ran = []

    async def step(ts):
        ran.append(ts)
        return Variable.get("word")

    with DAG(
        "d", schedule="@hourly", start_date=utc(2024, 1, 1), end_date=utc(2024, 2, 1), catchup=True
    ) as dag:
        task(step, retries=1, retry_delay=0)()
    home.mkdir()
    (home / "tideloop.toml").write_text("parallelism = 2\nsecret_key_file = '../apart.key'")
    async with Engine(home, [dag], unpause=False) as engine:
        await engine.set_variable("word", "tide")
        await engine.unpause("d")
        await engine._runtime.driver.until(lambda: len(ran) > 20)
        await engine.backup(tmp_path / "deep" / "backup")
    backup = tmp_path / "deep" / "backup"
    assert sorted(os.listdir(backup)) == ["secret.key", "tideloop.db", "tideloop.toml"]
    assert not any(path.stat().st_mode & 0o077 for path in (backup, *backup.iterdir()))
    [(done,)] = sql(backup / "tideloop.db", "SELECT count(*) FROM run WHERE state = 'success'")
    assert done > 10
    shutil.rmtree(home)
    (tmp_path / "apart.key").unlink()
    ran.clear()

    assert await Engine(home).restore(backup) is None
    async with Engine(home, [dag]) as engine:
        await engine.wait_until_idle()
        runs = await engine.runs("d")
        assert (len(runs), {run.state for run in runs}, len(ran)) == (745, {"success"}, 745 - done)
        assert (await engine.xcom(runs[0], "step"), engine.settings.parallelism) == ("tide", 2)
        assert await engine.check_store() == []


async def test_a_restore_keeps_what_it_replaces_and_mixes_up_no_logs(home, tmp_path):
    async with Engine(home, [talker()]) as engine:
        await engine.set_variable("word", "old")
        await engine.backup(backup := tmp_path / "backup")
        await engine.rotate_key()
        await engine.set_variable("word", "new")
        await finish(engine, "d", run_id="lost")
        with pytest.raises(errors.HomeTaken, match="Stop it"):
            await Engine(home).restore(backup)
        # As a crash leaves it: the last commits are only in the WAL.
        subprocess.run(["cp", *home.glob("tideloop.db*"), tmp_path], check=True)
    for path in tmp_path.glob("tideloop.db*"):
        shutil.copy(path, home)

    former = await Engine(home).restore(backup, pause=True)
    async with Engine(home, [talker()]) as engine:
        assert (await engine.runs("d"), (await engine.dag("d")).is_paused) == ([], True)
        await engine.unpause("d")
        run = await finish(engine, "d", run_id="later")
        assert (await engine.log(run, "say"), await engine.xcom(run, "say")) == ("later\n", "old")
    async with Engine(former, []) as engine:
        assert (await engine.variable("word"), len(await engine.runs("d"))) == ("new", 1)


async def test_a_bad_backup_or_target_changes_nothing(home, tmp_path):
    engine = Engine(home, [])
    with pytest.raises(errors.HomeError, match="There is no store"):
        await engine.backup(tmp_path / "backup")
    async with engine:
        await engine.set_variable("word", "safe")
        await engine.backup(keyless := tmp_path / "keyless", with_key=False)
        for taken in (keyless, home, home / "tideloop.db"):
            with pytest.raises(errors.AlreadyExists):
                await engine.backup(taken)
        with pytest.raises(errors.HomeError, match="Cannot back up"):
            await engine.backup(home / "tideloop.db" / "below")
    with pytest.raises(errors.AirflowBadRequest, match="does not decrypt the variable 'word'"):
        await Engine(tmp_path / "elsewhere").restore(keyless)
    await engine.restore(keyless)  # this home has the key
    os.truncate(keyless / "tideloop.db", 20_000)
    for source, words in (
        (keyless, "Nothing was restored"),
        (tmp_path, "no store"),
        (home, "the home itself"),
    ):
        with pytest.raises(errors.AirflowBadRequest, match=words):
            await engine.restore(source)
    async with engine:
        assert await engine.variable("word") == "safe"


@pytest.mark.parametrize("step", ["write_keys", "replace_durably"])
async def test_a_restore_that_is_cut_off_leaves_a_store_that_works(home, tmp_path, monkeypatch, step):
    async with Engine(home, []) as engine:
        await engine.set_variable("word", "old")
        await engine.backup(tmp_path / "backup")
        await engine.rotate_key()
    real = getattr(backups, step)

    def cut_off(*arguments):
        real(*arguments)
        if home in [getattr(argument, "parent", None) for argument in arguments]:
            raise OSError("power cut")

    monkeypatch.setattr(backups, step, cut_off)
    with pytest.raises(errors.HomeError, match="power cut"):
        await engine.restore(tmp_path / "backup")
    async with engine:
        assert await engine.variable("word") == "old"


async def test_a_check_names_each_kind_of_damage(home, tmp_path, clock):
    with DAG("d", schedule="@daily", start_date=utc(2024, 1, 1)) as dag:
        task(lambda: 1, task_id="one")()
    async with Engine(home, [dag], clock=clock) as engine:
        await engine.add_connection("db", uri="postgres://me:hunter22@db/x")
        await engine.wait_until_idle()

    def overwrite_a_page(store):
        [(page,)] = sql(store, "SELECT rootpage FROM sqlite_master WHERE name = 'run_by_id'")
        with store.open("r+b") as file:
            file.seek(page * 4096 - 20)
            file.write(b"x" * 10)

    for number, (damage, words) in enumerate(
        [
            (overwrite_a_page, "SQLite finds damage"),
            (lambda store: store.write_text("a letter" * 99), "not a database"),
            (lambda store: store.write_text(""), "is empty"),
            (lambda store: store.with_name("secret.key").write_text("a word"), "the connection 'db'"),
            ("DROP INDEX run_by_date", "The index run_by_date is missing"),
            ("ALTER TABLE pool DROP COLUMN slots", "The column pool.slots is missing"),
            ("UPDATE xcom SET run = 77", "The table xcom has 1 rows of runs that do not exist"),
            ("UPDATE dag SET cursor_start = NULL", "scheduled runs beyond"),
            ("UPDATE dag_spec SET spec = '{}'", "The description of the DAG 'd'"),
            ("PRAGMA user_version = 99", "store format 99"),
        ]
    ):
        store = shutil.copytree(home, tmp_path / str(number)) / "tideloop.db"
        damage(store) if callable(damage) else sql(store, damage)
        assert words in "".join(await Engine(store.parent).check_store())
    with pytest.raises(errors.HomeError, match="No backup was made"):
        await Engine(tmp_path / "0").backup(tmp_path / "backup")
    assert not os.listdir(tmp_path / "backup")
    await Engine(tmp_path / "6").backup(tmp_path / "backup")  # a stray row is no reason to go without
    assert await engine.check_store() == []


async def test_an_older_store_is_upgraded_whole_or_not_at_all(home, monkeypatch):
    """With formats that are made up, to take several steps."""
    async with Engine(home, [talker()]) as engine:
        await engine.set_pool("small", 2)
    store = home / "tideloop.db"
    steps = {
        3: "UPDATE pool SET slots = slots + 1",
        4: "UPDATE pool SET slots = slots * 10",
        5: "UPDATE nowhere SET nothing = 0",
    }
    monkeypatch.setattr(formats, "step_to", steps.get)
    monkeypatch.setattr(formats, "CURRENT", 5)
    with pytest.raises(errors.HomeError, match="Cannot open the store"):
        await engine.__aenter__()
    assert sql(store, "SELECT slots, user_version FROM pool, pragma_user_version") == [(2, 2)]

    for current, slots in ((3, 3), (4, 30), (4, 30)):
        monkeypatch.setattr(formats, "CURRENT", current)
        assert await engine.check_store() == []
        async with engine:
            assert await engine._services.upkeep.store_format() == current
            assert (await engine.pools())[1].slots == slots

    monkeypatch.setattr(formats, "CURRENT", 2)
    with pytest.raises(errors.HomeError, match="format 4, and this Tideloop reads up to 2"):
        await engine.__aenter__()
    await engine.restore(home / "format-2.db")
    async with engine:
        assert (await engine.pools())[1].slots == 2


async def test_another_programs_database_is_left_alone(home):
    home.mkdir()
    sql(store := home / "tideloop.db", "CREATE TABLE dag (dag_id)")
    before = store.read_bytes()
    with pytest.raises(errors.HomeError, match="is not a Tideloop store"):
        await Engine(home, []).__aenter__()
    assert store.read_bytes() == before


async def test_a_home_on_a_network_file_system_is_refused(tmp_path, monkeypatch):
    mounts = {"/": "ext4", f"{tmp_path}/share": "nfs4", f"{tmp_path}/share/disk": "xfs"}
    table = [SimpleNamespace(mountpoint=path, fstype=kind) for path, kind in mounts.items()]
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: table)
    (tmp_path / "link").symlink_to(tmp_path / "share")
    for name in ("share", "share/home", "link/home"):
        with pytest.raises(errors.HomeError, match=r"network file system \(nfs4"):
            await Engine(tmp_path / name, []).__aenter__()
    for name, options in (("shared", {}), ("share/disk/home", {}), ("share", {"allow_network_home": True})):
        async with Engine(tmp_path / name, [], **options) as engine:
            assert engine.is_leader


async def test_a_new_key_takes_over_every_secret_and_deferred_task(home, clock, tmp_path):
    dags = [DAG("here"), DAG("away")]
    for dag in dags:
        Defers(task_id="t", dag=dag)
    key = tmp_path / "apart.key"
    async with Engine(home, dags, clock=clock, secret_key_file=str(key)) as engine:
        await engine.import_variables({f"v{n}": {"value": str(n)} for n in range(450)})
        runs = [await engine.trigger(dag.dag_id) for dag in dags]
        await clock.advance(0)
    old = key.read_bytes()
    key.write_bytes(b"\xef\xbb\xbf" + old.strip() + b"\r\n")
    async with Engine(home, dags[:1], clock=clock, secret_key_file=str(key)) as engine:
        rotated, *_ = await asyncio.gather(
            engine.rotate_key(), engine.set_variable("v449", "changed"), engine.delete_variable("v448")
        )
    assert (rotated.encrypted, len(key.read_bytes().split()), old in key.read_bytes()) == (451, 1, False)
    assert not (home / "secret.key").exists()
    async with Engine(home, dags, clock=clock, secret_key_file=str(key)) as engine:
        variables = await engine.variables()
        assert (len(variables), variables["v0"], variables["v449"]) == (449, "0", "changed")
        await clock.advance(3600)
        assert [await engine.xcom(run, "t") for run in runs] == ["kept", "kept"]


async def test_a_rotation_that_is_cut_off_loses_nothing(home, monkeypatch):
    put = Vault.put

    def cut_off_at_the_second(vault, kind, key, entry):
        if key == "b":
            raise OSError("power cut")
        return put(vault, kind, key, entry)

    async with Engine(home, []) as engine:
        await engine.import_variables({"a": {"value": "1"}, "b": {"value": "2"}})
        with monkeypatch.context() as patch, pytest.raises(OSError, match="power cut"):
            patch.setattr(rotation, "_PER_COMMIT", 1)
            patch.setattr(Vault, "put", cut_off_at_the_second)
            await engine.rotate_key()
    for keys_left in (2, 1):
        assert len((home / "secret.key").read_bytes().split()) == keys_left
        async with engine:
            assert await engine.variables() == {"a": "1", "b": "2"}
            await engine.rotate_key()


async def test_a_lost_key_costs_only_the_secrets_and_only_when_asked(home, clock):
    with DAG("d") as dag:
        Defers(task_id="t")
    async with Engine(home, [dag], clock=clock) as engine:
        await engine.set_variable("word", "lost")
        await engine.wait_for_task(run := await engine.trigger("d"), "t", TaskState.DEFERRED)
    (home / "secret.key").unlink()
    async with engine:
        with pytest.raises(errors.HomeError, match="The key was not changed"):
            await engine.rotate_key()
        assert "secret.key is missing" in (await engine.task_instance(await engine.wait(run), "t")).reason
        assert (await engine.rotate_key(discard_unreadable=True)).discarded == ["variable word"]
        await engine.set_variable("word", "found")
        assert await engine.check_store() == []


async def test_nothing_is_encrypted_with_another_stores_key(home):
    async with Engine(home, []) as engine:
        await engine.set_variable("word", "tide")
    right = (key := home / "secret.key").read_bytes()
    key.write_bytes(new_key())
    async with engine:
        with pytest.raises(errors.HomeError, match="is not the key"):
            await engine.set_variable("other", "loop")
        key.write_bytes(right)
        assert await engine.variables() == {"word": "tide"}


def test_the_commands_work_with_the_daemon_up_and_down(project, tmp_path):
    project.write("""
        with DAG("d", schedule="@daily", start_date=START, end_date=START + timedelta(days=2)):
            task(lambda ds: print(ds) or note(ds), task_id="t")()
    """)
    assert "There is no store" in project.cli("db", "check", ok=False).stderr
    clean = ("db", "clean", "--clean-before-timestamp", "2999-01-01")
    daemon = project.serve("--unpause")
    project.cli("variables", "set", "word", "tide")
    eventually(
        lambda: len(sql(project.home / "tideloop.db", "SELECT 1 FROM run WHERE state = 'success'")) == 3
    )
    project.cli("db", "backup", backup := tmp_path / "backup")
    assert "Stop it" in project.cli("db", "restore", backup, "-y", ok=False).stderr
    assert project.rows("db", "rotate-key") == [{"encrypted": 1, "discarded": []}]
    assert "Delete 2 runs, 2 logs" in project.cli(*clean, ok=False).stderr
    assert "--tables is not supported" in project.cli(*clean, "-t", "xcom", ok=False).stderr
    assert project.cli(*clean, "-y", "--skip-archive").stdout.startswith("Deleted 2 runs, 2 logs")
    daemon.kill()
    daemon.wait()
    assert project.rows("db", "check") == []
    assert "The former store is in" in project.cli("db", "restore", backup, "-y").stdout
    assert project.rows(*clean, "--dry-run")[0]["runs"] == 2
    assert project.rows("db", "migrate") == [{"format": 2}]
    assert len(project.trace()) == 3
