default:
  default_args:
    owner: stock
    retries: 2
    retry_delay: {__type__: datetime.timedelta, seconds: 30}

stock:
  start_date: 2024-03-01
  end_date: 2024-03-01
  schedule: "0 0 * * *"
  catchup: true
  max_active_runs: 3
  description: Counts the stock
  tags: [stock]
  params: {unit: crates}
  task_groups:
    - group_name: shelves
      dependencies: [list_shelves]
  tasks:
    - task_id: list_shelves
      operator: airflow.operators.python.PythonOperator
      python_callable: steps.list_shelves
    - task_id: count
      operator: airflow.operators.python.PythonOperator
      python_callable: steps.count
      task_group_name: shelves
      partial: {retries: 1}
      expand: {op_args: list_shelves.output}
    - task_id: choose
      operator: airflow.operators.python.BranchPythonOperator
      python_callable: steps.choose
      dependencies: [shelves]
    - task_id: order
      operator: airflow.operators.bash.BashOperator
      bash_command: "echo {{ ti.xcom_pull('shelves.count') | sum }} {{ params.unit }} on {{ ds }}"
      execution_timeout: {__type__: datetime.timedelta, minutes: 5}
      dependencies: [choose]
    - task_id: site
      decorator: airflow.decorators.task
      python_callable: steps.site
    - task_id: summary
      decorator: airflow.decorators.task
      python_callable: steps.summary
      place: +site
    - task_id: rest
      operator: airflow.operators.empty.EmptyOperator
      dependencies: [choose]
    - task_id: close
      operator: airflow.operators.empty.EmptyOperator
      trigger_rule: none_failed
      priority_weight: 4
      dependencies: [order, rest]

weekly:
  start_date: 2024-03-01
  end_date: 2024-03-01
  schedule:
    __type__: airflow.timetables.trigger.CronTriggerTimetable
    __args__: ["0 1 * * 3"]
    timezone: UTC
  catchup: false
  tasks:
    - task_id: archive
      decorator: airflow.decorators.task
      python_callable: steps.summary
      place: {__type__: airflow.io.path.ObjectStoragePath, __args__: ["file:///archive"]}
