"""What happens between training steps: progress, validation and checkpoints."""

from __future__ import annotations

import time
from collections.abc import Callable
from statistics import fmean
from typing import Any

from lightning.pytorch import Callback, Trainer
from rich.console import Console
from rich.progress import Progress

from geodtm.training.learner import Learner
from geodtm.training.run_folder import RunFolder

_LOG_EVERY = 50
_VALIDATION_FIGURES = ("5deg5cm", "10deg10cm", "miou", "rotation_deg", "translation_cm")


class Monitor(Callback):
    def __init__(self, learner: Learner, folder: RunFolder, validate: Callable[[], dict[str, float]]) -> None:
        self.learner, self.folder, self.validation = learner, folder, validate
        self.recent: list[dict[str, float]] = []

    def on_train_start(self, trainer: Trainer, *_: Any) -> None:
        console = Console(stderr=True, quiet=not trainer.is_global_zero, markup=False, soft_wrap=True)
        self.bar = Progress(console=console, transient=True, disable=not console.is_terminal)
        self.task = self.bar.add_task("Training", total=self.learner.settings.steps, completed=self.learner.done)
        self.bar.start()
        self.since = time.process_time()

    def on_train_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        step, settings = self.learner.done, self.learner.settings
        self.folder.seconds += time.process_time() - self.since
        self.recent.append(self.learner.latest_losses)
        self.bar.update(self.task, completed=step)
        validating = step % settings.validate_every == 0 or step == settings.steps
        saving = validating or step % settings.checkpoint_every == 0
        if saving or step % _LOG_EVERY == 0:
            row = {"step": step, **{name: fmean(losses[name] for losses in self.recent) for name in self.recent[0]}}
            self.folder.log.append(row)
            self.recent = []
            self.bar.update(self.task, description=f"Training, loss {row['loss']:.3f}")
        if validating:
            figures = self.validation()
            row.update({f"val_{name}": figures[name] for name in _VALIDATION_FIGURES})
            self.bar.console.print(
                f"step {step}: loss {row['loss']:.3f}; validation 5°5cm {figures['5deg5cm']:.1f} %, "
                f"10°10cm {figures['10deg10cm']:.1f} %, {figures['rotation_deg']:.1f}°, "
                f"{figures['translation_cm']:.1f} cm"
            )
        if saving and trainer.is_global_zero:
            self.folder.save(self.learner)
            if validating:
                self.folder.plot_curves()
        self.since = time.process_time()

    def on_train_end(self, *_: Any) -> None:
        self.bar.stop()

    def on_exception(self, *_: Any) -> None:
        if hasattr(self, "bar"):
            self.bar.stop()
