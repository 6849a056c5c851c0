import sys

from .mail import alerts
from .mail.alerts import *  # noqa: F403

sys.modules[__name__] = alerts
