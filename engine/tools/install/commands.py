"""The commands that install packages under pip's settings. uv is far faster, but reads none of them itself."""

import math
import os
import ssl
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import certifi
from uv import find_uv_bin

from .pip_settings import OptionParser, PipSettings
from .requirement_files import Wanted, local_path

SELF_SIGNED = "CaUsedAsEndEntity"
"""uv's complaint of a server whose certificate is its own authority, as `openssl req -x509` makes them."""


class Invocation(NamedTuple):
    arguments: list[str]
    environment: dict[str, str]


def uv_install(
    wanted: Wanted, python: str, options: Sequence[str], scratch: Path, in_order: bool = False
) -> list[Invocation]:
    """The commands to try in turn, until one succeeds.

    As with pip, the newest version on any index wins, unless they are to be searched `in_order`.
    Addresses go into files in `scratch`, since a command line would show their passwords to every user.
    """
    settings = wanted.settings
    files = _file_options([*_source_lines(settings), *wanted.requirements], wanted.constraints, scratch)
    command = [find_uv_bin(), "pip", "install", "--python", python, *files, *_flags(settings), *options]
    environment = _environment(settings, scratch)
    if python == sys.executable:
        # As pip does. Where Python may not write its cache, each process would compile every library again.
        environment.setdefault("UV_COMPILE_BYTECODE", "1")
    if settings.extra_index_url:
        environment.setdefault("UV_INDEX_STRATEGY", "unsafe-first-match" if in_order else "unsafe-best-match")
    # uv cannot prefer wheels, but it can insist on them.
    attempts = [[*command, "--only-binary", ":all:"], command] if settings.prefer_binary else [command]
    return [Invocation(arguments, environment) for arguments in attempts]


def options_for_uv(options: Sequence[str]) -> list[str]:
    """Drop the options of pip's that uv lacks and that do not change what is installed."""
    parser = OptionParser()
    parser.add_argument(
        "--no-input", "--no-warn-conflicts", "--no-warn-script-location", "--use-pep517", action="store_true"
    )
    parser.add_argument("--progress-bar", "--root-user-action")
    return parser.parse_known_args(options)[1]


def pip_install(wanted: Wanted, options: Sequence[str], scratch: Path) -> Invocation:
    """The command for this Python. pip counts the packages in `scratch` as installed."""
    files = _file_options(wanted.requirements, wanted.constraints, scratch)
    environment = os.environ | wanted.settings.variables()
    environment["PYTHONPATH"] = str(scratch)
    environment["PIP_CONSTRAINT"] = os.devnull  # they have been read, and some may have been left out
    return Invocation([sys.executable, "-m", "pip", "install", *files, *options], environment)


def _file_options(requirements: list[str], constraints: list[str], scratch: Path) -> list[str]:
    wanted = scratch / "requirements.txt"
    wanted.write_text("\n".join(requirements), "utf-8")
    if not constraints:
        return ["--requirement", str(wanted)]
    limits = scratch / "constraints.txt"
    limits.write_text("\n".join(constraints), "utf-8")
    return ["--requirement", str(wanted), "--constraint", str(limits)]


def _source_lines(settings: PipSettings) -> list[str]:
    """Where packages are found, as lines of a requirements file."""
    lines = [f"--find-links {link}" for link in _present(settings.find_links)]
    if settings.no_index:
        return [*lines, "--no-index"]
    indexes = _present(settings.extra_index_url)
    if settings.index_url:
        indexes.insert(0, settings.index_url)
        lines.append(f"--index-url {indexes.pop()}")  # uv asks this one last
    return [*lines, *(f"--extra-index-url {index}" for index in indexes)]


def _present(places: list[str]) -> list[str]:
    """Turn these places into addresses, and drop the folders that do not exist, which pip passes over."""
    addresses: list[str] = []
    for place in places:
        path = local_path(place)
        if path is None:
            addresses.append(place)
        elif path.exists():
            addresses.append(path.absolute().as_uri())
    return addresses


def _flags(settings: PipSettings) -> list[str]:
    flags = [f"--allow-insecure-host={host}" for host in settings.trusted_host]
    for flag, lists in (("--only-binary", settings.only_binary), ("--no-binary", settings.no_binary)):
        flags += [f"{flag}={name}" for names in lists for name in names.split(",")]
    if settings.pre:
        flags.append("--prerelease=allow")
    if settings.keyring_provider in ("import", "subprocess"):
        flags.append("--keyring-provider=subprocess")
    return flags


def _environment(settings: PipSettings, scratch: Path) -> dict[str, str]:
    environment = os.environ | {"UV_NO_WRAP": "1"}
    for name in ("UV_DEFAULT_INDEX", "UV_INDEX_URL"):  # the settings have taken these in
        environment.pop(name, None)
    if settings.timeout:
        environment.setdefault("UV_HTTP_TIMEOUT", str(math.ceil(float(settings.timeout))))
    if settings.retries:
        environment.setdefault("UV_HTTP_RETRIES", settings.retries)
    if proxy := settings.proxy_url():
        for name in ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"):
            environment[name] = environment[name.lower()] = proxy
    if identity := settings.identity():
        environment["SSL_CLIENT_CERT"] = identity
    environment["SSL_CERT_FILE"] = _bundle(settings, scratch)
    return environment


def _bundle(settings: PipSettings, scratch: Path) -> str:
    """One file of all that pip trusts: the public authorities, the machine's, and those of `cert`."""
    files: list[Path] = []
    for place in filter(
        None, [certifi.where(), ssl.get_default_verify_paths().cafile, settings.authorities()]
    ):
        path = Path(place)
        files += sorted(path.glob("*.[0-9]")) if path.is_dir() else [path]
    bundle = scratch / "authorities.pem"
    bundle.write_bytes(b"\n".join(file.read_bytes() for file in files))
    return str(bundle)
