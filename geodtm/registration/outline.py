"""The outline term: each point of a remembered silhouette seeks the step from object to background along its normal."""

from __future__ import annotations

import numpy as np

from geodtm.geometry.vectors import (
    add,
    cross,
    dot,
    load,
    normalised,
    pixel_of,
    ray_of,
    rotated,
    scaled,
    store,
    transformed,
    unrotated,
    untransformed,
)
from geodtm.jit import kernel, lean
from geodtm.records import Frame
from geodtm.registration.colour import ColourStatistics, bin_of, corrected
from geodtm.registration.solver import CORRESPONDENCE, Term, on_plane, plane_of_line
from geodtm.view import View, depth_noise

# normal: outwards, across the silhouette. sight: the direction from which it was seen.
CONTOUR_POINT = np.dtype([("point", "f4", 3), ("normal", "f4", 3), ("sight", "f4", 3), ("weight", "f4")])
_STEPS, _SIDE = 6, 4  # a line tries this many steps each way, and judges each by this many samples on either side
_SAMPLES = 2 * (_STEPS + _SIDE)
_COLOUR_ODDS = 2.5  # the most that a sample's colour counts, in log odds
_BEHIND_ODDS, _LEVEL_ODDS = -1.2, 0.4  # of a sample whose depth is well behind the contour point's, and of any other
_EDGE_ODDS = 4.0  # the most that a change of colour adds to a step
_EDGE_CONTRAST = 0.1  # the change, as a share of the brightness, that adds half of that
_CLEAR_STEP = 0.6  # mean log odds on either side, from which a step begins to count
_THICKNESS = 0.12  # diagonals; what lies further behind a contour point is background
_SLIP = 0.07  # diagonals a radian, by which a contour moves over the surface as the viewpoint changes
_PIXEL_NOISE = 0.7
# One sample of a line. sum: the log odds of all before it. nearness: in thicknesses. edge: of a step before it.
_SAMPLE = np.dtype([("sum", "f8"), ("nearness", "f8"), ("edge", "f8"), ("colour", "f8", 3), ("occluding", "f8")])


class OutlineTerm(Term):
    """`gains` are the exposure's, and `size` is the object's diagonal.

    Attributes:
        expected: the weight of the contour points that were neither hidden nor outside the image, at the last search.
    """

    name, normal_noise, from_colour = "outline", 0.1, True

    def __init__(
        self,
        contour: np.ndarray,
        frame: Frame,
        colours: ColourStatistics,
        gains: np.ndarray,
        size: float,
        samples: float,
    ) -> None:
        self.contour, self.size, self.samples, self.expected = contour, size, samples, 0.0
        self._images = frame.rgb, frame.depth, frame.intrinsics, colours.against_all, colours.occluding, gains
        self._rows, self._line = np.empty(len(contour), CORRESPONDENCE), np.empty(_SAMPLES + 1, _SAMPLE)

    def correspondences(self, pose: np.ndarray, reach: float) -> np.ndarray:
        count, self.expected = _match(self.contour, self._images, pose, reach, self.size, self._line, self._rows)
        return self._rows[:count]


def find_contour(
    mask: np.ndarray,
    view: View,
    frame: Frame,
    colours: ColourStatistics,
    gains: np.ndarray,
    pose: np.ndarray,
    size: float,
    count: int,
) -> np.ndarray:
    """Up to `count` points on the border of a view's `mask`, each moved onto the step that the term would find."""
    images = frame.rgb, frame.depth, frame.intrinsics, colours.against_all, colours.occluding, gains
    return _find_contour(mask, view.points, view.intrinsics, images, pose, size, np.empty(count, CONTOUR_POINT))


@lean
def _sample_line(
    images: tuple, u: float, v: float, du: float, dv: float, z: float, size: float, line: np.ndarray
) -> None:
    """Along (u, v) + t · (du, dv), for a contour point at depth `z`."""
    rgb, depth, _, log_odds, occluding, gains = images
    thickness, line[0]["sum"] = _THICKNESS * size + 3 * depth_noise(z), 0
    for at in range(_SAMPLES):
        sample, along = line[at], at - (_SAMPLES - 1) / 2
        x, y, odds, sample["nearness"] = u + along * du + 0.5, v + along * dv + 0.5, 0.0, np.inf
        if 0 <= x < depth.shape[1] and 0 <= y < depth.shape[0]:
            row, column = np.uint32(y), np.uint32(x)
            seen = corrected(rgb[row, column], gains)
            store(sample["colour"], seen)
            colour, sample["nearness"] = bin_of(seen), 0
            odds, sample["occluding"] = min(max(log_odds[colour], -_COLOUR_ODDS), _COLOUR_ODDS), occluding[colour]
            if 0 < depth[row, column] < np.inf:
                sample["nearness"] = (z - depth[row, column]) / thickness
                odds += _BEHIND_ODDS if sample["nearness"] < -1 else _LEVEL_ODDS
        else:
            store(sample["colour"], (0.0, 0.0, 0.0))
            sample["occluding"] = 0
        line[at + 1]["sum"] = sample["sum"] + odds
    for at in range(_SIDE, _SAMPLES - _SIDE + 1):
        before = add(load(line[at - 2]["colour"]), load(line[at - 1]["colour"]), 1.0)
        after = add(load(line[at]["colour"]), load(line[at + 1]["colour"]), 1.0)
        change, level = add(after, before, -1.0), add(after, before, 1.0)
        squared = dot(change, change)
        line[at]["edge"] = _EDGE_ODDS * squared / (squared + _EDGE_CONTRAST**2 * (dot(level, level) + 0.5))


@lean
def _step_odds(line: np.ndarray, at: int) -> float:
    return 2 * line[at]["sum"] - line[at - _SIDE]["sum"] - line[at + _SIDE]["sum"] + line[at]["edge"]


@lean
def _best_step(line: np.ndarray) -> tuple[float, float, float]:
    """The likeliest step's t, its variance, and its weight, which is -1 if it is hidden."""
    best, best_score = _SIDE, -np.inf
    for at in range(_SIDE, _SAMPLES - _SIDE + 1):
        score = _step_odds(line, at) - 0.05 * (at - _SAMPLES / 2) ** 2
        if score > best_score:
            best, best_score = at, score
    total = mean = squares = 0.0
    for at in range(max(_SIDE, best - 3), min(_SAMPLES - _SIDE, best + 3) + 1):
        likelihood = np.exp(0.35 * (_step_odds(line, at) - best_score))  # neighbouring samples are not independent
        total, mean, squares = total + likelihood, mean + likelihood * at, squares + likelihood * at * at
    weaker_side = (line[best]["sum"] - max(line[best - _SIDE]["sum"], line[best + _SIDE]["sum"])) / _SIDE
    weight = min(max(min(_step_odds(line, best) / (2 * _SIDE) - _CLEAR_STEP, 2 * weaker_side + 0.5), 0.0), 1.0)
    # An occluder's border says nothing about the object's. It is nearer, or has the colour of what has covered it.
    first, second, third = line[best + 1], line[best + 2], line[best + 3]
    nearer = max(first["nearness"], second["nearness"]) > 0.6 or line[_SAMPLES // 2 - 2]["nearness"] > 1.5
    coloured = first["occluding"] + second["occluding"] + third["occluding"] > 1 and second["nearness"] > -1
    return mean / total - _SAMPLES / 2, squares / total - (mean / total) ** 2, -1.0 if nearer or coloured else weight


@lean
def _match(
    contour: np.ndarray, images: tuple, pose: np.ndarray, reach: float, size: float, line: np.ndarray, rows: np.ndarray
) -> tuple[int, float]:
    count, expected, intrinsics = 0, 0.0, images[2]
    for at in range(len(contour)):
        own = contour[at]
        point = transformed(pose, load(own["point"]))
        u, v = pixel_of(point, intrinsics)
        pixel = point[2] / intrinsics[0, 0]
        du, dv = pixel_of(add(point, rotated(pose, load(own["normal"])), pixel), intrinsics)
        step = max(reach / pixel / _STEPS, 1.0)
        length = np.sqrt((du - u) ** 2 + (dv - v) ** 2) + 1e-9
        du, dv = (du - u) / length, (dv - v) / length
        _sample_line(images, u, v, step * du, step * dv, point[2], size, line)
        offset, variance, weight = _best_step(line)
        expected += own["weight"] * (weight >= 0)
        if weight > 0:
            turned = cross(rotated(pose, load(own["sight"])), normalised(point))
            variance = (variance * step * step / 4 + _PIXEL_NOISE**2) * pixel * pixel
            sigma = np.sqrt(variance + dot(turned, turned) * (_SLIP * size) ** 2)
            plane = plane_of_line(u + offset * step * du, v + offset * step * dv, du, dv, intrinsics)
            on_plane(rows[count], load(own["point"]), plane, 0.0, sigma, weight * own["weight"])
            count += 1
    return count, expected


@kernel
def _find_contour(
    mask: np.ndarray,
    points: np.ndarray,
    grid: np.ndarray,
    images: tuple,
    pose: np.ndarray,
    size: float,
    found: np.ndarray,
) -> np.ndarray:
    border, borders = np.empty((mask.size, 2), np.int64), 0
    for row in range(2, len(mask) - 2):
        for column in range(2, mask.shape[1] - 2):
            enclosed = mask[row - 1, column] & mask[row + 1, column] & mask[row, column - 1] & mask[row, column + 1]
            if mask[row, column] and not enclosed:
                border[borders, 0], border[borders, 1] = row, column
                borders += 1
    count, tries, line, intrinsics = 0, min(borders, len(found)), np.empty(_SAMPLES + 1, _SAMPLE), images[2]
    for number in range(tries):
        row, column = border[number * borders // tries]
        du = dv = depths = cells = 0.0
        for r in range(-2, 3):
            for c in range(-2, 3):
                if mask[row + r, column + c]:
                    du, dv, depths, cells = du - c, dv - r, depths + points[row + r, column + c, 2], cells + 1
        length = np.sqrt(du * du + dv * dv)
        if length < 5:
            continue
        du, dv, z = du / length, dv / length, depths / cells
        # A surface falls away towards its contour, so its depth is carried on from further inside.
        r, c = int(row - 3 * dv + 0.5), int(column - 3 * du + 0.5)
        if 0 <= r < len(mask) and 0 <= c < mask.shape[1] and mask[r, c]:
            z += min(max(z - points[r, c, 2], -0.05 * size), 0.08 * size)
        u, v = pixel_of(ray_of(column + du / 2, row + dv / 2, grid), intrinsics)
        weight = 0.0
        for reach in (0.05, 0.02):
            step = max(reach * size * intrinsics[0, 0] / z / _STEPS, 1.0)
            _sample_line(images, u, v, step * du, step * dv, z, size, line)
            offset, _, weight = _best_step(line)
            u, v = u + offset * step * du, v + offset * step * dv
        if weight > 0.3:
            ray = ray_of(u, v, intrinsics)
            store(found[count]["point"], untransformed(pose, scaled(ray, z)))
            store(found[count]["normal"], unrotated(pose, plane_of_line(u, v, du, dv, intrinsics)))
            store(found[count]["sight"], unrotated(pose, normalised(ray)))
            found[count]["weight"] = weight
            count += 1
    return found[:count]
