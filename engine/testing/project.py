"""Setting a process up for a project's tests, as `import airflow` does in Airflow."""

import logging
import os
import sys

from ..imports import hook
from ..imports.plugins import plugin_folders
from ..loading.dagbag import default_folder
from ..model.settings import ambient_settings, export_environment
from .host import named_home, sandbox_host


def enter(root: str) -> None:
    """Provide Airflow's names, read the project's settings, and put its folders on the path."""
    hook.install()
    host = sandbox_host()
    is_project = any(os.path.exists(f"{root}/{name}") for name in ("dags", "airflow.cfg"))
    # As in Airflow, the home is settled now, whatever a test does to the environment later.
    host.project_home = ambient_settings(named_home() or (root if is_project else None)).home
    settings = host.settings
    export_environment(settings)
    dags, plugins, *policies = settings.import_folders(default_folder(settings))
    plugin_folders.append(plugins)
    for folder in (dags, f"{settings.home}/config", *policies, plugins):
        if os.path.isdir(folder) and folder not in sys.path:
            sys.path.append(folder)
    root_logger = logging.getLogger()
    if root_logger.level == logging.WARNING:  # Python's default; tests find Airflow's, INFO, in `caplog`
        root_logger.setLevel(logging.INFO)
