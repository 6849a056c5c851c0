"""Airflow's classes and functions that the native API lacks. The tables in `imports` give them their names.

`install` and `installed` make `import airflow` work where no engine has done so, as in a notebook.
"""

from ..imports.hook import install, installed

__all__ = ["install", "installed"]
