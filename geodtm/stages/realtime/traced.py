"""`realtime`'s network step as a TorchScript graph. It saves about a quarter of the time for one object."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from geodtm.dtm import DTM, FrameFeatures, NoHistory, Window
from geodtm.geometry.se3 import mixed_precision
from geodtm.ops.fused import FusedOps, kernels_in_traces
from geodtm.stages.network import Network
from geodtm.stages.realtime.encoder import LightEncoder
from geodtm.stages.realtime.head import MatchingHead
from geodtm.stages.records import Crop, Prior, Proposal

_TRACING = threading.Lock()
Tensors = tuple[Tensor, ...]


class TracedStep:
    """Called like the network, whose weights it shares. One trace serves every batch size.

    Whatever is not known to trace, such as a stage of the user's own, is passed on to the network itself.
    """

    def __init__(self, network: Network) -> None:
        self.network = network
        self._graphs: dict[tuple, Any] = {}

    def __reduce__(self) -> tuple:
        return TracedStep, (self.network,)

    def __call__(
        self, crop: Crop, prior: Prior, windows: Mapping[str, Window], state: Any
    ) -> tuple[dict[str, FrameFeatures], Proposal]:
        (name, window), *others = windows.items()
        stages = self.network.encoders[name], self.network.temporals[name], self.network.head
        if others or not (window.frames and crop.points.is_cpu and self._traces(*stages)):
            return self.network(crop, prior, windows, state)
        frames = tuple(
            (one.points, one.point_features, one.rgb_features, one.normals, one.object_probability)
            for one in window.frames
        )
        inputs = tuple(vars(crop).values()), (prior.pose, prior.size, prior.symmetric), frames, window.repeats
        key = *stages, crop.points.shape[1], crop.image.shape[1], *(one.points.shape[1] for one in window.frames)
        if key not in self._graphs:
            with _TRACING, kernels_in_traces(), warnings.catch_warnings():
                warnings.simplefilter("ignore")  # the tracer remarks on every check of a shape
                traced = torch.jit.trace(_OnTensors(self.network, name), inputs, check_trace=False)
                # Freezing flattens the graph. The weights are exempt, or it would not follow changes to them.
                self._graphs = {key: torch.jit.freeze(traced, ["network"])}
        # The optimiser would spend seconds on profiling and compiling, and gain nothing on tensors this small.
        with torch.jit.optimized_execution(False):
            point_features, rgb_features, correction, score, probability = self._graphs[key](*inputs)
        features = FrameFeatures(crop.points, point_features, rgb_features, normals=crop.normals)
        return {name: features}, Proposal(correction, score, None, probability)

    def _traces(self, encoder: nn.Module, temporal: nn.Module, head: nn.Module) -> bool:
        shipped = type(encoder) is LightEncoder and type(temporal) in (DTM, NoHistory) and type(head) is MatchingHead
        return shipped and type(encoder.ops) is FusedOps and not (torch.is_grad_enabled() or mixed_precision())


class _OnTensors(nn.Module):
    def __init__(self, network: Network, branch: str) -> None:
        super().__init__()
        self.network, self.branch, self.training = network, branch, False

    def forward(self, crop: Tensors, prior: Tensors, frames: tuple[Tensors, ...], repeats: Tensor) -> Tensors:
        stored = [FrameFeatures(one[0], one[1], one[2], normals=one[3], object_probability=one[4]) for one in frames]
        windows = {self.branch: Window(len(stored), stored, repeats)}
        features, proposal = self.network(Crop(*crop), Prior(prior[0], prior[1], prior[2], ()), windows, ())
        own = features[self.branch]
        return own.point_features, own.rgb_features, proposal.correction, proposal.score, proposal.object_probability
