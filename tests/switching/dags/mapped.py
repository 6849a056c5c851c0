from datetime import datetime

from airflow import DAG
from airflow.decorators import task

with DAG("mapped", schedule=None, start_date=datetime(2024, 1, 1)):

    @task
    def double(n):
        return 2 * n

    double.expand(n=[3, 4])
