operator: airflow.operators.bash.BashOperator
bash_command: echo $SIDE {{ ds }}
env: {SIDE: credit}
append_env: true
retries: 4
priority_weight: 7
execution_timeout: !timedelta "minutes: 5"
