"""The `geodtm-object` format: a model as named arrays in a safetensors file. docs/objects.md lists them."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from geodtm.config import read_yaml, shipped_folder
from geodtm.errors import InputError
from geodtm.files import check_version, reading, replacing
from geodtm.geometry.boxes import Box, as_size
from geodtm.geometry.poses import as_rigid, axis_from_y
from geodtm.mapping.keyframes import Keyframe
from geodtm.mapping.mesh_model import MeshModel, in_metres
from geodtm.mapping.model import ObjectModel
from geodtm.mapping.settings import MappingSettings, RegistrationSettings
from geodtm.mapping.snapshot import Snapshot
from geodtm.registration import SURFEL
from geodtm.registration.outline import CONTOUR_POINT
from geodtm.registration.texture import PATCH
from geodtm.synthetic.meshes import TexturedSurface
from geodtm.synthetic.user_meshes import MAX_BYTES, SUFFIXES, check_mesh, read_mesh

FORMAT = ("geodtm-object", 1)
_MOST_KEYFRAMES = 256
_EXPECTED = f"an object that geodtm saved, or a mesh ({', '.join(SUFFIXES)})"

# The type and shape of each array of a record. A letter is a size that its arrays share.
Layout = Mapping[str, tuple[str, tuple[Any, ...]]]
_VIEW: Layout = {
    "pose": ("f8", (4, 4)),
    "area": ("i8", ()),
    "free_depth": ("f4", ("H", "W")),
    "intrinsics": ("f8", (3, 3)),
    "covariance": ("f8", (6, 6)),
}
_FEATURES = {"contour": CONTOUR_POINT, "patches": PATCH, "surfels": SURFEL}
_SNAPSHOT: Layout = {
    "rgb": ("u1", ("h", "w", 3)),
    "depth": ("f4", ("h", "w")),
    "intrinsics": ("f8", (3, 3)),
    "gains": ("f8", (3,)),
    "probability": ("f4", ("H", "W")),
}
_MESH: Layout = {
    "vertices": ("f8", ("V", 3)),
    "faces": ("i8", ("F", 3)),
    "uv": ("f4", ("V", 2)),
    "tint": ("f4", ("V", 3)),
    "image": ("u1", ("H", "W", 3)),
}
_BOX: Layout = {"pose": ("f8", (4, 4)), "size": ("f8", (3,)), "fitted": ("?", ()), "fixed_axes": ("?", ())}
_MODEL: Layout = {"object_from_model": ("f8", (4, 4)), "coloured": ("?", ())}


def save_model(model: ObjectModel, path: Path) -> None:
    if path.suffix.lower() in SUFFIXES:
        raise InputError(f"{path} would be taken for a mesh. Give the saved object a name that ends in .safetensors.")
    header = {"format": FORMAT[0], "version": FORMAT[1], **_header(model)}
    with replacing(path) as partial:
        partial.write_bytes(save(dict(_arrays(model)), {"geodtm": json.dumps(header)}))


def load_model(path: Path, scale: float | None = None) -> ObjectModel:
    """From a saved object or a mesh. It has the default settings, until a tracker gives it its own."""
    if path.suffix.lower() in SUFFIXES:
        return MeshModel(in_metres(read_mesh(path), scale, path), None, *_default_settings())
    with reading(path, _EXPECTED, SafetensorError):
        if path.stat().st_size > MAX_BYTES:
            raise ValueError(f"it is larger than the limit of {MAX_BYTES // 10**6} MB")
        if path.is_dir():
            raise ValueError("it is a folder")
        with safe_open(str(path), "np") as file:
            header = json.loads((file.metadata() or {}).get("geodtm", "{}"))
            check_version(path, header, *FORMAT)
            if scale is not None:
                raise InputError(f"{path} is a saved object, which is in metres already. Leave out its scale.")
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        try:
            return _restored(header, arrays)
        except InputError as error:
            raise ValueError(error) from error


def copied(model: ObjectModel) -> ObjectModel:
    """As if saved and loaded."""
    return _restored(_header(model), dict(_arrays(model)))


def with_symmetry(model: ObjectModel, symmetry_axis: int | None) -> ObjectModel:
    """The axis decides the model's own frame, so only a mesh that has not been tracked can still be given one."""
    if symmetry_axis in (None, model.symmetry_axis):
        return model
    if isinstance(model, MeshModel) and not model.keyframes:
        return MeshModel(model.given, symmetry_axis, model.mapping, model.registration)
    raise InputError(
        f"The model was made with symmetry_axis={model.symmetry_axis}, which cannot become {symmetry_axis}. "
        "Leave the option out."
    )


@cache
def _default_settings() -> tuple[MappingSettings, RegistrationSettings]:
    shipped = read_yaml(shipped_folder("pipelines") / "refinement/surface.yaml")
    return MappingSettings(**shipped["mapping"]), RegistrationSettings(**shipped["registration"])


def _header(model: ObjectModel) -> dict[str, Any]:
    return {"keyframes": len(model.keyframes), "symmetry_axis": model.symmetry_axis}


def _arrays(model: ObjectModel) -> Iterator[tuple[str, np.ndarray]]:
    yield from _written("model", model, _MODEL)
    yield from _written("box", model.box, _BOX)
    yield from _written("surfels", model.surfels, _layout_of(SURFEL))
    if isinstance(model, MeshModel):
        yield from _written("mesh", model.given, _MESH)
    else:
        yield from _written("graph", model.graph, _graph_layout(len(model.keyframes)))
    for number, keyframe in enumerate(model.keyframes):
        yield from _written(f"keyframes.{number}", keyframe, _VIEW)
        for name, kind in _FEATURES.items():
            yield from _written(f"keyframes.{number}.{name}", getattr(keyframe, name), _layout_of(kind))
        if keyframe.snapshot is not None:
            yield from _written(f"keyframes.{number}.snapshot", keyframe.snapshot, _SNAPSHOT)


def _restored(header: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> ObjectModel:
    """Kernels check no bounds, so every shape and index is checked here."""
    count, axis = header["keyframes"], header["symmetry_axis"]
    has_mesh, box = "mesh.faces" in arrays, Box(**_read("box", arrays, _BOX))
    if not (type(count) is int and 1 - has_mesh <= count <= _MOST_KEYFRAMES):
        raise ValueError(f"it claims {count} keyframes, and the limits are 1 and {_MOST_KEYFRAMES}")
    axis_from_y(axis), as_rigid("box.pose", box.pose), as_size("box.size", box.size)
    model = ObjectModel(box, *_default_settings())
    if has_mesh:
        check_mesh(mesh := TexturedSurface(**_read("mesh", arrays, _MESH)))
        model = MeshModel(in_metres(mesh, None, "Its mesh"), axis, *_default_settings())
    else:
        vars(model.graph).update(_read("graph", arrays, _graph_layout(count)))
        if (np.linalg.eigvalsh(model.graph.matrix[6:, 6:]) <= 0).any():
            raise ValueError("its pose graph does not tie the keyframes together")
    vars(model).update(_read("model", arrays, _MODEL), symmetry_axis=axis)
    as_rigid("model.object_from_model", model.object_from_model)
    model.surfels = _records("surfels", arrays, SURFEL)
    if not (len(model.surfels) and np.isin(model.surfels["keyframe"], range(max(count, 1))).all()):
        raise ValueError("it has no surfels, or some belong to a keyframe that it does not hold")
    model.restore([_keyframe(f"keyframes.{number}", arrays) for number in range(count)])
    return model


def _keyframe(prefix: str, arrays: Mapping[str, np.ndarray]) -> Keyframe:
    features: dict[str, Any] = {name: _records(f"{prefix}.{name}", arrays, kind) for name, kind in _FEATURES.items()}
    keyframe = Keyframe(**_read(prefix, arrays, _VIEW), **features)
    as_rigid(f"{prefix}.pose", keyframe.pose)
    if f"{prefix}.snapshot.rgb" in arrays:
        keyframe.snapshot = Snapshot(**_read(f"{prefix}.snapshot", arrays, _SNAPSHOT))
    return keyframe


def _graph_layout(keyframes: int) -> Layout:
    return {"matrix": ("f8", (6 * keyframes, 6 * keyframes)), "vector": ("f8", (6 * keyframes,))}


def _layout_of(kind: np.dtype) -> Layout:
    return {name: (kind[name].base.str, ("N", *kind[name].shape)) for name in kind.names or ()}


def _written(prefix: str, record: Any, layout: Layout) -> Iterator[tuple[str, np.ndarray]]:
    for name, (kind, _) in layout.items():
        values = np.array(record[name] if isinstance(record, np.ndarray) else getattr(record, name), kind, order="C")
        # A frame's depth may mark what is missing as NaN or infinity.
        yield f"{prefix}.{name}", np.nan_to_num(values, False, posinf=0, neginf=0) if "depth" in name else values


def _read(prefix: str, arrays: Mapping[str, np.ndarray], layout: Layout) -> dict[str, Any]:
    found, sizes = {}, dict[str, int]()
    for name, (kind, shape) in layout.items():
        values = arrays[f"{prefix}.{name}"]
        bound = [sizes.setdefault(size, n) if isinstance(size, str) else size for size, n in zip(shape, values.shape)]
        if values.dtype != kind or values.ndim != len(shape) or list(values.shape) != bound:
            raise ValueError(f"{prefix}.{name} is {values.dtype} {values.shape}, not {np.dtype(kind)} {shape}")
        if values.dtype.kind == "f" and not np.isfinite(values).all():
            raise ValueError(f"{prefix}.{name} holds NaN or infinity")
        found[name] = values if shape else values.item()
    return found


def _records(prefix: str, arrays: Mapping[str, np.ndarray], kind: np.dtype) -> np.ndarray:
    fields = _read(prefix, arrays, _layout_of(kind))
    records = np.empty(len(fields["point"]), kind)
    for name, values in fields.items():
        records[name] = values
    return records
