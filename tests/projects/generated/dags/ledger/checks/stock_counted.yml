operator: airflow.operators.empty.EmptyOperator
external_dependencies:
  - stock: close
