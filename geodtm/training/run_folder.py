"""What a training run keeps on disk: its checkpoint, weights, config and curves."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from safetensors import SafetensorError
from safetensors.torch import load

from geodtm.config import Config, as_plain, to_yaml
from geodtm.errors import InputError
from geodtm.files import reading, write_csv, write_text
from geodtm.tracking.weights import WEIGHTS_FILE, WEIGHTS_FORMAT, read_header, save_tensors
from geodtm.training.learner import Learner
from geodtm.visualization.plots import save_figure

CHECKPOINT_FILE = "checkpoint.safetensors"
CHECKPOINT_FORMAT = ("geodtm-checkpoint", 1)
_CONFIG_FILE, _CURVES_FILE, _PLOT_FILE = "config.yaml", "curves.csv", "curves.png"
# The checkpoint is known by its header instead, so a user may put an earlier one back.
RUN_FILES = (WEIGHTS_FILE, _CONFIG_FILE, _CURVES_FILE, _PLOT_FILE)
_EXPECTED = "a checkpoint that `geodtm train` wrote"


def checkpoint_header(folder: Path) -> dict[str, Any] | None:
    """None if the folder holds no run yet."""
    checkpoint = folder / CHECKPOINT_FILE
    if checkpoint.exists():
        header = read_header(checkpoint, CHECKPOINT_FORMAT)
        with reading(checkpoint, _EXPECTED):
            return {**header, **{key: header[key] for key in ("command", "data", "step", "log", "seconds")}}
    if (folder / WEIGHTS_FILE).exists():
        raise InputError(f"{folder} holds results but no {CHECKPOINT_FILE} to resume from. Choose a new folder.")
    return None


class RunFolder:
    """`about` is stored with the weights: the command, the categories and a description of the data."""

    def __init__(self, path: Path, config: Config, about: dict[str, Any]) -> None:
        self.path, self.config, self.about = path, as_plain({**config, "weights": None}), about
        self.log: list[dict[str, float]] = []
        self.seconds = 0.0  # of processor time spent on training steps, across restarts

    @property
    def is_validated(self) -> bool:
        return any(name.startswith("val_") for name in self.log[-1])

    def resume(self, learner: Learner, header: dict[str, Any]) -> None:
        """Only tensors and JSON are read. The file is not mapped, as Windows could then not replace it."""
        checkpoint = self.path / CHECKPOINT_FILE
        with reading(checkpoint, _EXPECTED, SafetensorError, RuntimeError):
            tensors = load(checkpoint.read_bytes())
            learner.network.load_state_dict({name: tensors[f"network/{name}"] for name in learner.network.state_dict()})
            for name, weight in learner.network.named_parameters():
                prefix = f"optimiser/{name}/"
                learner.optimiser.state[weight] = {
                    key.removeprefix(prefix): value.to("cpu" if key == f"{prefix}step" else weight.device, copy=True)
                    for key, value in tensors.items()
                    if key.startswith(prefix)
                }
        learner.done, self.log, self.seconds = header["step"], header["log"], header["seconds"]

    def save(self, learner: Learner) -> None:
        weights = learner.network.state_dict()
        tensors = {f"network/{name}": value for name, value in weights.items()}
        for name, weight in learner.network.named_parameters():
            tensors.update({f"optimiser/{name}/{key}": value for key, value in learner.optimiser.state[weight].items()})
        header = {"config": self.config, "step": learner.done, "seconds": round(self.seconds, 1), **self.about}
        save_tensors(self.path / CHECKPOINT_FILE, CHECKPOINT_FORMAT, tensors, **header, log=self.log)
        save_tensors(self.path / WEIGHTS_FILE, WEIGHTS_FORMAT, weights, **header)
        write_text(self.path / _CONFIG_FILE, to_yaml(self.config))
        write_csv(self.path / _CURVES_FILE, self.log)

    def plot_curves(self) -> None:
        figure = Figure(figsize=(13, 3.6), layout="constrained")
        panels = {
            "training losses": [name for name in self.log[-1] if name != "step" and not name.startswith("val_")],
            "validation, per cent": ["val_5deg5cm", "val_10deg10cm", "val_miou"],
            "validation errors": ["val_rotation_deg", "val_translation_cm"],
        }
        for axes, (title, names) in zip(figure.subplots(1, 3), panels.items()):
            for name in names:
                rows = [row for row in self.log if name in row]
                axes.plot([row["step"] for row in rows], [row[name] for row in rows], ".-", label=name)
            axes.set(title=title, xlabel="step", ylim=(0, None))
            axes.legend()
        save_figure(figure, self.path / _PLOT_FILE)
