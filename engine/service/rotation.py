"""Changing the key that encrypts the secrets."""

import asyncio
from functools import cached_property

from ..model.errors import HomeError
from ..model.records import TaskKey, task_key
from ..model.upkeep import Rotated
from ..store.vault import Cipher, new_key, read_keys, write_keys
from .commands import Commands, command

_PER_COMMIT = 200


class RotationCommands(Commands):
    @command
    async def rotate_key(self, *, discard_unreadable: bool = False) -> Rotated:
        """Encrypt every secret under a new key. After a crash on the way, all can still be read: call it again.

        With `discard_unreadable`, the Variables and connections that the present key cannot read are deleted.
        """
        driver, threads, file = self._runtime.driver, self._runtime.shop.threads, self.settings.key_file
        vault, rotated = driver.vault, Rotated(0, [])
        async with self._rotation_turn:
            await driver.committed()
            old = Cipher(file, [*read_keys(file), *vault.known_keys])
            problems = await threads.run(vault.unreadable, old)
            if problems and not discard_unreadable:
                raise HomeError(
                    f"The key was not changed. {problems[0]} Put back the file that belongs to the store; "
                    "or if it is lost, pass --discard-unreadable to delete these."
                )
            keys = list(dict.fromkeys([new_key(), *old.keys, *vault.known_keys]))
            # On the loop, so that no task's first secret can make a key of its own meanwhile.
            write_keys(file, keys)
            vault.use_keys(keys)  # the old ones stay in memory, for attempts that are just being started
            await driver.committed()
            for kind, name in await threads.run(vault.names):
                if (token := vault.token(kind, name)) is not None:
                    entry = vault.get(kind, name) if vault.cipher.can_read(token) else None
                    driver.write(vault.put(kind, name, entry))
                    rotated.discarded += [f"{kind} {name}"] if entry is None else []
                    await self._count(rotated, entry is not None)
            for dag_id, run, task_id, index, _ in await threads.run(vault.deferrals):
                await self._count(rotated, self._seal_again(dag_id, run, task_key(task_id, index)))
            await driver.committed()
            write_keys(file, keys[:1])
        return rotated

    def _seal_again(self, dag_id: str, key: int, name: TaskKey) -> bool:
        """It goes through the core, whose copy of the row would otherwise bring the old text back."""
        driver = self._runtime.driver
        self._runtime.catalog.find(dag_id)
        task = (run := driver.core.runs.get(key)) and run.tasks.get(name)
        if not (task and (token := task.row.deferral) and driver.vault.cipher.can_read(token)):
            return False
        driver.core.tasks.set_deferral(task, driver.vault.seal(driver.vault.unseal(token)))
        return True

    async def _count(self, rotated: Rotated, is_done: bool) -> None:
        rotated.encrypted += is_done
        if is_done and not rotated.encrypted % _PER_COMMIT:
            await self._runtime.driver.committed()

    @cached_property
    def _rotation_turn(self) -> asyncio.Lock:
        return asyncio.Lock()
