"""The part of a log that a page shows, and its markup."""

import re

from markupsafe import Markup, escape

from ...model.logs import CALLBACKS_BEGIN, WAITING_FOR
from ..logs import LogReader, Window
from .wording import Times, size

WINDOW = 1 << 17
LINES = 1000
_MOST_FROM_CALLBACKS = 8 << 20
_COLOURS = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_STAMP = re.compile(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d\.\d{3}[+-]\d\d:\d\d(?= [A-Z]+ )")
"""How a line that was logged, and not printed, begins."""
_SEVERITY = re.compile(
    r"\b(ERROR|CRITICAL|FATAL)\b|^(Traceback|[\w.]*(?:Error|Exception|Timeout)\b)|\b(WARN(?:ING)?)\b"
)


def log_markup(text: str, when: Times) -> Markup:
    """Wrap each line of a log in a span, marked if it reports an error or a warning."""
    spans: list[str] = []
    for line in str(escape(_COLOURS.sub("", text))).splitlines(keepends=True):
        found = _SEVERITY.search(line, 0, 200)
        kind = "" if found is None else ' class="warning"' if found[3] else ' class="error"'
        spans.append(f"<span{kind}>{_in_readers_zone(line, when)}</span>")
    return Markup("".join(spans))


async def read_failure(log: LogReader) -> tuple[Window, Window | None]:
    """Read the end of a failed try's own output, which has its error, apart from what its callbacks then wrote."""
    mark = CALLBACKS_BEGIN.encode()
    at = await log.find_last(mark, _MOST_FROM_CALLBACKS)
    own = await log.read_before(at, WINDOW, LINES)
    if at is None:
        return own, None
    return own, await log.read_before(None, WINDOW, LINES, not_before=at + len(mark))


async def read_additions(log: LogReader, offset: int, when: Times) -> tuple[Markup, int]:
    """Read what follows an offset, and where it ends. A reader who has fallen behind skips ahead."""
    window = await log.read_from(offset, WINDOW)
    gap = Markup()
    if window.end < window.size or window.text.count("\n") > LINES:
        window = await log.read_before(None, WINDOW // 4, LINES // 4, not_before=offset)
        if window.start > offset:
            gap = Markup('<span class="skipped">\n… {} skipped …\n</span>').format(
                size(window.start - offset)
            )
    return gap + log_markup(window.text, when), window.end


def _in_readers_zone(line: str, when: Times) -> str:
    """Rewrite the times that Tideloop put in a line. What the task itself wrote stays as it is."""
    if line.startswith(WAITING_FOR):
        return when.within(line)
    stamp = _STAMP.match(line)
    return when.restate(stamp[0], "milliseconds") + line[stamp.end() :] if stamp else line
