"""The order of a folder's files, and which files of two folders show the same frame."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from contextlib import suppress
from datetime import datetime, timezone
from decimal import Decimal

import numpy as np

_NUMBER = re.compile(r"(\d+(?:\.\d+)?)")
_DIGITS = re.compile(r"\d+")
_DATE_AND_TIME = re.compile(r"(?<!\d)(20\d\d)\D?(\d\d)\D?(\d\d)\D?(\d\d)\D?(\d\d)\D?(\d\d)\D?(\d*)")
_SECONDS_AND_NANOSECONDS = re.compile(r"(?<!\d)(1\d{9})[-_](\d{6,9})$")
_MAX_OFFSET_PERIODS = 0.6  # TUM's customary 20 ms at 30 Hz
_MAX_OFFSET_S = 0.1
_MIN_PERIOD_S = 0.002  # Smaller steps are those of a count that follows the time at which recording began.
_MIN_CLOCK_STEP = 8  # Whole numbers that rise by less are a count of frames, and not milliseconds.


def natural_order(name: str) -> list[str | Decimal]:
    """A key by which 2 comes before 10, and 1.25 before 1.5."""
    return [Decimal(part) if odd % 2 else part.casefold() for odd, part in enumerate(_NUMBER.split(name))]


def in_order(names: Iterable[str]) -> list[str]:
    """Natural order, in which `take1.9` also comes before `take1.10`."""
    padded = _with_counters_padded(list(names))
    return sorted(padded, key=lambda name: (natural_order(padded[name]), name))


def partners(names: Collection[str], others: Collection[str]) -> dict[str, str]:
    """One of `others` for each name that has one: of the same name, the same numbers, or the nearest time."""
    if set(names) <= set(others):
        return {name: name for name in names}
    first, second = changing_numbers(names, _DIGITS), changing_numbers(others, _DIGITS)
    readings = [
        _equal(names, others, str.casefold),
        _equal(names, others, lambda name: tuple(map(int, _DIGITS.findall(name))) or None),
        _equal(names, others, lambda name: tuple(map(Decimal, _NUMBER.findall(name))) or None),
        _equal(first, second, first.get, second.get),
        _by_clock(names, others),
    ]
    if any(readings):
        return max(readings, key=len)
    # A count before two unrelated clocks is the last resort, because it slips when one stream drops a frame.
    first, second = changing_numbers(names), changing_numbers(others)
    return _equal(first, second, lambda name: first[name][0], lambda name: second[name][0])


def nearest(times: Mapping[str, float], others: Mapping[str, float], limit: float) -> dict[str, str]:
    """One to one, the closest pairs first, as TUM's own tools match their lists."""
    names = sorted(others, key=others.__getitem__)
    places = np.searchsorted([others[name] for name in names], list(times.values()))
    candidates = sorted(
        (abs(times[name] - others[other]), name, other)
        for name, place in zip(times, places)
        for other in names[max(place - 1, 0) : place + 1]
    )
    found: dict[str, str] = {}
    taken = set()
    for offset, name, other in candidates:
        if offset <= limit and name not in found and other not in taken:
            found[name] = other
            taken.add(other)
    return found


def max_offset(period: float) -> float:
    """How many seconds apart a frame's colour and depth images may be, if frames are `period` seconds apart."""
    return min(_MAX_OFFSET_PERIODS * period, _MAX_OFFSET_S)


def times_in(names: Collection[str]) -> dict[str, float]:
    """Seconds, if the names hold Unix times in any unit, or dates with times of day. Otherwise empty."""
    usual = _usual(names)
    times = {name: time for name, padded in usual.items() if (time := _seconds(padded)) is not None}
    return times if len(set(times.values())) == len(usual) and _period(times) > _MIN_PERIOD_S else {}


def _seconds(name: str) -> float | None:
    name = _SECONDS_AND_NANOSECONDS.sub(
        lambda match: f"{match[1]}.{match[2].zfill(6 if len(match[2]) == 6 else 9)}", name
    )
    for number in reversed(_NUMBER.findall(name)):
        digits = len(number.partition(".")[0])
        if number[0] == "1" and digits in (10, 13, 16, 19):
            return float(Decimal(number).scaleb(10 - digits))
    if match := _DATE_AND_TIME.search(name):
        with suppress(ValueError):
            year, month, day, hour, minute, second = map(int, match.groups()[:6])
            moment = datetime(year, month, day, hour, minute, second, tzinfo=timezone.utc)
            # What follows is a fraction only if it has the digits of milliseconds or finer.
            return moment.timestamp() + float(f"0.{match[7]}") if len(match[7]) in (0, 3, 6, 9) else None
    return None


def _by_clock(names: Collection[str], others: Collection[str]) -> dict[str, str]:
    first, second = times_in(names), times_in(others)
    if first and second:
        return nearest(first, second, max_offset(_period(first, second)))
    # A clock with any origin and unit, as the last number that changes.
    first, second = (
        {name: float(numbers[-1]) for name, numbers in changing_numbers(group).items()} for group in (names, others)
    )
    period, is_whole = _period(first, second), all(time % 1 == 0 for time in (*first.values(), *second.values()))
    if period == np.inf or (is_whole and period < _MIN_CLOCK_STEP):
        return {}
    return nearest(first, second, _MAX_OFFSET_PERIODS * period)


def _period(*streams: Mapping[str, float]) -> float:
    """The usual step of the faster stream."""
    steps = (np.diff(np.unique(list(times.values()))) for times in streams)
    return min((float(np.sort(step)[(len(step) - 1) // 2]) for step in steps if len(step)), default=np.inf)


def _equal(
    names: Iterable[str],
    others: Iterable[str],
    key: Callable[[str], Hashable],
    other_key: Callable[[str], Hashable] | None = None,
) -> dict[str, str]:
    first, second = _by_unique_key(names, key), _by_unique_key(others, other_key or key)
    return {name: second[value] for value, name in first.items() if value in second}


def _by_unique_key(names: Iterable[str], key: Callable[[str], Hashable]) -> dict[Hashable, str]:
    keys = {name: key(name) for name in names}
    counts = Counter(keys.values())
    return {value: name for name, value in keys.items() if value is not None and counts[value] == 1}


def changing_numbers(names: Collection[str], number: re.Pattern[str] = _NUMBER) -> dict[str, tuple[Decimal, ...]]:
    """The numbers that tell the names apart, without the likes of `d435` and `depth16`. A lone name has its longest."""
    rows = {name: number.findall(padded) for name, padded in _usual(names).items()}
    columns = list(zip(*rows.values()))
    if not columns:
        return {}
    changing = [place for place, column in enumerate(columns) if len(set(column)) > 1]
    changing = changing or [max(range(len(columns)), key=lambda place: (len(columns[place][0]), place))]
    return {name: tuple(Decimal(row[place]) for place in changing) for name, row in rows.items()}


def _usual(names: Collection[str]) -> dict[str, str]:
    """The names of the commonest pattern, which a preview or a copy does not follow, each with counters padded."""
    patterns = {name: _NUMBER.sub("0", name.casefold()) for name in names}
    commonest = [pattern for pattern, _ in Counter(patterns.values()).most_common(1)]
    return _with_counters_padded([name for name in names if patterns[name] in commonest])


def _with_counters_padded(names: list[str]) -> dict[str, str]:
    """Where the digits after a dot count, pad them, so that they read right as a fraction: `1.9` becomes `1.09`."""
    rows = {name: _NUMBER.split(name) for name in names}
    for place in range(1, max(map(len, rows.values()), default=0), 2):
        dotted = [row for row in rows.values() if len(row) > place and "." in row[place]]
        numbers = [row[place].split(".") for row in dotted]
        if len(widths := {len(after) for _, after in numbers}) > 1:
            padded = [f"{before}.{after.zfill(max(widths))}" for before, after in numbers]
            if _are_counters([row[place] for row in dotted], padded):
                for row, number in zip(dotted, padded):
                    row[place] = number
    return {name: "".join(row) for name, row in rows.items()}


def _are_counters(numbers: list[str], padded: list[str]) -> bool:
    """Fractions of varying length never end in 0, and counters never begin with it. Failing both, even steps decide."""
    if any(re.search(r"\.\d+0$", number) for number in numbers):
        return True
    if any(re.search(r"\.0\d", number) for number in numbers):
        return False
    as_fractions, as_counters = (np.diff(np.unique(np.array(reading, float))) for reading in (numbers, padded))
    return len(as_counters) > 1 and as_counters.std() * as_fractions.mean() < as_fractions.std() * as_counters.mean()
