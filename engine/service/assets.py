"""Commands about assets."""

from .commands import Commands


class AssetCommands(Commands):
    pass
