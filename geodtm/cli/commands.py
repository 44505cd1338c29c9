"""The commands."""

from pathlib import Path
from typing import Annotated, Optional

import typer
from typer import Argument, Option

from geodtm.cli.printing import describe_accuracy, describe_track

app = typer.Typer(
    help="Track an object's 6-DoF pose through RGB-D video, with no CAD model.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

Overrides = Annotated[Optional[list[str]], Argument(metavar="[KEY=VALUE]...", help="Changes to the config.")]
Out = Annotated[Path, Option(help="The folder for the results.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace earlier results in the folder.")]
Seed = Annotated[int, Option(min=0, help="Of the random numbers.")]


@app.command()
def demo(out: Out = Path("geodtm-demo")) -> None:
    """Generate a clip, track its object, and print accuracy and speed."""
    typer.echo("Generating a clip and tracking it. The first run also compiles kernels, for about a minute.")
    from geodtm.workflows.demo import run_demo

    summary, figures = run_demo(out)
    typer.echo(f"{describe_track(summary)}\n{describe_accuracy(figures)}\nVideo: {out / 'track' / 'overlay.mp4'}")


@app.command()
def track(
    recording: Annotated[Path, Argument(help="A folder with rgb/, depth/ and cam_K.txt.")],
    out: Out,
    pose: Annotated[Path, Option(help="A text file with the first frame's 4×4 camera_from_object, in metres.")],
    size: Annotated[tuple[float, float, float], Option(metavar="X Y Z", help="The edges of the box, in metres.")],
    overrides: Overrides = None,
    pipeline: Annotated[str, Option(help="A shipped name, a YAML file or a training run's folder.")] = "realtime",
    category: Annotated[Optional[str], Option(help="The object's category, for pipelines that need it.")] = None,
    symmetry_axis: Annotated[Optional[int], Option(min=0, max=2, help="0, 1 or 2 if it is round about x, y or z.")] = None,
    intrinsics: Annotated[Optional[Path], Option(help="A 3×3 camera matrix, in place of cam_K.txt.")] = None,
    depth_scale: Annotated[float, Option(help="The depth images' units per metre.")] = 1000,
    no_video: Annotated[bool, Option("--no-video", help="Do not write overlay.mp4.")] = False,
    overwrite: Overwrite = False,
) -> None:
    """Track one object through a recording, from its first pose and size."""
    from geodtm.data.folder import FolderSequence
    from geodtm.data.matrices import read_pose
    from geodtm.tracking import Tracker
    from geodtm.workflows.track import track_sequence

    sequence = FolderSequence(recording, intrinsics, depth_scale)
    start = {"pose": read_pose(pose), "size": size, "category": category, "symmetry_axis": symmetry_axis}
    tracker = Tracker.from_config(pipeline, overrides or [])
    summary = track_sequence(tracker, sequence, out, not no_video, overwrite, **start)
    typer.echo(f"{describe_track(summary)}\nResults: {out}")


@app.command()
def generate(
    out: Annotated[Path, Argument(help="The data set's folder. The same command resumes an unfinished one.")],
    overrides: Overrides = None,
    dataset: Annotated[str, Option(help="A shipped recipe or a YAML file.")] = "objects",
    split: Annotated[Optional[str], Option(help="train, val or test; by default all three.")] = None,
    clips: Annotated[Optional[int], Option(min=1, help="Clips in each split; by default the recipe's.")] = None,
    seed: Seed = 0,
    workers: Annotated[Optional[int], Option(min=1, help="Processes; by default one for each core.")] = None,
) -> None:
    """Generate RGB-D clips with exact poses, masks and visibility."""
    from geodtm.synthetic.dataset import generate as run

    for name, count in run(out, dataset, split, clips, seed, overrides or [], workers).items():
        typer.echo(f"{out / name}: {count} clips")


@app.command()
def train(
    data: Annotated[Path, Argument(help="A data set with train and val splits.")],
    out: Annotated[Path, Option(help="The run's folder. The same command resumes an unfinished one.")],
    overrides: Overrides = None,
    pipeline: Annotated[str, Option(help="A shipped name or a YAML file.")] = "realtime",
    category: Annotated[Optional[str], Option(help="Train on this category alone.")] = None,
    seed: Seed = 0,
    cache: Annotated[Optional[Path], Option(help="Where to keep stored crops; by default in the run's folder.")] = None,
) -> None:
    """Train a pipeline's network."""
    from geodtm.training.train import train as run

    last = run(data, pipeline, out, category, seed, cache, overrides or [])
    typer.echo(f"Trained for {last['step']} steps. Track with --pipeline {out}")
