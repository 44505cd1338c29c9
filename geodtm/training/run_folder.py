"""What a training run keeps on disk: its checkpoint, weights, config and curves."""

from __future__ import annotations

import csv
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from safetensors import SafetensorError
from safetensors.torch import load_file

from geodtm.config import Config, as_plain, differences, to_yaml
from geodtm.errors import InputError
from geodtm.files import reading, replacing
from geodtm.tracking.weights import WEIGHTS_FILE, WEIGHTS_FORMAT, read_header, save_tensors
from geodtm.training.learner import Learner
from geodtm.visualization.plots import save_figure

CHECKPOINT_FILE = "checkpoint.safetensors"
CHECKPOINT_FORMAT = ("geodtm-checkpoint", 1)
# A run may be resumed with other values of the keys that begin like this.
_FREE_KEYS = (
    "device",
    "ops",
    "motion",
    "refinement",
    "loop",
    "training.steps",
    "training.checkpoint",
    "training.valid",
)


class RunFolder:
    """`about` is stored with the weights: the command, the categories and a description of the data."""

    def __init__(self, path: Path, config: Config, about: dict[str, Any]) -> None:
        self.path, self.config, self.about = path, as_plain({**config, "weights": None}), about
        self.log: list[dict[str, float]] = []
        self.seconds = 0.0  # of processor time spent on training steps, across restarts

    def resume(self, learner: Learner) -> None:
        """Restore the checkpoint, if there is one. Only tensors and JSON are read."""
        checkpoint = self.path / CHECKPOINT_FILE
        if not checkpoint.exists():
            if (self.path / WEIGHTS_FILE).exists() or (self.path / "config.yaml").exists():
                raise InputError(
                    f"{self.path} holds results but no {CHECKPOINT_FILE} to resume from. Choose a new folder."
                )
            return
        header = read_header(checkpoint, CHECKPOINT_FORMAT)
        with reading(checkpoint, "a checkpoint that `geodtm train` wrote", SafetensorError, RuntimeError):
            self._check_same_run(header)
            tensors = load_file(str(checkpoint))
            learner.network.load_state_dict({name: tensors[f"network/{name}"] for name in learner.network.state_dict()})
            for name, weight in learner.network.named_parameters():
                prefix = f"optimiser/{name}/"
                moments = {key.removeprefix(prefix): value for key, value in tensors.items() if key.startswith(prefix)}
                learner.optimiser.state[weight] = moments
            learner.done, self.log, self.seconds = header["step"], header["log"], header["seconds"]

    def _check_same_run(self, header: dict[str, Any]) -> None:
        then, now = (
            {**side, "data": about["data"]} for side, about in [(header["config"], header), (self.config, self.about)]
        )
        changed = [
            f"{key} was {old}, not {new}"
            for key, (old, new) in differences(then, now).items()
            if not key.startswith(_FREE_KEYS)
        ]
        if changed:
            raise InputError(f"{self.path} holds a different run: {'; '.join(changed[:5])}. Choose a new folder.")

    def save(self, learner: Learner) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        weights = learner.network.state_dict()
        tensors = {f"network/{name}": value for name, value in weights.items()}
        for name, weight in learner.network.named_parameters():
            tensors.update({f"optimiser/{name}/{key}": value for key, value in learner.optimiser.state[weight].items()})
        header = {"config": self.config, "step": learner.done, "seconds": round(self.seconds, 1), **self.about}
        save_tensors(self.path / CHECKPOINT_FILE, CHECKPOINT_FORMAT, tensors, **header, log=self.log)
        save_tensors(self.path / WEIGHTS_FILE, WEIGHTS_FORMAT, weights, **header)
        with replacing(self.path / "config.yaml") as partial:
            partial.write_text(to_yaml(self.config), encoding="utf-8")
        with replacing(self.path / "curves.csv") as partial, partial.open("w", newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(file, self._columns())
            writer.writeheader()
            writer.writerows(self.log)

    def plot_curves(self) -> None:
        figure = Figure(figsize=(13, 3.6), layout="constrained")
        panels = {
            "training losses": [name for name in self._columns()[1:] if not name.startswith("val_")],
            "validation, per cent": ["val_5deg5cm", "val_10deg10cm", "val_miou"],
            "validation errors": ["val_rotation_deg", "val_translation_cm"],
        }
        for axes, (title, names) in zip(figure.subplots(1, 3), panels.items()):
            for name in names:
                rows = [row for row in self.log if name in row]
                axes.plot([row["step"] for row in rows], [row[name] for row in rows], ".-", label=name)
            axes.set(title=title, xlabel="step", ylim=(0, None))
            axes.legend()
        save_figure(figure, self.path / "curves.png")

    def _columns(self) -> list[str]:
        return list(dict.fromkeys(["step", *(name for row in self.log for name in row)]))
