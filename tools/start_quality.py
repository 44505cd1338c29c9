"""How well a rectangle gives the mask and the box, on first frames that are generated for the purpose.

python tools/start_quality.py
"""

from __future__ import annotations

import tempfile
from pathlib import Path

import numpy as np

import geodtm
from geodtm.geometry.overlap import box_ious
from geodtm.starting import fit_box, segment_rectangle
from geodtm.starting.patch import rectangle_round
from geodtm.synthetic.dataset import generate

SETS = {
    "at rest": ("manipulation", ["mid_action_share=0"]),
    "in mid-action": ("manipulation", ["mid_action_share=1"]),
    "objects": ("objects", []),
}


def scores(sequence: geodtm.Sequence, loose: bool) -> tuple[float, float, float]:
    """The mask's IoU, the box's IoU, and the share of the true box that the fitted one encloses."""
    frame, truth = sequence.frame(0), sequence.objects[0]
    mask = sequence.mask(0) == truth.mask_id
    rectangle = rectangle_round(mask) + 0.5
    margin = int(0.15 * (rectangle[2:] - rectangle[:2]).max()) if loose else 2
    found = segment_rectangle(frame, rectangle + margin * np.array([-1, -1, 1, 1]))
    pose, size = fit_box(frame, found)
    iou = box_ious(pose[None], size, truth.poses[0], truth.size)[0]
    return (found & mask).sum() / (found | mask).sum(), iou, iou / (1 + iou) * (1 + size.prod() / truth.size.prod())


def main() -> None:
    for name, (recipe, overrides) in SETS.items():
        with tempfile.TemporaryDirectory() as folder:
            generate(Path(folder), recipe, "val", clips=40, seed=21, overrides=["frames=1", *overrides], workers=1)
            for loose in (False, True):
                means = np.mean([scores(sequence, loose) for sequence in geodtm.open_dataset(folder)], axis=0)
                print(name, "loose" if loose else "tight", means.round(2))


if __name__ == "__main__":
    main()
