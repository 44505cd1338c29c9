"""Which objects to track in a recording, and how each one starts."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from unicodedata import normalize

import numpy as np

from geodtm.config import read_yaml
from geodtm.data.folder import FolderSequence
from geodtm.data.masks import read_mask
from geodtm.data.matrices import read_pose
from geodtm.data.recording import Recording
from geodtm.errors import InputError, unknown
from geodtm.files import reading
from geodtm.geometry.cameras import ball_window
from geodtm.geometry.poses import pose_from
from geodtm.records import Sequence
from geodtm.sources import Stream
from geodtm.starting import fit_box, segment_rectangle
from geodtm.visualization.picker import pick_rectangles

_KEYS = (
    *("name", "object", "pose", "size", "mask", "mask_id", "box", "box_centre"),
    *("model", "model_scale", "category", "symmetry_axis", "first_frame"),
)
_COUNTS = {"size": (3,), "box_centre": (3,), "box": (4,), "pose": (12, 16)}
_FORMS = {
    **dict.fromkeys(("size", "box_centre"), "three numbers with decimal points"),
    "box": "four numbers",
    "pose": "a file or a 4×4 matrix",
    **dict.fromkeys(("mask_id", "first_frame"), "a whole number"),
    "symmetry_axis": "0, 1 or 2",
    "model_scale": "a number with a decimal point",
}
_AXES = {"x": 0, "y": 1, "z": 2}
_MAX_OBJECTS = 100
_RADII, _OFF_CENTRE = (0.04, 0.06, 0.09, 0.13, 0.2), 0.15  # metres; box diagonals


@dataclass(frozen=True)
class Subject:
    name: str
    start: dict[str, Any] = field(default_factory=dict)  # the arguments of `Tracker.start`
    first: int | None = None  # the number of the frame that they describe; by default the first that is read


def make_subject(stream: Stream, folder: Path = Path(), **given: Any) -> Subject:
    """From the options of `geodtm track`, or one entry of an objects file whose paths are relative to `folder`."""
    for key in set(given) - set(_KEYS):
        raise unknown("key of an object:", key, _KEYS)
    start = {key: value for key, value in given.items() if value is not None}
    annotated, first = start.pop("object", None), start.pop("first_frame", None)
    name = str(start.pop("name", annotated or "object"))
    if isinstance(start.get("pose"), (str, Path)):
        start["pose"] = read_pose(folder / start["pose"])
    if "model" in start:
        start["model"] = folder / start["model"]
    mask_id = start.pop("mask_id", None)
    if "mask" in start:
        start["mask"] = read_mask(folder / start["mask"], mask_id)
        if isinstance(recording := stream.source.sequence, Recording):
            start["mask"] = recording.undistorted_mask(start["mask"])
    if "box_centre" in start:
        start["object_from_box"] = pose_from(translation=start.pop("box_centre"))
    if annotated is not None:
        if "pose" in start:
            raise InputError("An annotated object has a pose of its own, so give either the object or a pose.")
        sized = not {"size", "mask", "box", "model"} & set(start)
        known, first = _annotated_start(stream, str(annotated), first, sized)
        start = {**known, **start}
    return Subject(name, start, first)


def own_subjects(stream: Stream, details: Mapping[str, Any], say: Callable[[str], None]) -> list[Subject]:
    """The object of the recording's `mesh/`, if it has one, with the first frame's mask as a hint."""
    sequence = stream.source.sequence
    if not isinstance(sequence, FolderSequence) or sequence.mesh is None:
        if details.get("model_scale") is not None:
            raise InputError(f"--model-scale is for a mesh, and {stream.source.path} has none. Add --model.")
        return []
    subject, first = make_subject(stream, model=sequence.mesh, **details), stream.first().number
    if sequence.has_mask(first) and (mask := sequence.mask(first) != 0).any():
        subject.start["mask"] = mask
    say(f"Starting from {sequence.mesh}{', with the first mask as a hint' * ('mask' in subject.start)}.")
    return [subject]


def pick_subjects(stream: Stream, details: Mapping[str, Any], say: Callable[[str], None]) -> list[Subject]:
    """Those that the user drags rectangles round, in the first frame; none if there is no display."""
    boxes = pick_rectangles(lambda: stream.first().frame().rgb)
    names = ["object"] if len(boxes) == 1 else [f"object_{number + 1}" for number in range(len(boxes))]
    for name, box in zip(names, boxes):
        say(f"{name}: --box {' '.join(map(str, box))}")
    return [make_subject(stream, name=name, box=box, **details) for name, box in zip(names, boxes)]


def _annotated_start(stream: Stream, name: str, first: int | None, sized: bool) -> tuple[dict[str, Any], int]:
    sequence, numbers = stream.source.sequence, stream.numbers or range(0)
    tracks = {} if sequence is None else {track.name: track for track in sequence.objects}
    if sequence is None or name not in tracks:
        raise unknown(f"object in {stream.source.path}:", name, tracks)
    track = tracks[name]
    startable = track.startable
    where = "never" if first is None else f"not, in frame {first},"
    if (first := next((number for number in numbers if startable[number] and first in (None, number)), None)) is None:
        raise InputError(f"'{name}' is {where} both visible and annotated among the frames read from {sequence.path}.")
    start = {"pose": track.object_pose(first), "category": track.category, "symmetry_axis": track.symmetry_axis}
    if sized and not np.isfinite(track.size).all():
        return {**start, "mask": _mask_round_origin(sequence, first, start["pose"], name)}, first
    return ({**start, "size": track.size, "object_from_box": track.object_from_box} if sized else start), first


def _mask_round_origin(sequence: Sequence, index: int, pose: Any, name: str) -> np.ndarray:
    """For a pose with no model and no mask: of several segmentations, the one whose box is best centred on it."""
    frame, found = sequence.frame(index), []
    for radius in _RADII:
        middle, half_side = ball_window(pose[:3, 3], radius, frame.intrinsics)
        with suppress(InputError):
            mask = segment_rectangle(frame, [*(middle - half_side), *(middle + half_side)])
            box, size = fit_box(frame, mask, pose[:3, :3])
            found.append((np.linalg.norm(box[:3, 3] - pose[:3, 3]) / np.linalg.norm(size), mask))
    if not (centred := [pair for pair in found if pair[0] < _OFF_CENTRE]):
        raise InputError(
            f"{sequence.path} has no model or masks that give the size of '{name}', and no object stands out at its "
            f"position, {pose[:3, 3].round(3).tolist()}. Check that this is in metres, and add --size or --box."
        )
    return min(centred, key=lambda pair: pair[0])[1]


def read_subjects(path: Path, stream: Stream) -> list[Subject]:
    """A YAML or JSON list of objects."""
    expected = "a YAML or JSON list of objects, each with a name and a way to start"
    with reading(path, expected):
        entries = read_yaml(path, expected, as_text=True)
        if isinstance(entries, dict):
            entries = entries["objects"] if list(entries) == ["objects"] else [entries]
        if not isinstance(entries, list) or not 0 < len(entries) <= _MAX_OBJECTS:
            raise ValueError(f"it is not a list of 1 to {_MAX_OBJECTS} objects")
        subjects = [make_subject(stream, path.parent, **_typed(entry, number)) for number, entry in enumerate(entries)]
    names = [subject.name.casefold() for subject in subjects]
    for subject, name in zip(subjects, names):
        if names.count(name) > 1 or not name or name[0] == "." or re.search(r'[/\\:*?"<>|\x00-\x1f]', name):
            raise InputError(
                f"{path} names an object '{subject.name}'. Each needs a name of its own that can be a folder's."
            )
    return subjects


def _typed(entry: Any, number: int) -> dict[str, Any]:
    """Every scalar has been read as text, or YAML would have turned the name 007 into 7, and `no` into False."""
    if not isinstance(entry, dict):
        raise ValueError(f"entry {number + 1} has no keys")
    typed: dict[str, Any] = {}
    for written, value in entry.items():
        key = written.strip().lower().replace("-", "_").replace("center", "centre")
        if value in ("null", "Null", "NULL", "None", "~", ""):
            continue
        try:
            typed[key] = _converted(key, value)
        except (ValueError, TypeError, AttributeError) as error:
            raise ValueError(
                f"entry {number + 1} has {written}: {str(value)[:80]}, which is not {_FORMS.get(key, 'text')}"
            ) from error
    return {"name": typed.get("object", f"object_{number + 1}"), **typed}


def _converted(key: str, value: Any) -> Any:
    if isinstance(value, str):
        # JSON escapes an emoji as two halves, which YAML does not join.
        value = value.encode("utf-16", "surrogatepass").decode("utf-16")
    if key in ("mask", "pose", "model") and isinstance(value, str):
        return value.replace("\\", "/")
    if key in _COUNTS:
        # Numbers may be typed as on the command line.
        numbers = np.array(re.findall(r"[^\s,;()\[\]]+", value) if isinstance(value, str) else value, float)
        if numbers.size not in _COUNTS[key] or not np.isfinite(numbers).all():
            raise ValueError(value)
        return numbers.reshape(-1, 4) if key == "pose" and numbers.ndim == 1 else numbers
    if key in ("mask_id", "symmetry_axis", "first_frame"):
        whole = float(_AXES.get(value.lower(), value) if key == "symmetry_axis" else value)
        if not whole.is_integer():
            raise ValueError(value)
        return int(whole)
    if key == "model_scale":
        return float(value)
    if key == "name":
        return normalize("NFC", value.strip())
    return value.strip() if key in _KEYS else value
