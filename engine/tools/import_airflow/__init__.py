"""`tideloop import-airflow`."""
