"""Airflow's import names: the tables, the real providers and plugins."""
