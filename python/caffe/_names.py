"""Names that must differ."""

from collections import Counter
from collections.abc import Iterable


class Names:
    def __init__(self, taken: Iterable[str]) -> None:
        self._taken = set(taken)
        self._uses: Counter[str] = Counter()

    def new(self, wanted: str) -> str:
        """`wanted` if that is free, or else that with a number."""
        name = wanted
        while name in self._taken:
            self._uses[wanted] += 1
            name = f"{wanted}_{self._uses[wanted] + 1}"
        self._taken.add(name)
        return name
