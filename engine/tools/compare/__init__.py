"""`tideloop compare`: a DAG folder in Airflow and in Tideloop, or two versions of one folder."""
