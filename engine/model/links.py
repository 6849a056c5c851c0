"""Which of the addresses that operators give may be shown as links."""

import re
from collections.abc import Mapping

from .masking import Masker

_LONGEST = 8000
_SAFE = re.compile(r"(?:https?://|mailto:|/(?![/\\]))[^\x00-\x1f\x7f]*", re.IGNORECASE)


def shown_links(urls: Mapping[str, str], masker: Masker) -> dict[str, str]:
    """Keep the addresses on the web, for mail or on this site, and mask them. Any other scheme could run code."""
    given = {name: url.strip() for name, url in urls.items()}
    return {
        name: masker.mask(url) for name, url in given.items() if len(url) <= _LONGEST and _SAFE.fullmatch(url)
    }
