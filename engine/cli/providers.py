"""`tideloop providers`."""

import re
import subprocess
import sys
import sysconfig
import tempfile
from importlib import metadata

import click

from ..compat.packages import PACKAGE_PREFIX, package_of, provider_named
from ..model.errors import TideloopError
from . import options
from .output import show

_AIRFLOW = ("apache-airflow", "apache-airflow-core", "apache-airflow-task-sdk", package_of("standard"))
_BROUGHT_BY_AIRFLOW = (
    package_of("common.compat"),
    "asgiref",
    "attrs",
    "deprecated",
    "lazy-object-proxy",
    "more-itertools",
    "python-slugify",
    "requests",
    "sqlalchemy[asyncio]",
    "tabulate",
    "tenacity",
)
"""Providers import these without requiring them."""
_EXTRAS = {"amazon": "aiobotocore"}
"""Without this, no Amazon task could defer."""


@click.group(cls=options.Group)
def providers() -> None:
    """Install and list Airflow's provider packages."""


@providers.command("list")
@options.output
def list_providers(output: str) -> None:
    """List the providers that are installed."""
    from ..compat import registry

    rows = [
        {"package_name": package, "description": info.data["name"], "version": info.version}
        for package, info in registry.providers().items()
    ]
    show(rows, output)


@providers.command()
@click.argument("names", nargs=-1, required=True)
@click.option("--dry-run", is_flag=True, help="Say what would change, and change nothing.")
def install(names: tuple[str, ...], dry_run: bool) -> None:
    """Install providers beside Tideloop, without Airflow.

    NAMES are such as postgres, cncf.kubernetes, amazon==9.39.0 or 'common.sql[pandas]'.
    The installer is uv, which takes a private index from UV_DEFAULT_INDEX.
    """
    from uv import find_uv_bin

    wanted = [_requirement(name) for name in names]
    # uv respects only the needs of what it is asked for, so it is also asked for all that must go on working.
    kept = [line for line in metadata.requires("tideloop") or () if "extra ==" not in line]
    here = metadata.distributions(path=[sysconfig.get_path("purelib")])
    present = {found.name.replace("_", "-") for found in here} - set(_AIRFLOW)
    kept += [_requirement(name) for name in sorted(present) if name.startswith(PACKAGE_PREFIX)]
    airflow = [f"{found.name}=={found.version}" for found in metadata.distributions(name=_AIRFLOW[0])]
    with tempfile.NamedTemporaryFile("w", suffix=".txt") as excluded:
        if not airflow:
            print(*_AIRFLOW, sep="\n", file=excluded, flush=True)
        command = [find_uv_bin(), "pip", "install", "--python", sys.executable, "--excludes", excluded.name]
        failed = subprocess.call(
            [*command, *["--dry-run"] * dry_run, *wanted, *_BROUGHT_BY_AIRFLOW, *kept, *airflow]
        )
    if failed:
        raise TideloopError(f"Could not install {', '.join(wanted)}. uv's message above says why.")


def _requirement(text: str) -> str:
    parts = re.fullmatch(
        r"([a-zA-Z][\w.-]*)(?:\[([\w.,\s-]*)\])?\s*([<>=!~][<>=!~\w.*,\s]+)?", text.strip(" ,")
    )
    if parts is None or (provider := provider_named(parts[1])) in ("airflow", "apache.airflow"):
        raise click.BadParameter(
            f"{text!r} is not a provider. Write a name such as postgres or amazon==9.39.0."
        )
    if provider == "standard":
        raise click.BadParameter("Tideloop has the operators of `standard` built in. Leave it out.")
    extras = ",".join(filter(None, (parts[2], _EXTRAS.get(provider))))
    return f"{package_of(provider)}{extras and f'[{extras}]'}{parts[3] or ''}"
