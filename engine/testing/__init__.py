"""A team's own tests: the pytest plugin, a throw-away store, and tasks that run in the test's thread."""
