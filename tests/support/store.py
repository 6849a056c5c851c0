"""Reaching into a store from outside, and a DAG that fills one."""

import sqlite3
from contextlib import closing

from tideloop.engine import DAG, Variable, task


def sql(store, statement, *parameters):
    with closing(sqlite3.connect(store)) as connection, connection:
        return connection.execute(statement, parameters).fetchall()


def talker():
    with DAG("d") as dag:

        @task
        async def say(run_id):
            print(run_id)
            return Variable.get("word", None)

        say()
    return dag
