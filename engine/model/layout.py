"""The usual layouts of a project: `dags/` beside `include/`, `plugins/`, `config/` or a package of its own."""

import glob
import os

LOCAL_SETTINGS = "airflow_local_settings.py"
_PACKAGING = ("pyproject.toml", "setup.py", "setup.cfg")
_SIGNS = (".astro", "include", "requirements.txt", *_PACKAGING)


def project_of(dags_folder: str) -> str | None:
    """Return the folder that holds a DAG folder, if that has the usual name."""
    project, name = os.path.split(dags_folder)
    return project if name == "dags" else None


def project_roots(dags_folder: str) -> list[str]:
    """List the folders that a project's deployment would put on `PYTHONPATH`: its top, and its `src`.

    They may hold much besides code, even the home. So they are imported from, but never watched or copied whole.
    """
    project = project_of(dags_folder)
    if project is None:
        return []
    signs = [name for name in _SIGNS if os.path.exists(f"{project}/{name}")]
    if not (signs or glob.glob("*/__init__.py", root_dir=project)):
        return []
    has_src = any(name in _PACKAGING for name in signs) and os.path.isdir(f"{project}/src")
    return [project, f"{project}/src"] if has_src else [project]


def policies_file(import_folders: list[str]) -> str | None:
    """Find the cluster policies, whose folder comes third among those that `Settings.import_folders` lists."""
    paths = (f"{folder}/{LOCAL_SETTINGS}" for folder in import_folders[2:3])
    return next(filter(os.path.isfile, paths), None)
