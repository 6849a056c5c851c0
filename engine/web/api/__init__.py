"""Airflow's REST API, version 2."""
