"""Airflow as a requirement: the packages that Tideloop stands in for, and what they would have brought."""

from packaging.requirements import Requirement

from ...imports.distributions import VERSIONS
from ...imports.packages import package_of, provider_named
from ...model.errors import TideloopError
from .installed import description

AIRFLOW = tuple(VERSIONS)
BROUGHT_BY_CORE = (
    package_of("common.compat"),
    "asgiref",
    "attrs",
    "cachetools",
    "deprecated",
    "dill",
    "greenlet",
    "httpx",
    "importlib-metadata",
    "lazy-object-proxy",
    "methodtools",
    "more-itertools",
    "opentelemetry-api",
    "pluggy",
    "pyjwt",
    "python-slugify",
    "pytz",
    "setproctitle",
    "sqlalchemy",
    "tabulate",
    "termcolor",
)
"""Providers and libraries import these without requiring them."""
PREINSTALLED = tuple(map(package_of, ("common.io", "common.sql", "ftp", "http", "imap", "smtp", "sqlite")))
"""A project that names Airflow need not name these."""
COMPANIONS = {package_of("amazon"): f"{package_of('amazon')}[aiobotocore]"}
"""What is installed along with a package. Without this extra, no Amazon task could defer."""

_ENGINE_EXTRAS = {
    *(
        "all-core",
        "amazon-aws-auth",
        "async",
        "cgroups",
        "crypto",
        "deprecated-api",
        "fab",
        "github-enterprise",
    ),
    *("google-auth", "gunicorn", "memray", "password", "pydantic", "saml", "standard", "uv", "virtualenv"),
}
"""These serve Airflow's own processes, or are built in here."""
_LIBRARY_EXTRAS = {
    "aiobotocore": "aiobotocore",
    "apache-atlas": "atlasclient",
    "atlas": "atlasclient",
    "cloudpickle": "cloudpickle",
    "graphviz": "graphviz",
    "kerberos": "requests-kerberos",
    "ldap": "ldap3",
    "leveldb": "plyvel",
    "otel": "opentelemetry-exporter-prometheus",
    "pandas": "pandas",
    "polars": "polars",
    "rabbitmq": "amqp",
    "s3fs": "s3fs",
    "sentry": "sentry-sdk",
    "statsd": "statsd",
}
_OLD_EXTRAS = {
    "apache-webhdfs": "apache.hdfs",
    "azure": "microsoft.azure",
    "cassandra": "apache.cassandra",
    "druid": "apache.druid",
    "gcp-api": "google",
    "hdfs": "apache.hdfs",
    "hive": "apache.hive",
    "pinot": "apache.pinot",
    "spark": "apache.spark",
    "webhdfs": "apache.hdfs",
    "winrm": "microsoft.winrm",
}


def versions_at(release: str) -> dict[str, str]:
    return {**VERSIONS, "apache-airflow": release}


def stand_ins(release: str) -> dict[str, str]:
    """Descriptions of Airflow's packages, for an installer that cannot leave a package out."""
    return {name: description(name, version) for name, version in versions_at(release).items()}


def meant_by_extras(airflow: Requirement) -> list[str]:
    """The providers and libraries that the extras in `apache-airflow[...]` stand for."""
    packages: list[str] = []
    for extra in sorted(airflow.extras):
        name = extra.lower().replace("_", "-").replace(".", "-")
        if name in _ENGINE_EXTRAS:
            continue
        if name.startswith(("all", "devel", "doc-")) or name == "doc":
            raise TideloopError(
                f"Tideloop does not install {airflow.name}[{extra}]. Name the providers that you use instead."
            )
        provider = _OLD_EXTRAS.get(name) or provider_named(name)
        packages.append(_LIBRARY_EXTRAS.get(name) or package_of(provider))
    return packages
