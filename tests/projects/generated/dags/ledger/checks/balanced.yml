operator: airflow.sensors.bash.BashSensor
bash_command: test {{ ti.xcom_pull('total') }} = 42
poke_interval: 7
timeout: 70
mode: reschedule
soft_fail: true
