"""Finding the class of a deferred task's trigger. Its module is imported on a thread."""

import sys
from importlib import import_module
from typing import Any

from ..authoring.triggers import BaseTrigger
from ..dagfiles.file import Loader
from ..loading.importer import is_dag_module
from ..model.errors import TaskDeferralError
from .catalog import Entry


async def trigger_class(loader: Loader, entry: Entry, path: str) -> type[BaseTrigger]:
    module, _, name = path.rpartition(".")
    file = entry.file if entry.given is None else None
    known = {} if file is None or file.load is None or not file.check_inputs() else file.load.triggers
    if path not in known:
        if file is not None and is_dag_module(module):
            await file.refresh(local=True)
            known[path] = getattr(sys.modules[module], name)
        else:
            load = import_module if file is None else loader.importer(file.source.folders).import_afresh
            async with loader.import_turn():
                if path not in known:  # many tasks defer at once, and the first has done the work
                    known[path] = getattr(await loader.call(lambda: load(module)), name)
    kind: Any = known[path]
    if not (isinstance(kind, type) and issubclass(kind, BaseTrigger)):
        raise TaskDeferralError(f"{path} is not a subclass of BaseTrigger. Check what serialize() returns.")
    return kind
