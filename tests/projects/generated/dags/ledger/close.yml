operator: airflow.operators.empty.EmptyOperator
trigger_rule: all_done
