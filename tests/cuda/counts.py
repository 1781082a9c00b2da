"""The stand-in's counters, whose keys are paths. stand_in.py lists them."""

from collections import Counter
from fnmatch import fnmatchcase


class Counts(Counter):
    def under(self, pattern: str) -> dict[str, int]:
        """The keys that match a shell pattern, or lie below one that does."""
        patterns = pattern, f"{pattern}/*"
        return {k: n for k, n in self.items() if any(fnmatchcase(k, p) for p in patterns)}

    def of(self, pattern: str) -> int:
        return sum(self.under(pattern).values())
