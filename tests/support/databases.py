"""Real database servers on loopback. Import `postgres` or `mariadb` into a test module to use it as a fixture."""

import atexit
import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
from dataclasses import dataclass
from functools import cache
from glob import glob
from itertools import count
from pathlib import Path

import psycopg
import pymysql
import pytest

from support.project import eventually

_numbers = count()


def program(name):
    """Debian keeps servers off a user's PATH."""
    folders = [os.environ["PATH"], "/usr/sbin", *sorted(glob("/usr/lib/postgresql/*/bin"), reverse=True)]
    if not (path := shutil.which(name, path=":".join(folders))):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
    return path


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as held:
        return held.getsockname()[1]


@dataclass
class Database:
    kind: str
    port: int
    name: str
    host = "127.0.0.1"
    user = "tester"
    password = "sw0rdfish"

    def _url(self, scheme):
        return f"{scheme}://{self.user}:{self.password}@{self.host}:{self.port}/{self.name}"

    @property
    def uri(self):
        return self._url(self.kind)

    @property
    def sqlalchemy_url(self):
        return self._url({"postgres": "postgresql+psycopg", "mysql": "mysql+pymysql"}[self.kind])

    def query(self, sql):
        where = {"host": self.host, "port": self.port, "user": self.user, "password": self.password}
        if self.kind == "postgres":
            connection = psycopg.connect(**where, dbname=self.name, autocommit=True)
        else:
            connection = pymysql.connect(**where, database=self.name, autocommit=True)
        with connection, connection.cursor() as cursor:
            cursor.execute(sql)
            return list(cursor.fetchall()) if cursor.description else []

    def fresh(self):
        name = f"test_{next(_numbers)}"
        self.query(f"CREATE DATABASE {name}")
        return Database(self.kind, self.port, name)


class _Server:
    """It has a folder of its own, and lasts as long as this process. Neither server will run as root."""

    def __init__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="tideloop-db-"))
        atexit.register(shutil.rmtree, self.folder, ignore_errors=True)
        self._options = {"cwd": self.folder, "stdin": subprocess.DEVNULL, "stderr": subprocess.STDOUT}
        if os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            os.chown(self.folder, nobody.pw_uid, nobody.pw_gid)
            self._options |= {"user": nobody.pw_uid, "group": nobody.pw_gid}

    def file(self, name, text):
        (self.folder / name).write_text(text)
        (self.folder / name).chmod(0o644)
        return self.folder / name

    def prepare(self, *command):
        done = subprocess.run(command, stdout=subprocess.PIPE, text=True, **self._options)
        assert done.returncode == 0, done.stdout

    def start(self, database, stop_signal, *command):
        with (self.folder / "log").open("w") as log:
            process = subprocess.Popen(command, stdout=log, **self._options)
        atexit.register(lambda: (process.send_signal(stop_signal), process.wait()))

        def answers():
            assert process.poll() is None, (self.folder / "log").read_text()
            try:
                return database.query("SELECT 1")
            except (psycopg.OperationalError, pymysql.OperationalError):
                return False

        eventually(answers, 60)
        return database


@cache
def _postgres():
    initdb, postgres, server = program("initdb"), program("postgres"), _Server()
    server.prepare(
        *(initdb, "--no-sync", "--encoding=UTF8", "--locale=C", "--auth=scram-sha-256", "-D", "data"),
        *("-U", Database.user, "--pwfile", server.file("password", Database.password)),
    )
    database = Database("postgres", free_port(), "postgres")
    return server.start(
        database,
        signal.SIGQUIT,
        postgres,
        "-F",
        "-D",
        "data",
        "-k",
        "",
        "-h",
        database.host,
        f"-p{database.port}",
    )


@cache
def _mariadb():
    install, mariadbd, server = program("mariadb-install-db"), program("mariadbd"), _Server()
    common = ("--no-defaults", f"--datadir={server.folder}/data", "--innodb-log-file-size=8M")
    server.prepare(install, *common, "--skip-test-db", "--skip-name-resolve", "--debug-no-sync")
    database = Database("mysql", free_port(), "mysql")
    grant = f"GRANT ALL ON *.* TO {database.user}@'{database.host}' IDENTIFIED BY '{database.password}';"
    return server.start(
        database,
        signal.SIGKILL,
        *(
            mariadbd,
            *common,
            f"--init-file={server.file('grant.sql', grant)}",
            f"--socket={server.folder}/socket",
        ),
        *(
            f"--bind-address={database.host}",
            f"--port={database.port}",
            "--skip-name-resolve",
            "--debug-no-sync",
        ),
        "--character-set-server=utf8mb4",
    )


@pytest.fixture
def postgres():
    """An empty database."""
    return _postgres().fresh()


@pytest.fixture
def mariadb():
    """An empty database."""
    return _mariadb().fresh()
