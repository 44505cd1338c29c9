"""The error that stands for bad input."""

from __future__ import annotations

from collections.abc import Iterable, Sequence


class InputError(ValueError):
    """Input that geodtm cannot use. The message names the input, the cause and the mend."""


def unknown(kind: str, name: object, choices: Iterable[object]) -> InputError:
    listed = ", ".join(sorted(map(str, choices))) or "none"
    return InputError(f"Unknown {kind} '{name}'. Choices: {listed}.")


def check_shape(name: str, shape: Sequence[int], expected: Sequence[int | str]) -> None:
    """Raise unless `shape` matches `expected`, in which a letter stands for any size."""
    if len(shape) != len(expected) or any(isinstance(want, int) and got != want for got, want in zip(shape, expected)):
        raise InputError(f"{name} must have shape ({', '.join(map(str, expected))}), but has {tuple(shape)}.")
