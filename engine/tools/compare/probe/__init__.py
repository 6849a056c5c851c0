"""Describing DAGs as plain data, in the same way in Airflow and in Tideloop.

Airflow's own Python runs this package. So it imports nothing of Tideloop's, and works on Python 3.8.
"""
