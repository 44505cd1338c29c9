"""The `icp` baseline."""

from __future__ import annotations

from typing import Any

import numpy as np

from geodtm.config import limits
from geodtm.optional import import_open3d
from geodtm.records import Frame
from geodtm.stages.base import Refinement
from geodtm.stages.records import Observation, Prediction
from geodtm.starting import EmptyStartError
from geodtm.view import mask_at, view_of_ball

_LEVELS = ((0.05, 0.25), (0.025, 0.06))  # voxel size and reach, in box diagonals
_CELLS, _RADIUS = 120, 0.9
_FEWEST_POINTS = 10


class IcpRefinement(Refinement):
    """Open3D's robust point-to-plane ICP, coarse to fine, of the first frame's points in the box against each frame.

    The confidence is the share of those points that find a match.
    """

    def __init__(self, margin: limits.Margin) -> None:
        self.open3d, self.margin = import_open3d("The icp pipeline"), margin

    def start(self, frame: Frame, observation: Observation, rng: np.random.Generator) -> list[Any]:
        target = observation.target
        half = target.size / 2 + self.margin * target.diagonal
        box = self.open3d.geometry.AxisAlignedBoundingBox(-half, half)
        model = [cloud.transform(np.linalg.inv(target.pose)).crop(box) for cloud in self._clouds(frame, observation)]
        if not model[-1].has_points():
            raise EmptyStartError(
                "The start box holds no points, though there are some near it. Check the pose and the size."
            )
        return model

    def refine(
        self, frame: Frame, observation: Observation, prediction: Prediction, state: Any
    ) -> tuple[np.ndarray, float]:
        registration, target = self.open3d.pipelines.registration, observation.target
        pose, criteria = target.pose, registration.ICPConvergenceCriteria(1e-5, 1e-5, 15)
        for model, scene, (_, reach) in zip(state, self._clouds(frame, observation), _LEVELS):
            if min(len(model.points), len(scene.points)) < _FEWEST_POINTS:
                return target.pose, 0.0
            scene.estimate_normals(self.open3d.geometry.KDTreeSearchParamKNN(16))
            method = registration.TransformationEstimationPointToPlane(registration.TukeyLoss(reach * target.diagonal))
            result = registration.registration_icp(model, scene, reach * target.diagonal, pose, method, criteria)
            pose = np.array(result.transformation)
        return pose, result.fitness

    def _clouds(self, frame: Frame, observation: Observation) -> list[Any]:
        target = observation.target
        centre, radius = target.pose[:3, 3], _RADIUS * target.diagonal
        points = view_of_ball(frame, centre, radius, _CELLS).points.reshape(-1, 3).astype(float)
        near = points[(points[:, 2] > 0) & (np.abs(points[:, 2] - centre[2]) < radius)]
        if observation.mask is not None:
            near = near[mask_at(observation.mask, near, frame.intrinsics)]
        cloud = self.open3d.geometry.PointCloud(self.open3d.utility.Vector3dVector(near))
        return [cloud.voxel_down_sample(voxel * target.diagonal) for voxel, _ in _LEVELS]
