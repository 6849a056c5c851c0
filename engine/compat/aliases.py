"""Functions that Airflow offers by a name of their own, and Tideloop as methods of `task` and `conf`."""

from ..authoring.configuration import conf
from ..authoring.decorators import task

python_task = task.python
bash_task = task.bash
sensor_task = task.sensor
branch_task = task.branch
short_circuit_task = task.short_circuit
virtualenv_task = task.virtualenv
external_python_task = task.external_python
branch_virtualenv_task = task.branch_virtualenv
branch_external_python_task = task.branch_external_python
run_if = task.run_if
skip_if = task.skip_if

get = conf.get
getboolean = conf.getboolean
getfloat = conf.getfloat
getint = conf.getint
getsection = conf.getsection
has_option = conf.has_option
set_option = conf.set
