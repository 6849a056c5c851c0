"""An airflow DAG that .airflowignore keeps out."""

raise RuntimeError("unfinished")
