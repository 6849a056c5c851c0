"""Seeded random DAGs, run on real Airflow and here. `python -m tests.differential --help` runs new ones."""
