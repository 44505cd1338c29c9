"""Options that would otherwise have no effect: refused where the result would be wrong, and else reported."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Mapping, Sequence

from geodtm.errors import InputError

WAYS_TO_START = "--pose and --size, --mask, --box, --model, --object or --objects"
_ONE_OBJECT = ("--object", "--box", "--mask", "--mask-id", "--pose", "--model")


def warn(message: str) -> None:
    print(message, file=sys.stderr)


def check_repeats(words: Sequence[str]) -> None:
    """The parser keeps only the last value of an option."""
    for option, count in Counter(word.partition("=")[0] for word in words if word.startswith("--")).items():
        if count > 1 and option in _ONE_OBJECT:
            raise InputError(f"{option} is given {count} times. To track several objects, list them with --objects.")
        if count > 1:
            warn(f"{option} is given {count} times, and only the last counts.")


def check_start(start: Mapping[str, object], details: Mapping[str, object], has_objects_file: bool) -> None:
    if any(start.values()) and has_objects_file:
        raise InputError(f"Say how to start, in one way: {WAYS_TO_START}.")
    given = [key for key, value in details.items() if value is not None]
    if has_objects_file and given:
        raise InputError(
            f"--{given[0].replace('_', '-')} describes one object. With --objects, give `{given[0]}` in its entry."
        )
    if "model_scale" in given and any(start.values()) and not start["model"]:
        raise InputError("--model-scale converts the mesh of --model to metres. Add that, or leave it out.")
    if start["model"] and (start["size"] or "box_centre" in given):
        raise InputError("A model brings its own box, so leave out --size and --box-centre.")
    if "mask_id" in given and not start["mask"]:
        raise InputError("--mask-id picks a value in the image of --mask. Add that, or leave it out.")


def check_not_overridden(option: str, is_given: bool, key: str, overrides: Sequence[str] | None) -> None:
    if is_given and any(item.partition("=")[0] == key for item in overrides or ()):
        raise InputError(f"{option} and {key}= set the same thing. Give only one.")
