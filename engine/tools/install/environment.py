"""Installing packages into Tideloop's own environment, with Airflow left out and Tideloop kept working."""

import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from packaging.requirements import Requirement

from ...model.dialects import RELEASES
from ...model.errors import TideloopError
from .airflow_packages import (
    AIRFLOW,
    BROUGHT_BY_CORE,
    COMPANIONS,
    PREINSTALLED,
    meant_by_extras,
    stand_ins,
    versions_at,
)
from .commands import SELF_SIGNED, Invocation, pip_install, uv_install
from .installed import Installed, assuming
from .requirement_files import Wanted, applies, parse


class InstallFailed(TideloopError):
    def __init__(self, label: str) -> None:
        super().__init__(f"Could not install {label}. The messages above say why.")


def install(wanted: Wanted, label: str, *, upgrade: bool = False, dry_run: bool = False) -> None:
    """Install what is wanted, and then what Airflow would have brought. Errors call it `label`."""
    before = Installed()
    requirements = [line for line in wanted.requirements if not _is_airflow(line)]
    airflows = [
        each for each in map(parse, wanted.requirements) if each and each.name in AIRFLOW and applies(each)
    ]
    for airflow in airflows:
        say(f"Leaving out {airflow.name}: Tideloop stands in for it.")
        requirements += meant_by_extras(airflow)
    if airflows:  # such a file was written for Airflow's environment, and often pins all of it
        requirements = _without_conflicts(requirements, before)
    _refuse_conflicts(requirements, before)
    constraints = [line for line in wanted.constraints if not _is_airflow(line)]
    wanted = Wanted(wanted.settings, requirements, _without_conflicts(constraints, before))

    has_hashes = wanted.settings.require_hashes or any("--hash" in line for line in requirements)
    is_closed = has_hashes and not airflows
    upgraded = [each.name for each in map(parse, requirements) if each and upgrade]
    is_done = _run(_protecting(wanted, before), upgraded, dry_run=dry_run or is_closed)
    if is_done and is_closed:  # what Tideloop needs has no hashes, so it was only checked against
        is_done = _run(Wanted(wanted.settings, requirements), [], "--require-hashes", dry_run=dry_run)
    if not is_done:
        raise InstallFailed(label)

    if not (dry_run or is_closed):
        _add_what_airflow_brings(wanted, names_airflow=bool(airflows))
    for problem in sorted(Installed().unmet(AIRFLOW) - before.unmet(AIRFLOW)):
        say(f"Warning: {problem}")


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def _is_airflow(line: str) -> bool:
    requirement = parse(line)
    return requirement is not None and requirement.name in AIRFLOW


def _refuse_conflicts(requirements: list[str], installed: Installed) -> None:
    """Name every pin that Tideloop cannot run with, where the resolver would stop at the first."""
    needs = installed.needs("tideloop")
    conflicts = [
        f"{parse(line)} (it needs {need})" for line in requirements if (need := _ruled_out_by(line, needs))
    ]
    if conflicts:
        raise TideloopError(
            f"Tideloop cannot run with {', '.join(conflicts)}. "
            "Loosen the requirement, or give it to the task that needs it with @task.virtualenv."
        )


def _without_conflicts(lines: list[str], installed: Installed) -> list[str]:
    """Drop the pins that Tideloop cannot run with. Every constraints file of Airflow's has some."""
    needs = [need for name in installed.closure("tideloop") for need in installed.needs(name)]
    dropped = [line for line in lines if _ruled_out_by(line, needs)]
    if dropped:
        say(
            f"Leaving out pins that Tideloop cannot run with: {', '.join(str(parse(line)) for line in dropped)}."
        )
    return [line for line in lines if line not in dropped]


def _ruled_out_by(line: str, needs: list[Requirement]) -> Requirement | None:
    """The need that the line's exact version fails, if there is one."""
    pin = parse(line)
    if pin is None or not applies(pin):
        return None
    versions = [each.version for each in pin.specifier if each.operator == "==" and "*" not in each.version]
    for need in needs:
        if need.name == pin.name and versions and not need.specifier.contains(versions[0], prereleases=True):
            return need
    return None


def _add_what_airflow_brings(wanted: Wanted, names_airflow: bool) -> None:
    """Install the libraries that packages expect Airflow to have brought.

    An index may lack these, and what was asked for may not need them, so a failure is only reported.
    """
    installed = Installed()
    required = [need for name in installed.local for need in installed.needs(name) if need.name in AIRFLOW]
    if not (required or names_airflow) or "apache-airflow" in installed.local:
        return
    packages = [*BROUGHT_BY_CORE, *(PREINSTALLED if names_airflow else ())]
    packages += [package for need in required for package in meant_by_extras(need)]
    missing = [package for package in packages if not installed.has(Requirement(package).name)]
    wanted = replace(wanted, requirements=[*wanted.requirements, *missing])
    if missing and not _run(_protecting(wanted, installed), []):
        say(
            f"Warning: Airflow would have brought {', '.join(missing)}, and they could not be added. "
            "If a library fails to import one of them, install that one."
        )


def _run(wanted: Wanted, upgraded: list[str], *options: str, dry_run: bool = False) -> bool:
    """Install with uv or, if that refuses a certificate, with pip. Return whether it succeeded."""
    if dry_run:
        options = (*options, "--dry-run")
    has_airflow = "apache-airflow" in Installed().local  # a real one that is here already is kept whole
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        excluded = scratch / "excluded.txt"
        excluded.write_text("" if has_airflow else "\n".join(AIRFLOW))
        # uv's own `--upgrade` would upgrade all that Tideloop needs as well.
        for_uv = [*options, f"--excludes={excluded}", *(f"--upgrade-package={name}" for name in upgraded)]
        try:
            return any(map(_succeeds, uv_install(wanted, sys.executable, for_uv, scratch)))
        except _SelfSigned:
            say("uv does not accept a server's self-signed certificate, so pip takes over.")
        for_pip = [*options, "--upgrade"] if upgraded else options
        if has_airflow:
            return _succeeds(pip_install(wanted, for_pip, scratch))
        return any(_run_pip(wanted, for_pip, scratch, RELEASES[major]) for major in (3, 2))


def _run_pip(wanted: Wanted, options: Sequence[str], scratch: Path, release: str) -> bool:
    """Install with pip. It cannot leave a package out, so it is told that this Airflow is installed."""
    pins = [f"{name}=={version}" for name, version in versions_at(release).items()]
    wanted = replace(wanted, constraints=[*wanted.constraints, *pins])
    with assuming(stand_ins(release), scratch):
        return _succeeds(pip_install(wanted, options, scratch))


class _SelfSigned(Exception):
    """uv has refused a server's certificate that pip may accept."""


def _succeeds(command: Invocation) -> bool:
    with subprocess.Popen(
        command.arguments, env=command.environment, stderr=subprocess.PIPE, text=True, errors="replace"
    ) as process:
        is_self_signed = False
        for line in process.stderr or ():
            say(line.rstrip())
            is_self_signed |= SELF_SIGNED in line
    if is_self_signed:
        raise _SelfSigned
    return process.returncode == 0


def _protecting(wanted: Wanted, installed: Installed) -> Wanted:
    """Add all that must go on working, since uv respects only the needs of what it is asked for.

    What uv may replace is asked for again. What it may not, holds its needs as constraints.
    """
    replaceable = installed.local - {"tideloop"}
    kept = [str(need) for need in installed.needs("tideloop") if need.name in replaceable]
    for name in sorted(replaceable):
        if name == "apache-airflow":
            kept.append(f"{name}=={installed.version(name)}")
        elif name not in AIRFLOW and any(need.name in AIRFLOW for need in installed.needs(name)):
            kept.append(name)
    named = [each.name for each in map(parse, [*wanted.requirements, *kept]) if each]
    kept += [COMPANIONS[name] for name in named if name in COMPANIONS]
    fixed = installed.closure("tideloop") - replaceable
    held = [f"{need.name}{need.specifier}" for name in sorted(fixed) for need in installed.needs(name)]
    return Wanted(wanted.settings, [*wanted.requirements, *kept], [*wanted.constraints, *held])
