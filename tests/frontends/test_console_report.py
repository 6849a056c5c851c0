"""The report in the console, and each DAG's last success in the metrics."""

import re

import pytest

from support.project import needs
from support.web import served

FLOW = """
with DAG("orders", schedule=None):
    @task
    def load(dag_run):
        assert os.path.exists(f"{os.environ['TRACE']}.rows"), "<b>no rows</b>"
    load()
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with served(tmp_path_factory.mktemp("report"), {"flow.py": FLOW}, 1) as site:
        yield site


@needs("chromium")
def test_a_failure_is_repaired_from_the_report(site, admin):
    assert site.finish("orders", "first") == "failed"
    assert "last_success_timestamp_seconds{" not in site.call("GET", "/metrics").text
    admin.page.get_by_role("link", name="Report").click()
    admin.sees("1 run failed: orders")
    admin.sees("AssertionError: <b>no rows</b>")

    site.project.allow("rows")
    admin.press("Clear")
    admin.confirm("cleared")
    assert site.wait("orders", "first") == "success"
    metrics = site.call("GET", "/metrics").text
    assert float(re.search(r'last_success_duration_seconds\{dag_id="orders"\} (\S+)', metrics)[1]) > 0
