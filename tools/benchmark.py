"""Time each feature through the interface that users call, and print the tables of docs/speed.md.

    python tools/benchmark.py FOLDER [--part NAME]...

It needs Linux and an idle machine. The parts that compare with other libraries need the conda environment.
"""

from pathlib import Path
from typing import Annotated, Optional

import torch
import typer
from timing import commands, module, objects, sources, tracking, training

PARTS = {
    "dtm": lambda _: module.streaming(),
    "gpu": lambda _: module.on_gpu(),
    "scaling": lambda _: module.scaling(),
    "gradients": lambda _: module.gradients(),
    "search": lambda _: module.search(),
    "training": training.supervised_frames,
    "steps": tracking.steps,
    "long": tracking.long_run,
    "objects": objects.models,
    "start": commands.start_up,
    "track": commands.track,
    "outputs": commands.outputs,
    "scoring": commands.scoring,
    "jobs": commands.jobs,
    "sources": sources.reading,
    "lenses": sources.geometry,
    "bags": sources.long_bags,
}


def main(
    folder: Annotated[Path, typer.Argument(help="Where to keep the generated inputs.")],
    part: Annotated[Optional[list[str]], typer.Option(help=f"Any of {', '.join(PARTS)}.")] = None,
) -> None:
    """Print a Markdown table for each part."""
    if wrong := set(part or []) - set(PARTS):
        raise typer.BadParameter(f"There is no part {min(wrong)}. Choices: {', '.join(PARTS)}.")
    for name in part or PARTS:
        torch.manual_seed(0)
        typer.echo(f"\n## {name}\n")
        for number, row in enumerate(PARTS[name](folder)):
            typer.echo(f"| {' | '.join(row)} |" + (f"\n{'|---' * len(row)}|" if number == 0 else ""))


if __name__ == "__main__":
    typer.run(main)
