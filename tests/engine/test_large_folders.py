"""Loading many files at once."""

import os

import pytest

from support.project import finish, soon

FILES = 20 + 8 * os.cpu_count()


@pytest.mark.parametrize("starts_thread", [False, True])
async def test_a_provider_is_imported_once_for_many_files_if_that_is_safe(
    project, tmp_path, monkeypatch, starts_thread
):
    (provider := tmp_path / "site-packages/airflow/providers/acme").mkdir(parents=True)
    (provider / "__init__.py").write_text(
        "import os, threading\nseen = []\n"
        "with open(os.environ['TRACE'], 'a') as trace: print('imported', file=trace)\n"
        + "threading.Thread(target=threading.Event().wait, daemon=True).start()"
        * starts_thread
    )
    monkeypatch.syspath_prepend(tmp_path / "site-packages")
    for number in range(FILES):
        project.write(
            f"""
            from airflow.providers.acme import seen
            seen.append({number})
            assert seen == [{number}]
            with DAG("d{number}", schedule=None):
                task(lambda: seen, task_id="t")()
            """,
            f"{number:03}.py",
        )
    async with project.engine() as engine:
        await engine.wait_until_idle()
        assert await engine.import_errors() == {}
        assert (len(project.trace()) >= FILES) == starts_thread
        assert await engine.xcom(await finish(engine, f"d{FILES - 1}"), "t") == [FILES - 1]


async def test_an_edit_and_a_task_do_not_wait_for_every_other_file_to_reload(project):
    project.write("WAITS = False", "shared.py", "")
    for number in range(FILES):
        body = f"import shared\ndag = DAG('d{number}')\nif shared.WAITS: note('reloading'); wait_for('go')"
        project.write(body, f"{number:03}.py")
    last = "import shared\nwith DAG({!r}, schedule=None): task(lambda: shared.WAITS, task_id='t')()"
    project.write(last.format("used"), "used.py")
    project.write(last.format("before"), "z.py")
    async with project.engine(load_timeout=120) as engine:
        await engine.wait_until_idle()
        project.write("WAITS = True", "shared.py", "")
        await soon(project.trace)
        project.write(last.format("after"), "z.py")
        assert await engine.xcom(await finish(engine, "used"), "t") is True
        assert await engine.xcom(await finish(engine, "after"), "t") is True
        assert len(project.trace()) < FILES
        project.allow("go")
