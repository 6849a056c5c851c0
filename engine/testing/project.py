"""Setting a process up for a project's tests, as `import airflow` does in Airflow."""

import logging
import os
import sys

from .. import compat
from ..loading.dagbag import default_folder
from ..loading.importer import plugin_folders
from ..model.settings import export_environment
from .host import sandbox_host


def enter(root: str) -> None:
    """Provide Airflow's names, read the project's settings, and put its folders on the path."""
    compat.install()
    host = sandbox_host()
    host.project_root = root
    settings = host.settings
    export_environment(settings)
    dags, plugins = settings.import_folders(default_folder(settings))
    plugin_folders.append(plugins)
    for folder in (dags, f"{settings.home}/config", plugins):
        if os.path.isdir(folder) and folder not in sys.path:
            sys.path.append(folder)
    root_logger = logging.getLogger()
    if root_logger.level == logging.WARNING:  # Python's default; tests find Airflow's, INFO, in `caplog`
        root_logger.setLevel(logging.INFO)
