import sys

from .mail import messages
from .mail.messages import *  # noqa: F403

sys.modules[__name__] = messages
