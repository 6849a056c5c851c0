"""Wait for four partners' daily log files, merge them, drop duplicate addresses and write a report.

The files for 1 March 2024 are in partner_logs/, so that day finishes at once. Trigger another day, and
its sensors wait until you put that day's files there.
"""

import tempfile
from datetime import datetime, timedelta
from pathlib import Path

from airflow import DAG
from airflow.decorators import task
from airflow.sensors.filesystem import FileSensor

INBOX = Path(__file__).parent / "partner_logs"
PARTNERS = ("anchor", "buoy", "compass", "dinghy")

with DAG("partner_report", start_date=datetime(2024, 3, 1), schedule="@once"):
    arrived = [
        FileSensor(
            task_id=f"wait_for_{partner}",
            filepath=f"{INBOX}/{partner}-{{{{ ds }}}}.log",
            timeout=timedelta(hours=12),
        )
        for partner in PARTNERS
    ]

    @task
    def merge(ds):
        logs = [(INBOX / f"{partner}-{ds}.log").read_text() for partner in PARTNERS]
        return [line.split()[1] for log in logs for line in log.splitlines() if line.strip()]

    @task
    def drop_duplicates(addresses):
        return sorted({address.lower() for address in addresses})

    @task
    def report(addresses, ds):
        path = Path(tempfile.mkdtemp(prefix="partner-report-"), f"{ds}.txt")
        path.write_text("\n".join(addresses) + "\n")
        print(f"{len(addresses)} addresses are in {path}")

    merged = merge()
    arrived >> merged
    report(drop_duplicates(merged))
