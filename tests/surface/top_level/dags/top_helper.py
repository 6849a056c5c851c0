"""The team's own module, which sets up the environment before the file imports a library."""

import json
import os

os.environ["TOP_MODE"] = "set by the helper"
calls = []


def note(subject, value):
    with open(os.environ["RUNTIME_NOTES"], "a") as notes:
        print(json.dumps([subject, value]), file=notes)
