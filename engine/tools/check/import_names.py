"""Which package gives a module, for well-known libraries.

Nothing is guessed from a module's name: that of a team's own module may be a stranger's package.
"""

_SAME_NAME = """
    aiobotocore aiofiles alembic anthropic arrow asyncpg avro awswrangler backoff boto3 botocore cachetools catboost
    cerberus chardet clickhouse_connect clickhouse_driver confluent_kafka dask datadog dateparser deltalake dill
    dlt docker duckdb elasticsearch faker fastavro fastparquet feedparser flask fsspec gcsfs geopandas
    great_expectations gspread h5py holidays html5lib httpx humanize hvac jira jmespath joblib kubernetes ldap3
    lightgbm loguru lxml marshmallow matplotlib minio mlflow more_itertools networkx nltk numpy openai openpyxl
    oracledb orjson pandas pandas_gbq pandera paramiko plotly polars psutil psycopg pyarrow pydantic
    pydantic_settings pyiceberg pymongo pymssql pymysql pyodbc pypdf pyspark pytz redis requests_oauthlib
    requests_toolbelt s3fs scipy seaborn selenium sendgrid sentry_sdk shapely simple_salesforce simplejson six
    slack_sdk smart_open spacy sqlalchemy sqlglot sqlparse statsmodels stripe tabulate tenacity tensorflow toml
    torch tqdm transformers trino twilio ujson unidecode xarray xgboost xlrd xlsxwriter xmltodict
""".split()  # noqa: SIM905
_PACKAGES = {name: name.replace("_", "-") for name in _SAME_NAME} | {
    "MySQLdb": "mysqlclient",
    "PIL": "pillow",
    "attr": "attrs",
    "attrs": "attrs",
    "azure.identity": "azure-identity",
    "azure.storage.blob": "azure-storage-blob",
    "bs4": "beautifulsoup4",
    "bson": "pymongo",
    "cosmos": "astronomer-cosmos",
    "cv2": "opencv-python-headless",
    "dagfactory": "dag-factory",
    "databricks.sdk": "databricks-sdk",
    "databricks.sql": "databricks-sql-connector",
    "dotenv": "python-dotenv",
    "git": "gitpython",
    "github": "pygithub",
    "google.auth": "google-auth",
    "google.cloud.bigquery": "google-cloud-bigquery",
    "google.cloud.pubsub_v1": "google-cloud-pubsub",
    "google.cloud.secretmanager": "google-cloud-secret-manager",
    "google.cloud.storage": "google-cloud-storage",
    "google.oauth2": "google-auth",
    "google.protobuf": "protobuf",
    "googleapiclient": "google-api-python-client",
    "jwt": "pyjwt",
    "kafka": "kafka-python",
    "mysql.connector": "mysql-connector-python",
    "psycopg2": "psycopg2-binary",
    "ruamel.yaml": "ruamel.yaml",
    "sklearn": "scikit-learn",
    "slugify": "python-slugify",
    "snowflake.connector": "snowflake-connector-python",
    "snowflake.snowpark": "snowflake-snowpark-python",
}


def package_with(path: str) -> str | None:
    """Find the package for a module, or for a dotted name in one."""
    while path and path not in _PACKAGES:
        path = path.rpartition(".")[0]
    return _PACKAGES.get(path)
