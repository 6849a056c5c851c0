description: Closes the ledger
schedule: "0 0 * * *"
start_date: !datetime [2024, 3, 1]
end_date: !datetime [2024, 3, 1]
catchup: true
max_active_runs: 2
tags: [ledger]
default_args:
  owner: accounts
  retries: 1
leaf_tasks: [close]
