"""What a supervised frame with DTM costs, against stock operations with a loss on a clip's last frame alone."""

from __future__ import annotations

from functools import partial
from pathlib import Path

import torch

import geodtm
from geodtm.config import compose, resolve
from geodtm.dtm import Window
from geodtm.parallel import torch_threads
from geodtm.stages.network import Network
from geodtm.stages.records import Example
from geodtm.synthetic.dataset import generate
from geodtm.tracking.pipeline import Pipeline
from geodtm.training.clips import ClipBatches
from geodtm.training.losses import clip_losses
from geodtm.training.settings import Settings
from geodtm.training.windows import store_windows
from timing.literal import LiteralDTM
from timing.measure import Table, figure, race


def _on_every_frame(network: Network, clip: list[Example], encode_history: bool) -> None:
    sum(clip_losses(network, clip, encode_history).values()).backward()


def _on_last_frame(network: Network, clip: list[Example]) -> None:
    histories, last = network.new_histories(), clip[-1]
    with torch.no_grad():
        for example in clip[:-1]:
            for name, features in network.encode(example.crop, example.settled).items():
                histories[name].push(features, example.settled.pose, example.settled.diagonal)
    _, proposal = network(last.crop, last.prior, {name: Window.over([one]) for name, one in histories.items()}, None)
    sum(network.head.losses([proposal], [last]).values()).backward()


def supervised_frames(folder: Path) -> Table:
    """Forward and backward on one thread, without making the batch."""
    generate(folder / "batches", "tossed", "train", 4)
    clips = geodtm.open_dataset(folder / "batches")
    yield ["Pipeline", "Stock (ms a supervised frame)", "geodtm", "Share"]
    for name in ("six_pack_dtm", "captra_dtm"):
        ours, stock = (Pipeline(compose("pipelines", name, [f"ops={ops}"])) for ops in ("fused", "pytorch3d"))
        stock.network.temporals.update({branch: LiteralDTM(dtm) for branch, dtm in stock.network.temporals.items()})
        settings = Settings.from_config(resolve(ours.config)["training"])
        clip = ClipBatches(store_windows(clips, settings.window, folder / "cache", None), ours.cropper, settings, 0)[0]
        calls = {
            "stock": partial(_on_last_frame, stock.network, clip),
            "ours": partial(_on_every_frame, ours.network, clip, settings.encode_history),
        }
        with torch_threads(1):
            slow, fast = race(calls, 7).values()
        slow, fast = slow / settings.batch, fast / (settings.batch * settings.frames)
        yield [f"`{name}`", figure(slow), figure(fast), f"1/{slow / fast:.1f}"]
