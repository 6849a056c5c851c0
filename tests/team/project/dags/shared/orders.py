"""What the files beside this folder share. Tests patch `fetch`, and read and set the rest."""

import pendulum

START = pendulum.datetime(2024, 1, 1)
calls = []


def fetch():
    return [3, 4]


def step(context):
    """The body of the task `anything`, which each test replaces."""


def noting(label):
    def callback(context):
        calls.append(label)

    return callback
