"""Making a virtualenv and filling it, with the output going to the task's log."""

import os
import site
import subprocess
import sys
import sysconfig
from collections.abc import Mapping, Sequence
from pathlib import Path
from urllib.parse import urlsplit

from uv import find_uv_bin

from ..engine.authoring.configuration import conf
from ..engine.authoring.host import current_host, mask_secret
from ..engine.execution import scratch
from ..engine.model.dialects import RELEASES
from ..engine.model.errors import AirflowException
from ..engine.model.masking import passwords_in
from ..engine.tools.install.airflow_packages import stand_ins
from ..engine.tools.install.commands import SELF_SIGNED, Invocation, options_for_uv, uv_install
from ..engine.tools.install.installed import Installed, assuming
from ..engine.tools.install.pip_settings import PipSettings
from ..engine.tools.install.requirement_files import Wanted
from .scripts import run

_VERSION = sysconfig.get_python_version()
_OWN_PYTHON = ("python", "python3", f"python{_VERSION}", sys.executable)
_PYPI = ("pypi.org", "pypi.python.org")


def prepare_virtualenv(
    venv_directory: str,
    python_bin: str,
    system_site_packages: bool,
    requirements: Sequence[str] | None = None,
    requirements_file_path: str | None = None,
    pip_install_options: Sequence[str] | None = None,
    index_urls: Sequence[str] | None = None,
) -> str:
    """Make a virtualenv, leaving what its folder holds, and install into it. Returns the path of its Python."""
    if requirements is not None and requirements_file_path is not None:
        raise ValueError("prepare_virtualenv takes requirements or requirements_file_path. Give only one.")
    venv = Path(venv_directory).absolute()
    _create(venv, python_bin, system_site_packages)
    if index_urls is not None:
        _write_pip_conf(venv, index_urls)
    with scratch.folder() as folder:
        listing = Path(requirements_file_path or Path(folder, "given.txt"))
        if not requirements_file_path:
            listing.write_text("\n".join(requirements or ()), "utf-8")
        if listing.read_bytes().strip():
            Installation(venv, listing, pip_install_options or (), index_urls).run(Path(folder))
    return f"{venv_directory}/bin/python"


def _failure(venv: Path, last_line: str | None) -> AirflowException:
    return AirflowException(f"The virtualenv {venv} could not be made. The log says why. {last_line or ''}")


def _create(venv: Path, python_bin: str, system_site_packages: bool) -> None:
    python = sys.executable
    if python_bin not in _OWN_PYTHON:  # uv finds it, or else downloads it
        finder = [find_uv_bin(), "run", "--quiet", "--no-project", "--python", python_bin]
        code, python = run([*finder, "python", "-c", "import sys; print(sys.executable)"])
        if code:
            raise _failure(venv, f"Install {python_bin}, or put it on the PATH.")
    options = ["--system-site-packages"] if system_site_packages else []
    maker = [sys.executable, "-m", "virtualenv", "--quiet", "--no-periodic-update", *options]
    code, last_line = run([*maker, "--python", python, venv])
    if code:
        raise _failure(venv, last_line)
    # What users mean by the system's packages are those beside Tideloop, which may be in a virtualenv itself.
    if system_site_packages and _packages(venv).is_dir():
        added = "; ".join(f"site.addsitedir({folder!r})" for folder in site.getsitepackages())
        _link_to_tideloop(venv).write_text(f"import site; {added}\n", "utf-8")


def _packages(venv: Path) -> Path:
    """Where its packages are, if it has the same version of Python as Tideloop."""
    return Path(sysconfig.get_path("purelib", "venv", {"base": str(venv)}))


def _link_to_tideloop(venv: Path) -> Path:
    return _packages(venv) / "tideloop.pth"


def _write_pip_conf(venv: Path, index_urls: Sequence[str]) -> None:
    """For a function that runs pip itself."""
    lines = ["no-index = true"]
    if index_urls:
        lines = [f"index-url = {index_urls[0]}", f"extra-index-url = {' '.join(index_urls[1:])}"]
    path = venv / "pip.conf"
    path.touch(0o600)
    path.write_text("\n".join(["[global]", *lines]), "utf-8")


class Installation:
    """pip installs, as in Airflow, unless the task or the machine is set up for uv.

    uv also serves a task with several indexes. It keeps to their order, where pip would take a stranger's
    package of the same name and a higher version from any of them.
    """

    def __init__(
        self, venv: Path, listing: Path, options: Sequence[str], index_urls: Sequence[str] | None
    ) -> None:
        self._venv = venv
        self._python = str(venv / "bin" / "python")
        self._listing = str(listing)
        self._options = list(options)
        self._index_urls = index_urls
        self._has_several_indexes = len(index_urls or ()) > 1

    def run(self, folder: Path) -> None:
        mask_secret(passwords_in(" ".join([*self._options, *self._settings().variables().values()])))
        code, last_line = self._with_uv(folder) if self._uses_uv() else self._with_pip()
        if code and SELF_SIGNED in (last_line or ""):
            code, last_line = self._with_pip()
        if code:
            raise _failure(self._venv, last_line)

    def _settings(self) -> PipSettings:
        settings = PipSettings.configured()
        if self._index_urls is None:
            return settings
        settings.no_index = not self._index_urls
        if self._index_urls:
            # Anyone can publish on PyPI, so it is asked last wherever it stands.
            first, *others = sorted(self._index_urls, key=lambda url: urlsplit(url).hostname in _PYPI)
            settings.index_url = first
            settings.extra_index_url = others or settings.extra_index_url
        return settings

    def _uses_uv(self) -> bool:
        method = conf.get("standard", "venv_install_method", fallback="auto").lower()
        if method != "auto":
            return method == "uv"
        is_set_up = any(
            name.startswith("UV_") and ("INDEX" in name or "LINKS" in name) for name in os.environ
        )
        if is_set_up or self._has_several_indexes:
            return _accepts([find_uv_bin()], options_for_uv(self._settings().take(self._options)))
        return not _accepts([self._python, "-m"], self._options)

    def _with_pip(self) -> tuple[int, str | None]:
        command = [self._python, "-m", "pip", "install", *self._options, "-r", self._listing]
        settings = self._settings()
        if self._has_several_indexes:  # of equal versions, pip takes the last that it finds
            settings.index_url, *settings.extra_index_url = reversed(
                [settings.index_url or "", *settings.extra_index_url]
            )
        environment = os.environ | settings.variables()
        return self._first_success([Invocation(command, environment)], {})

    def _with_uv(self, folder: Path) -> tuple[int, str | None]:
        wanted = Wanted(self._settings())
        options = options_for_uv(wanted.settings.take(self._options))
        wanted.read_constraints()
        wanted.read_requirements(self._listing)
        commands = uv_install(wanted, self._python, options, folder, in_order=self._has_several_indexes)
        # uv does not look beyond the virtualenv for what is installed.
        return self._first_success(commands, Installed().descriptions())

    def _first_success(self, commands: list[Invocation], shared: Mapping[str, str]) -> tuple[int, str | None]:
        """Tideloop's packages, and Airflow itself, count as installed in a virtualenv that sees them."""
        dag = (current_host().context or {}).get("dag")
        release = RELEASES[2 if dag and dag.tl_dialect.airflow == 2 else 3]
        assumed = {**stand_ins(release), **shared} if _link_to_tideloop(self._venv).exists() else {}
        code, last_line = 1, None
        with assuming(assumed, _packages(self._venv)):
            for command in commands:
                code, last_line = run(command.arguments, command.environment)
                if code == 0:
                    break
        return code, last_line


def _accepts(runner: list[str], options: list[str]) -> bool:
    """Whether an installer knows all these options."""
    command = [*runner, "pip", "install", *options, "--help"]
    return not options or subprocess.run(command, capture_output=True).returncode == 0
