"""Commands that take in the history of another scheduler."""

from .commands import Commands


class AdoptionCommands(Commands):
    pass
