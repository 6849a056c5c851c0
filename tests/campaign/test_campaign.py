"""The campaign in brief. `run.py` is the whole of it."""

import shutil
import subprocess
import sys

import pytest

from campaign.run import HELPERS, PRIVATE_MOUNTS, run_lane
from support.project import finish, needs

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it relies on Linux to adopt orphans")


def may_mount():
    return shutil.which("unshare") and not subprocess.run([*PRIVATE_MOUNTS, "true"]).returncode


@needs("cc")
def test_every_check_holds_through_each_local_fault():
    plan = {"kill_daemon": 2, "slow_disk": 1, **dict.fromkeys(HELPERS, 1)}
    plan |= {"full_disk": 1} if may_mount() else {}
    found, figures, _ = run_lane(plan)
    assert found == {}
    assert figures.items() >= plan.items()
    assert figures["attempts cut off"] > 0


def test_planted_faults_are_found():
    plants = ["run_cursor_ahead", "misindex_the_store"]
    found, _, _ = run_lane({"stop_daemon": 1}, plants)
    assert found.keys() == {"skipped_interval", "damaged_store"}


@pytest.mark.parametrize("victim", ["os._exit(0)", "parents[0].kill()", "parents[1].kill()"])
async def test_whichever_process_dies_no_child_is_left_for_the_retry(project, victim):
    """The open file makes each attempt a child of the launcher itself, below the worker."""
    project.write(f"""
        import psutil
        OPEN = open(__file__)
        with DAG("d", schedule=None):
            @task(retries=1, retry_delay=0)
            def work(ti):
                if ti.try_number == 2:
                    return psutil.pid_exists(int(open(os.environ["TRACE"]).read()))
                note(subprocess.Popen(["sleep", "600"], start_new_session=True).pid)
                parents = psutil.Process().parents()
                {victim}
                wait_for("never")
            work()
    """)
    async with project.engine() as engine:
        assert await engine.xcom(await finish(engine, "d"), "work") is False


async def test_a_callback_whose_process_dies_is_made_once_more(project):
    project.write("""
        die = lambda name: lambda context: (note(name), os.kill(os.getpid(), signal.SIGKILL))
        with DAG("d", schedule=None, on_success_callback=die("run")):
            task(int, on_success_callback=die("task"))()
    """)
    async with project.engine() as engine:
        assert (await finish(engine, "d")).state == "success"
    assert project.trace() == ["task", "task", "run", "run"]
