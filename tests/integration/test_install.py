"""`tideloop install`, against private indexes on loopback."""

import ast
import hashlib
import os
import ssl
import subprocess
import sys
import sysconfig
import venv

import pytest
import trustme

from support.indexes import build_wheel, forget_pip_settings, serving_tls
from support.project import needs
from tideloop.engine.tools.install.airflow_packages import BROUGHT_BY_CORE, PREINSTALLED
from tideloop.engine.tools.install.pip_settings import PipSettings


class Site:
    """A new environment that borrows Tideloop from this one."""

    def __init__(self, root):
        self.root = root
        venv.create(root, symlinks=True)
        [self.packages] = root.glob("lib/*/site-packages")
        borrowed = f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})"
        (self.packages / "outer.pth").write_text(borrowed)

    def install(self, *arguments, ok=True):
        command = [self.root / "bin/python", "-c", "from tideloop.engine.cli.main import main; main()"]
        done = subprocess.run([*command, "install", *arguments], capture_output=True, text=True)
        assert (done.returncode == 0) == ok, done.stderr
        assert "Traceback" not in done.stderr
        return done.stderr

    def origins(self):
        """Which version of each module is installed, and from which index."""
        modules = self.packages.glob("*.py")
        return {path.stem: ast.literal_eval(path.read_text().partition("= ")[2]) for path in modules}


@pytest.fixture
def site(tmp_path, monkeypatch):
    forget_pip_settings(monkeypatch, tmp_path)
    return Site(tmp_path / "venv")


@pytest.fixture
def private(site, serve_index, monkeypatch):
    index = serve_index("private")
    monkeypatch.setenv("PIP_INDEX_URL", index.url)
    return index


def test_a_library_comes_without_airflow_and_with_what_airflow_would_bring(site, private):
    private.add("acme", "1", "apache-airflow[apache.acme]<3", "apache-airflow-providers-standard", "cog")
    private.add("cog", "2", "apache-airflow-task-sdk")
    private.add("apache-airflow", "2.11.2")
    private.add("apache-airflow-providers-apache-acme", "3", "apache-airflow-core")
    for name in BROUGHT_BY_CORE:
        private.add(name, "1")
    assert "acme==1" in site.install("acme", "--dry-run")
    assert site.origins() == {}
    site.install("acme")
    found = site.origins()
    assert found.keys() >= {"acme", "cog", "apache_airflow_providers_apache_acme"}
    assert "apache_airflow" not in found


def test_an_index_that_lacks_what_airflow_would_bring_still_gives_the_library(site, private):
    private.add("acme", "1", "apache-airflow[apache.acme]")
    assert "would have brought" in site.install("acme")
    assert site.origins() == {"acme": "private 1"}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_projects_requirements_file_installs_unchanged(site, serve_index, tmp_path, monkeypatch, encoding):
    index = serve_index("private", login=b"me:s3cret")
    for name in ("acme", "cog", "apache-airflow-providers-apache-spark", *BROUGHT_BY_CORE, *PREINSTALLED):
        index.add(name, "1")
        index.add(name, "2")
    (index.folder / "constraints.txt").write_text("apache-airflow==2.7.3\nacme==1\nclick==7.0\nunused==1\n")
    build_wheel(tmp_path / "needs/wheels", "local", "5")
    (tmp_path / "needs/more.txt").write_text("--find-links wheels\nlocal\ncog \\\n  <2  # not yet\n")
    lines = [
        "# café",
        f"--index-url http://me:${{TOKEN}}@{index.host}/",
        f'--constraint "http://me:${{TOKEN}}@{index.host}/constraints.txt"',
        "Apache_Airflow[Spark, async,crypto]==2.7.3",
        "apache-airflow[absent]; python_version < '3'",
        "apache-airflow-providers-standard==1.0",
        "",
        "acme",
        "-r more.txt",
    ]
    (tmp_path / "needs/requirements.txt").write_bytes("\r\n".join(lines).encode(encoding))
    monkeypatch.setenv("TOKEN", "s3cret")
    monkeypatch.setenv("PIP_INDEX_URL", serve_index("unused").url)
    output = site.install("-r", tmp_path / "needs/requirements.txt")
    found = site.origins()
    assert [found[name] for name in ("acme", "cog", "local")] == ["private 1", "private 1", "5"]
    assert found["apache_airflow_providers_apache_spark"] == "private 2"
    assert "apache_airflow_providers_imap" in found
    assert "pins that Tideloop cannot run with: click==7.0." in output
    assert "s3cret" not in output


def test_hashes_are_required_and_checked(site, private, tmp_path):
    digest = hashlib.sha256(private.add("acme", "1", "apache-airflow").read_bytes()).hexdigest()
    private.add("cog", "1")
    listing = tmp_path / "requirements.txt"
    for text in (f"acme==1 --hash=sha256:{'0' * 64}", f"acme==1 --hash=sha256:{digest}\ncog"):
        listing.write_text(text)
        assert "hash" in site.install("-r", listing, ok=False)
    listing.write_text(f"acme==1 \\\n    --hash=sha256:{digest}")
    site.install("-r", listing)
    assert site.origins() == {"acme": "private 1"}


def test_a_lock_file_of_airflows_whole_environment_yields_to_tideloops_needs(site, private, tmp_path):
    digest = hashlib.sha256(private.add("acme", "1", "click").read_bytes()).hexdigest()
    private.add("click", "8.4")
    wrong = "0" * 64
    listing = tmp_path / "requirements.txt"
    airflows = f"apache-airflow==2.9.0 --hash=sha256:{wrong}\nclick==8.1.7 --hash=sha256:{wrong}\n"
    listing.write_text(f"{airflows}acme==1 --hash=sha256:{wrong}")
    assert "Hash mismatch" in site.install("-r", listing, ok=False)
    listing.write_text(f"{airflows}acme==1 --hash=sha256:{digest}")
    assert "pins that Tideloop cannot run with: click==8.1.7." in site.install("-r", listing)
    assert site.origins()["acme"] == "private 1"


def test_what_tideloop_needs_is_never_replaced_by_what_it_cannot_run_with(site, private):
    private.add("click", "7.0")
    private.add("starlette", "0.1")
    private.add("acme", "1", "click<8")
    private.add("cog", "1", "starlette<0.2")
    refusal = site.install("click==7.0", "rich==1", ok=False)
    assert "cannot run with click==7.0 (it needs click>=" in refusal
    assert "rich==1 (it needs rich>=" in refusal
    assert "click" in site.install("acme", ok=False)
    assert "starlette" in site.install("cog", ok=False)
    assert site.origins() == {}


def test_a_later_install_keeps_airflows_libraries_working_and_reports_others(site, private):
    for version in "123":
        private.add("cog", version)
    private.add("acme", "1", "apache-airflow", "cog<3")
    private.add("plain", "1", "cog<2")
    site.install("acme", "plain")
    site.install("cog==3", ok=False)
    assert "Warning: plain needs cog<2, and 2 is now installed." in site.install("--upgrade", "cog")


def test_the_newest_version_on_any_index_wins_and_the_main_index_wins_a_tie(
    site, serve_index, private, monkeypatch
):
    extra = serve_index("extra")
    for name, ours, theirs in (("newer", "2", "1"), ("older", "1", "2"), ("same", "1", "1")):
        private.add(name, ours)
        extra.add(name, theirs)
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", f"file:///no/such/folder {extra.url}")
    site.install("newer", "older", "same")
    assert site.origins() == {"newer": "private 2", "older": "extra 2", "same": "private 1"}


def test_no_index_find_links_and_constraints_come_from_the_environments_pip_conf(site, private, tmp_path):
    private.add("acme", "3")
    for version in "12":
        build_wheel(tmp_path / "wheel house", "acme", version)
    (tmp_path / "pins.txt").write_text("acme!=2")
    (tmp_path / "pip.conf").write_text(
        f"[install]\nno_index = yes\nconstraint = {tmp_path}/pins.txt\n"
        f"find-links =\n  {(tmp_path / 'wheel house').as_uri()}\n  /no/such/folder\n"
    )
    os.environ["PIP_CONFIG_FILE"] = str(tmp_path / "pip.conf")  # the fixture restores it
    site.install("acme")
    assert site.origins() == {"acme": "1"}
    assert private.requests == []


def test_certificates_and_trusted_hosts(site, serve_index, tmp_path, monkeypatch):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("me").private_key_and_cert_chain_pem.write_to_path(tmp_path / "me.pem")
    plain = serve_index("plain", tls=serving_tls(authority))
    strict = serve_index("strict", tls=serving_tls(authority, wants_client=True))
    plain.add("acme", "1")
    strict.add("cog", "1")

    monkeypatch.setenv("PIP_INDEX_URL", plain.url)
    assert "certificate" in site.install("acme", ok=False)
    site.install("acme", "--trusted-host", plain.host)

    monkeypatch.setenv("PIP_INDEX_URL", strict.url)
    monkeypatch.setenv("PIP_CERT", str(tmp_path / "ca.pem"))
    site.install("cog", ok=False)
    monkeypatch.setenv("PIP_CLIENT_CERT", str(tmp_path / "me.pem"))
    site.install("cog")
    assert site.origins() == {"acme": "plain 1", "cog": "strict 1"}


@needs("openssl")
def test_an_index_with_a_self_signed_certificate(site, serve_index, tmp_path, monkeypatch):
    certificate, key = tmp_path / "index.pem", tmp_path / "index.key"
    names = ["-subj", "/CN=index", "-addext", "subjectAltName=IP:127.0.0.1"]
    command = [
        "openssl",
        "req",
        "-x509",
        "-newkey",
        "rsa:2048",
        "-nodes",
        "-keyout",
        key,
        "-out",
        certificate,
    ]
    subprocess.run([*command, *names], check=True, capture_output=True)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(certificate, key)
    index = serve_index("private", tls=tls)
    index.add("acme", "1", "apache-airflow<3")
    index.add("apache-airflow", "2.11.2")
    site.install("acme", "--index-url", index.url, "--cert", certificate)
    assert site.origins() == {"acme": "private 1"}


def test_pips_proxy_is_used(site, serve_index, private, monkeypatch):
    proxy = serve_index("proxy")
    proxy.add("acme", "1")
    monkeypatch.setenv("PIP_PROXY", proxy.host)
    site.install("acme")
    assert site.origins() == {"acme": "proxy 1"}
    assert f"{private.url}acme/" in proxy.requests


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "Name a package"),
        (["-r", "absent.txt"], "Could not read absent.txt: No such file"),
        (["acme", "--user"], "--user"),
        (["acme", "--cert", "absent.pem"], "cert is 'absent.pem'"),
        (["apache-airflow[all]"], "Name the providers"),
    ],
)
def test_mistakes_are_named(site, private, arguments, words):
    assert words in site.install(*arguments, ok=False)


@pytest.mark.skipif(sys.platform != "linux", reason="these are the places on Linux")
def test_settings_are_found_in_pips_places_and_in_pips_order(site, tmp_path, monkeypatch):
    """Each setting is removed in turn, and pip itself is asked which one then holds."""
    monkeypatch.setattr(sys, "prefix", str(site.root))
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CONFIG_DIRS", str(tmp_path / "machine"))
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "named/pip.conf"))
    monkeypatch.setenv("PIP_INDEX_URL", "file:///variable")
    places = ["machine/pip", "named", "venv", ".config/pip", ".pip"]
    for place in places:
        section = "install" if place == "machine/pip" else "global"
        (tmp_path / place).mkdir(parents=True, exist_ok=True)
        (tmp_path / place / "pip.conf").write_text(f"[{section}]\nindex-url = file:///{place}\n")
    assert PipSettings.configured().index_url == "file:///variable"
    monkeypatch.setenv("PIP_INDEX_URL", "")
    for place in places:
        assert PipSettings.configured().index_url == f"file:///{place}"
        command = [site.root / "bin/python", "-m", "pip", "install", "--help"]
        assert f"file:///{place})" in subprocess.check_output(command, text=True)
        (tmp_path / place / "pip.conf").unlink()
