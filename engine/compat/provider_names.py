"""The names that provider packages need, and those that they once had. The rows are as in `names`."""

ROWS: list[tuple[str, str, str]] = []
