"""Installing as much as can be installed, so that one package that fails does not stop the others."""

from dataclasses import replace

from ...model.errors import TideloopError
from ...model.masking import redact_urls
from .airflow_packages import AIRFLOW, meant_by_extras
from .environment import InstallFailed, install, say
from .requirement_files import Wanted, applies, parse


def install_each(wanted: Wanted, *, upgrade: bool = False, dry_run: bool = False) -> list[str]:
    """Install everything at once or, failing that, one thing at a time. Return what could not be installed."""

    def installs(lines: list[str]) -> bool:
        try:
            install(replace(wanted, requirements=lines), _name(lines[-1]), upgrade=upgrade, dry_run=dry_run)
        except InstallFailed:
            return False
        except TideloopError as refusal:
            say(str(refusal))
            return False
        return True

    if installs(wanted.requirements):
        return []
    airflow: list[str] = []
    lines: list[str] = []
    for line in wanted.requirements:
        requirement = parse(line)
        if requirement is None or requirement.name not in AIRFLOW:
            lines.append(line)
        elif applies(requirement):  # It stays beside each, since it decides what becomes of pins.
            airflow = [requirement.name]
            lines += meant_by_extras(requirement)
    return [_name(line) for line in lines if len(lines) == 1 or not installs([*airflow, line])]


def _name(line: str) -> str:
    return redact_urls(str(parse(line) or line))
