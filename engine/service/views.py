"""Moved to model/views.py."""

from ..model.views import BackfillInfo as BackfillInfo
from ..model.views import DagInfo as DagInfo
from ..model.views import Failure as Failure
from ..model.views import GraphInfo as GraphInfo
from ..model.views import PoolInfo as PoolInfo
from ..model.views import RunInfo as RunInfo
from ..model.views import TaskInfo as TaskInfo
from ..model.views import TaskRef as TaskRef
from ..model.views import Upcoming as Upcoming
