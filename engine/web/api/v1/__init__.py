"""Airflow 2's REST API. Each route calls that of v2, or the same service, and words the reply as Airflow 2 does."""
