"""What an import has to tell its user, beside the counts."""

from collections import Counter, defaultdict

_MOST_NAMED = 5


class Notes:
    """Counts the things that each note is about, and keeps the names of the first few."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._examples: defaultdict[str, list[str]] = defaultdict(list)

    def add(self, text: str, name: str) -> None:
        self._counts[text] += 1
        if self._counts[text] <= _MOST_NAMED:
            self._examples[text].append(name)

    def sentences(self) -> list[str]:
        sentences: list[str] = []
        for text, count in self._counts.items():
            names = ", ".join(self._examples[text])
            if count > _MOST_NAMED:
                names += f" and {count - _MOST_NAMED:,} more"
            sentences.append(f"{text}: {names}.")
        return sentences
