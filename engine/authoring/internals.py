"""The parts of Airflow's BaseOperator that only provider packages use."""


class OperatorInternals:
    pass
