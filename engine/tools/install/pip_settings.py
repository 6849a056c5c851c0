"""pip's settings, from its files, its variables and its command line, with pip's order of precedence."""

import argparse
import configparser
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from ...model.errors import TideloopError
from ...model.files import ENCODING

_SINGLE = ("index-url", "cert", "client-cert", "proxy", "timeout", "retries", "keyring-provider")
_LISTS = ("extra-index-url", "find-links", "trusted-host", "constraint", "only-binary", "no-binary")
_SWITCHES = ("no-index", "pre", "prefer-binary", "require-hashes")
_OTHER_SPELLINGS = {
    "index-url": ("-i", "--pypi-url"),
    "extra-index-url": ("--extra-index",),
    "find-links": ("-f",),
    "constraint": ("-c",),
    "timeout": ("--default-timeout",),
}
_TRUE = ("1", "y", "yes", "t", "true", "on")


class PipSettings(argparse.Namespace):
    """The settings that decide which packages are found, and how they are fetched."""

    index_url: str | None
    extra_index_url: list[str]
    find_links: list[str]
    no_index: bool
    trusted_host: list[str]
    cert: str | None
    client_cert: str | None
    proxy: str | None
    timeout: str | None
    retries: str | None
    keyring_provider: str | None
    constraint: list[str]
    only_binary: list[str]
    no_binary: list[str]
    prefer_binary: bool
    pre: bool
    require_hashes: bool

    @classmethod
    def configured(cls) -> "PipSettings":
        """What `pip install` would start from in this environment."""
        values = _from_files() | _from_variables()
        settings = cls()
        for name in _SINGLE:
            setattr(settings, _attribute(name), values.get(name))
        for name in _LISTS:
            setattr(settings, _attribute(name), values.get(name, "").split())
        for name in _SWITCHES:
            setattr(settings, _attribute(name), values.get(name, "").lower() in _TRUE)
        return settings

    def take(self, arguments: Sequence[str]) -> list[str]:
        """Apply the options of a command line, and return the arguments that are none of these settings."""
        parser = OptionParser()
        for names, action in ((_SINGLE, "store"), (_LISTS, "append"), (_SWITCHES, "store_true")):
            for name in names:
                parser.add_argument(f"--{name}", *_OTHER_SPELLINGS.get(name, ()), action=action)
        return parser.parse_known_args(arguments, self)[1]

    def variables(self) -> dict[str, str]:
        """The environment variables that give these settings to pip."""
        values = {name: getattr(self, _attribute(name)) for name in _SINGLE}
        values |= {name: " ".join(getattr(self, _attribute(name))) for name in _LISTS}
        values |= {name: "1" for name in _SWITCHES if getattr(self, _attribute(name))}
        return {f"PIP_{_attribute(name).upper()}": value for name, value in values.items() if value}

    def authorities(self) -> str | None:
        """The file or folder of further certificates to trust."""
        path = self.cert or os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("CURL_CA_BUNDLE")
        return _existing("cert", path)

    def identity(self) -> str | None:
        """The file with the client's certificate and key."""
        return _existing("client-cert", self.client_cert)

    def proxy_url(self) -> str | None:
        if self.proxy and "://" not in self.proxy:
            return f"http://{self.proxy}"
        return self.proxy


class OptionParser(argparse.ArgumentParser):
    """Raises an error where argparse would end the process."""

    def __init__(self) -> None:
        super().__init__(add_help=False, allow_abbrev=False)

    def error(self, message: str) -> NoReturn:
        raise TideloopError(f"An option for pip is incomplete: {message}.")


def _attribute(name: str) -> str:
    return name.replace("-", "_")


def _existing(name: str, path: str | None) -> str | None:
    if not path:
        return None
    path = os.path.expanduser(path)
    if not os.path.exists(path):
        raise TideloopError(f"pip's setting {name} is {path!r}, and there is no such file. Correct the path.")
    return path


def _setting_name(key: str) -> str:
    name = key.lower().replace("_", "-").removeprefix("--")
    return "timeout" if name == "default-timeout" else name


def _from_variables() -> dict[str, str]:
    values: dict[str, str] = {}
    if index := os.environ.get("UV_DEFAULT_INDEX") or os.environ.get("UV_INDEX_URL"):
        values["index-url"] = index
    for key, value in os.environ.items():
        if key.startswith("PIP_") and value:
            values[_setting_name(key.removeprefix("PIP_"))] = value
    return values


def _from_files() -> dict[str, str]:
    """A later file overrides an earlier one, but `[install]` in any file overrides `[global]` in all."""
    sections: dict[str, dict[str, str]] = {"global": {}, "install": {}}
    for path in _config_files():
        parser = configparser.RawConfigParser()
        try:
            parser.read(path, ENCODING)
        except (configparser.Error, UnicodeError) as error:
            # The parser's message would quote the line, which may hold a password.
            raise TideloopError(
                f"pip's settings in {path} cannot be read ({type(error).__name__}). Correct that file."
            ) from None
        for section in sections.keys() & parser.sections():
            sections[section] |= {_setting_name(key): value for key, value in parser.items(section)}
    return {name: value for values in sections.values() for name, value in values.items() if value}


def _config_files() -> list[Path]:
    """The machine's, the user's, this environment's, and the one that PIP_CONFIG_FILE names."""
    named = os.environ.get("PIP_CONFIG_FILE")
    if named == os.devnull:
        return []
    folders = _machine_folders()
    if not (named and os.path.exists(named)):
        folders += [Path.home() / ".pip", _user_folder()]
    files = [folder / "pip.conf" for folder in (*folders, Path(sys.prefix))]
    return [*files, Path(named)] if named else files


def _machine_folders() -> list[Path]:
    if sys.platform == "darwin":
        return [Path("/Library/Application Support/pip")]
    shared = os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg"
    return [*(Path(folder, "pip") for folder in shared.split(os.pathsep)), Path("/etc")]


def _user_folder() -> Path:
    on_macos = Path.home() / "Library/Application Support/pip"
    if sys.platform == "darwin" and on_macos.is_dir():
        return on_macos
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "pip")
