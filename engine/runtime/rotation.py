"""Encrypting all that the store keeps secret under a new key, while the engine goes on."""

from collections.abc import Callable

from ..executors.worker.folder import Folder
from ..model.errors import HomeError
from ..model.records import task_key
from ..model.results import Rotated
from ..store.vault import Cipher, StoredDeferral, new_key, read_keys, write_keys
from .runtime import Runtime

_PER_COMMIT = 200


async def rotate_key(runtime: Runtime, discard_unreadable: bool, on_change: Callable[[], None]) -> Rotated:
    """Change the key. Its file holds the old keys too until all is committed, so a crash loses nothing."""
    driver = runtime.driver
    vault = driver.vault
    threads = runtime.infra.threads
    file = driver.settings.key_file

    await driver.committed()
    old = Cipher(file, [*read_keys(file), *vault.known_keys])
    problems = await threads.run(vault.unreadable, old)
    if problems and not discard_unreadable:
        raise HomeError(
            f"The key was not changed. {problems[0]} Put back the file that belongs to the store; "
            "or if it is lost, pass --discard-unreadable to delete these."
        )
    keys = list(dict.fromkeys([new_key(), *old.keys, *vault.known_keys]))
    # This is done on the loop, so that no task's first secret can make a key of its own meanwhile.
    write_keys(file, keys)
    vault.use_keys(keys)  # The old ones stay in memory, for attempts that are just being started.
    on_change()
    await driver.committed()

    rotated = Rotated(encrypted=0, discarded=[])

    async def count_one() -> None:
        rotated.encrypted += 1
        if rotated.encrypted % _PER_COMMIT == 0:
            await driver.committed()

    for kind, name in await threads.run(vault.names):
        token = vault.token(kind, name)
        if token is None:  # It was deleted meanwhile.
            continue
        if vault.cipher.can_read(token):
            driver.write(vault.put(kind, name, vault.get(kind, name)))
            await count_one()
        else:
            driver.write(vault.put(kind, name, None))
            rotated.discarded.append(f"{kind} {name}")
    for deferral in await threads.run(vault.deferrals):
        if _encrypt_again(runtime, deferral):
            await count_one()
    await driver.committed()
    for folder in Folder.all_in(driver.settings.workers_folder, file):
        folder.encrypt_again(vault.cipher)
    write_keys(file, keys[:1])
    return rotated


def _encrypt_again(runtime: Runtime, deferral: StoredDeferral) -> bool:
    """Put a deferred task's trigger under the new key, and return whether there was one that could be read.

    This goes through the core, whose copy of the row would otherwise bring the old text back.
    """
    core = runtime.driver.core
    vault = runtime.driver.vault
    runtime.catalog.find(deferral.dag_id)  # This brings the DAG's runs into the core.
    run = core.runs.get(deferral.run)
    task = run and run.tasks.get(task_key(deferral.task_id, deferral.map_index))
    if task is None or task.row.deferral is None or not vault.cipher.can_read(task.row.deferral):
        return False
    core.tasks.set_deferral(task, vault.seal(vault.unseal(task.row.deferral)))
    return True
