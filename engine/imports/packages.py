"""What a provider is called as a module, as a package and on the command line."""

import re

PROVIDERS = "airflow.providers"
PACKAGE_PREFIX = "apache-airflow-providers-"
FAMILIES = ("apache", "atlassian", "cncf", "common", "dbt", "ibm", "microsoft")
"""The providers in these have names of two parts."""
SDK_VERSION = "1.3.2"
STANDARD_PROVIDER_VERSION = "1.23.0"

# Connection types and task decorators that are not named as their provider is, and what people tend to type.
_ALIASES = {
    "aws": "amazon",
    "redshift": "amazon",
    "s3": "amazon",
    "bigquery": "google",
    "gcp": "google",
    "gcpbigquery": "google",
    "google.cloud.platform": "google",
    "k8s": "cncf.kubernetes",
    "kubernetes": "cncf.kubernetes",
    "kubernetes.cmd": "cncf.kubernetes",
    "mariadb": "mysql",
    "mssql": "microsoft.mssql",
    "postgresql": "postgres",
    "pyspark": "apache.spark",
    "sftp.sensor": "sftp",
    "slackwebhook": "slack",
    "sql": "common.sql",
}


def provider_named(text: str) -> str:
    """The provider, such as `cncf.kubernetes`, that is meant by any way of writing it."""
    name = re.sub(r"[-_.]+", ".", text.lower()).removeprefix("apache.airflow.providers.")
    name = name.removeprefix(f"{PROVIDERS}.")
    return _ALIASES.get(name, name)


def provider_of(module: str) -> str:
    parts = module.split(".")[2:]
    return ".".join(parts[: 2 if parts[0] in FAMILIES else 1])


def package_of(provider: str) -> str:
    return PACKAGE_PREFIX + provider.replace(".", "-")


def how_to_install(provider: str) -> str:
    return f"Run `tideloop providers install {provider}`."
