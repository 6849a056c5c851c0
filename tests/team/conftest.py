collect_ignore = ["project"]  # it is a team's suite, which test_suite.py runs in a process of its own
