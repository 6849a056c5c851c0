"""Tasks that run through several restarts of the daemon, and call it, print and call back all the while."""

import json
import os
import random
import time
from importlib import import_module

from airflow import DAG
from airflow.decorators import task
from airflow.models import Variable
from airflow.operators.bash import BashOperator
from airflow.operators.empty import EmptyOperator
from witness import SCRIPT, scheduled, tell, witnessed

from tideloop.engine.authoring.host import current_host
from tideloop.engine.model.records import RunRequest
from tideloop.engine.model.requests.runs import StartRun

ROUNDS = 3


def call_back(context):
    tell("called", context["ti"])
    time.sleep(random.uniform(0, 1))


with DAG("child", schedule=None):
    EmptyOperator(task_id="nothing")

with scheduled("long", runs=5, on_success_callback=call_back):

    @task
    def first(ti):
        with witnessed(ti):
            token = Variable.get("api_token")
            for turn in range(ROUNDS):
                time.sleep(random.uniform(0, 1.5))
                print("turn", turn, token)
                for call in range(2):
                    conf = {"by": f"{ti.run_id} {ti.try_number} {turn} {call}"}
                    # Unlike TriggerDagRunOperator it names no run, so the store would take a repeat.
                    current_host().ask(StartRun(RunRequest("child", json.dumps(conf))))
            if os.environ["INSTALLED"] != import_module("tideloop.engine.installed").VERSION:
                tell("mixed", ti)
        return ti.run_id

    @task
    def last(ti, given):
        with witnessed(ti, given):
            time.sleep(random.uniform(0, 0.3))

    result = first()
    (
        result
        >> BashOperator(task_id="bash", bash_command=SCRIPT.replace("sleep 0.1", "sleep 1"))
        >> last(given=result)
    )
