"""The loop over batches, and what happens between its steps: progress, validation and checkpoints."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable
from statistics import fmean

from rich.console import Console
from rich.progress import Progress

from geodtm.interrupts import uninterrupted
from geodtm.stages.records import Example
from geodtm.training.learner import Learner
from geodtm.training.run_folder import RunFolder

_LOG_EVERY = 50
_VALIDATION_FIGURES = ("5deg5cm", "10deg10cm", "miou", "rotation_deg", "translation_cm")


class Monitor:
    def __init__(self, learner: Learner, folder: RunFolder, validate: Callable[[], dict[str, float]]) -> None:
        self.learner, self.folder, self.validation = learner, folder, validate
        self._is_first = learner.fabric.is_global_zero
        console = Console(stderr=True, quiet=not self._is_first, markup=False, soft_wrap=True)
        self._bar = Progress(console=console, transient=True, disable=not console.is_terminal)
        self._task = self._bar.add_task("Training", total=learner.settings.steps, completed=learner.done)
        self._recent: list[dict[str, float]] = []  # the losses since the last row of the log
        self._unsaved = False  # whether the learner holds whole steps that the checkpoint lacks

    def run(self, clips: Iterable[list[Example]]) -> None:
        """A run that is stopped, or fails between steps, saves the steps that it has finished."""
        if self._bar.console.is_terminal:
            self._bar.start()
        try:
            since, begun = time.process_time(), self.learner.done
            for clip in clips:
                with uninterrupted():
                    self._unsaved = False  # a step that fails may leave the weights half updated
                    self._recent.append(self.learner.step(clip))
                    self._unsaved = True
                self.folder.seconds += time.process_time() - since
                self._after_step()
                since = time.process_time()
            if not self.folder.is_validated:
                self._validate()
            elif self.learner.done == begun:
                self._save()  # the run may have been killed between its checkpoint and its other files
        finally:
            if self._bar.console.is_terminal:
                self._bar.stop()
            if self._unsaved:
                self._save()

    def _after_step(self) -> None:
        step, settings = self.learner.done, self.learner.settings
        self._bar.update(self._task, completed=step)
        if step % settings.validate_every == 0 or step == settings.steps:
            self._validate()
        elif step % settings.checkpoint_every == 0:
            self._save()
        elif step % _LOG_EVERY == 0:
            self._log()

    def _log(self) -> dict[str, float]:
        if self._recent:
            means = {name: fmean(losses[name] for losses in self._recent) for name in self._recent[0]}
            self.folder.log.append({"step": self.learner.done, **means})
            self._recent = []
            self._bar.update(self._task, description=f"Training, loss {means['loss']:.3f}")
        return self.folder.log[-1]

    def _validate(self) -> None:
        row, figures = self._log(), self.validation()
        row.update({f"val_{name}": figures[name] for name in _VALIDATION_FIGURES})
        self._bar.console.print(
            f"step {row['step']}: loss {row['loss']:.3f}; validation 5°5cm {figures['5deg5cm']:.1f} %, "
            f"10°10cm {figures['10deg10cm']:.1f} %, {figures['rotation_deg']:.1f}°, {figures['translation_cm']:.1f} cm"
        )
        self._save()
        if self._is_first:
            self.folder.plot_curves()

    @uninterrupted()
    def _save(self) -> None:
        self._log()
        self._unsaved = False
        if self._is_first:
            self.folder.save(self.learner)
