"""What the readers have to say about the data."""

from __future__ import annotations

from collections.abc import Iterable

from geodtm.records import Sequence


def warnings_of(sequences: Iterable[Sequence]) -> list[str]:
    """Each line once, in order."""
    return list(dict.fromkeys(line for sequence in sequences for line in sequence.warnings))
