"""The commands."""

import json
from contextlib import closing
from pathlib import Path
from typing import Annotated, Any, Optional

import typer
from typer import Argument, Option

from geodtm.cli.checks import WAYS_TO_START, check_not_overridden, check_start, warn
from geodtm.cli.printing import describe_accuracy, describe_report, describe_sequences, describe_start, describe_track
from geodtm.errors import InputError
from geodtm.files import files_read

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
Workers = Annotated[Optional[int], Option(min=1, help="Processes; by default one for each core.")]
Data = Annotated[Path, Argument(help="A recording, a folder of recordings, or a data set.")]
Intrinsics = Annotated[Optional[Path], Option(help="The colour camera's 3×3 matrix, in place of the recording's own.")]
DepthScale = Annotated[Optional[float], Option(help="The depth images' units per metre, such as 1000 for millimetres.")]
Frames = Annotated[
    Optional[str], Option(metavar="START:STOP:STEP", help="Which frames, counted from 0 as in a Python slice.")
]
Triple = Optional[tuple[float, float, float]]
_START = "How to start: --pose and --size, or --mask, --box, --model, --object or --objects"
_ROS = "ROS bags: by default, topics are found by their types"


def _ros_option(help: str, *names: str) -> Any:
    return Option(*names, help=help, metavar="NAME", rich_help_panel=_ROS, show_default=False)


ColourTopic = Annotated[Optional[str], _ros_option("The colour images.", "--colour-topic", "--color-topic")]
DepthTopic = Annotated[Optional[str], _ros_option("The depth images.")]
ColourInfoTopic = Annotated[
    Optional[str], _ros_option("The colour camera's camera_info.", "--colour-info-topic", "--color-info-topic")
]
DepthInfoTopic = Annotated[Optional[str], _ros_option("The depth camera's camera_info.")]
WorldFrame = Annotated[Optional[str], _ros_option("Take the camera's pose from tf, in this frame.")]


def _start_option(help: str, *names: str, metavar: Optional[str] = None) -> Any:
    return Option(*names, help=help, metavar=metavar, rich_help_panel=_START, show_default=False)


@app.command()
def demo(out: Out = Path("geodtm-demo")) -> None:
    """Generate a clip, track its object, and print accuracy and speed."""
    typer.echo("Generating a clip and tracking it.")
    from geodtm.workflows.demo import run_demo

    summary, figures = run_demo(out)
    typer.echo(f"{describe_track(summary)}\n{describe_accuracy(figures)}\nVideo: {out / 'overlay.mp4'}")


@app.command()
def track(
    recording: Annotated[Path, Argument(help="A folder of images, a ROS bag, a camera's own file, or `realsense`.")],
    out: Out,
    overrides: Overrides = None,
    pose: Annotated[Optional[Path], _start_option("A text file with the first camera_from_object, in metres.")] = None,
    size: Annotated[Triple, _start_option("The edges of the object's box, in metres.", metavar="X Y Z")] = None,
    box_centre: Annotated[Triple, _start_option("Where that box lies in the object's frame.", metavar="X Y Z")] = None,
    mask: Annotated[Optional[Path], _start_option("An image that marks the object in the first frame.")] = None,
    mask_id: Annotated[Optional[int], _start_option("The object's value in a mask of several.")] = None,
    box: Annotated[
        Optional[tuple[float, float, float, float]],
        _start_option("A rectangle round the object in the first frame, in pixels.", metavar="X0 Y0 X1 Y1"),
    ] = None,
    model: Annotated[
        Optional[Path],
        _start_option("A saved object or a mesh, to find and track in its frame. --box and --mask become hints."),
    ] = None,
    model_scale: Annotated[Optional[float], _start_option("Metres in a unit of the mesh: 0.001 for mm.")] = None,
    annotated: Annotated[Optional[str], _start_option("An object that `geodtm inspect` lists.", "--object")] = None,
    objects: Annotated[Optional[Path], _start_option("A YAML or JSON list of several objects.")] = None,
    category: Annotated[Optional[str], _start_option("For pipelines that need to know it.")] = None,
    symmetry_axis: Annotated[Optional[int], _start_option("0, 1 or 2 if the object is round about x, y or z.")] = None,
    pipeline: Annotated[str, Option(help="A shipped name, a YAML file or a training run's folder.")] = "realtime",
    sequence: Annotated[Optional[str], Option(help="Which sequence, if the path holds several.")] = None,
    frames: Frames = None,
    intrinsics: Intrinsics = None,
    depth_scale: DepthScale = None,
    camera_poses: Annotated[
        Optional[bool],
        Option(
            help="Use the recording's camera poses. By default, all but a benchmark's ground truth.", show_default=False
        ),
    ] = None,
    colour_topic: ColourTopic = None,
    depth_topic: DepthTopic = None,
    colour_info_topic: ColourInfoTopic = None,
    depth_info_topic: DepthInfoTopic = None,
    world_frame: WorldFrame = None,
    no_masks: Annotated[bool, Option("--no-masks", help="Do not use the recording's masks on later frames.")] = False,
    no_video: Annotated[bool, Option("--no-video", help="Do not write overlay.mp4.")] = False,
    save_masks: Annotated[bool, Option("--save-masks", help="Also write each frame's mask to masks/.")] = False,
    rerun: Annotated[bool, Option("--rerun", help="Also write recording.rrd for the Rerun viewer.")] = False,
    overwrite: Overwrite = False,
) -> None:
    """Track objects through a recording. Given no start, it takes the recording's mesh/, or shows the first frame."""
    start = {"pose": pose, "size": size, "mask": mask, "box": box, "model": model, "object": annotated}
    details: dict[str, Any] = {
        "box_centre": box_centre,
        "mask_id": mask_id,
        "category": category,
        "symmetry_axis": symmetry_axis,
    }
    details["model_scale"] = model_scale
    check_start(start, details, objects is not None)
    check_not_overridden("--no-masks", no_masks, "loop.masks", overrides)
    from geodtm.data.options import split_overrides
    from geodtm.sources import open_stream
    from geodtm.tracking import Scene
    from geodtm.workflows.subjects import make_subject, own_subjects, pick_subjects, read_subjects
    from geodtm.workflows.track import track_stream

    overrides, data_overrides = split_overrides(overrides or [])
    with files_read() as inputs:
        stream = open_stream(
            recording,
            frames=frames,
            intrinsics=intrinsics,
            depth_scale=depth_scale,
            camera_poses=camera_poses,
            sequence=sequence,
            overrides=data_overrides,
            **_ros(colour_topic, depth_topic, colour_info_topic, depth_info_topic, world_frame),
        )
        subjects = read_subjects(objects, stream) if objects else []
        subjects += [make_subject(stream, Path(), **start, **details)] if any(start.values()) else []
        scene = Scene.from_config(pipeline, [*overrides, *(["loop.masks=false"] if no_masks else [])])
    if category is not None and scene.pipeline.category_use == "ignored":
        warn(f"--category has no effect, as the pipeline '{pipeline}' tracks every object alike.")
    with closing(stream):
        subjects = subjects or own_subjects(stream, details, typer.echo)
        if not (subjects := subjects or pick_subjects(stream, details, typer.echo)):
            raise InputError(
                f"Say how to start: {WAYS_TO_START}. `geodtm inspect --grid first.png` writes the first frame with a "
                "pixel grid, to read a box from."
            )
        summary = track_stream(
            scene,
            stream,
            subjects,
            out,
            video=not no_video,
            rerun=rerun,
            masks=save_masks,
            overwrite=overwrite,
            inputs=inputs,
            warn=warn,
            on_start=lambda name, estimate: typer.echo(describe_start(name, estimate)),
        )
    typer.echo(f"{describe_track(summary)}\nResults: {out}")


def _ros(*names: Optional[str]) -> dict[str, Any]:
    return dict(zip(("colour_topic", "depth_topic", "colour_info_topic", "depth_info_topic", "world_frame"), names))


@app.command()
def inspect(
    data: Annotated[Path, Argument(help="Whatever `track` takes, a folder of recordings, or a data set.")],
    overrides: Overrides = None,
    as_json: Annotated[bool, Option("--json", help="Print a JSON list of sequences.")] = False,
    split: Annotated[Optional[str], Option(help="By default, all.")] = None,
    sequence: Annotated[Optional[str], Option(help="Only this sequence.")] = None,
    frames: Frames = None,
    grid: Annotated[Optional[Path], Option(help="Write the first frame with a pixel grid to this PNG file.")] = None,
    intrinsics: Intrinsics = None,
    depth_scale: DepthScale = None,
    colour_topic: ColourTopic = None,
    depth_topic: DepthTopic = None,
    colour_info_topic: ColourInfoTopic = None,
    depth_info_topic: DepthInfoTopic = None,
    world_frame: WorldFrame = None,
) -> None:
    """Show what is read: sequences, cameras, and the objects in their first frames."""
    from geodtm.data.options import ReadOptions
    from geodtm.sources.ros_topics import RosOptions
    from geodtm.workflows.inspect import inspect_data

    options = ReadOptions(intrinsics, depth_scale, overrides=overrides or [])
    ros = RosOptions(**_ros(colour_topic, depth_topic, colour_info_topic, depth_info_topic, world_frame))
    sequences = inspect_data(data, options, ros, split, sequence, frames, grid)
    for line in dict.fromkeys(line for one in sequences for line in one["warnings"]):
        warn(line)
    typer.echo(json.dumps(sequences) if as_json else describe_sequences(sequences))


@app.command()
def generate(
    out: Annotated[Path, Argument(help="The data set's folder. The same command resumes an unfinished one.")],
    overrides: Overrides = None,
    dataset: Annotated[str, Option(help="A shipped recipe or a YAML file.")] = "objects",
    split: Annotated[Optional[str], Option(help="train, val or test; by default all three.")] = None,
    clips: Annotated[Optional[int], Option(min=1, help="Clips in each split; by default the recipe's.")] = None,
    seed: Seed = 0,
    workers: Workers = None,
) -> None:
    """Generate RGB-D clips with exact poses, masks and visibility."""
    check_not_overridden("--clips", clips is not None, "clips", overrides)
    from geodtm.synthetic.dataset import generate as run

    for name, count in run(out, dataset, split, clips, seed, overrides or [], workers).items():
        typer.echo(f"{out / name}: {count} clips")


@app.command()
def train(
    data: Annotated[Path, Argument(help="A data set with true poses and masks.")],
    out: Annotated[Path, Option(help="The run's folder. The same command resumes an unfinished one.")],
    overrides: Overrides = None,
    pipeline: Annotated[str, Option(help="A shipped name or a YAML file.")] = "realtime",
    category: Annotated[Optional[str], Option(help="Train on this category alone.")] = None,
    seed: Seed = 0,
    cache: Annotated[
        Optional[Path], Option(help="Where to keep fitted poses and crops; by default in the run's folder.")
    ] = None,
    workers: Annotated[
        Optional[int], Option(min=0, help="Processes that make batches; by default they follow the cores.")
    ] = None,
) -> None:
    """Train a pipeline's network."""
    check_not_overridden("--seed", seed != 0, "seed", overrides)
    from geodtm.training.train import train as run

    last = run(data, pipeline, out, category, seed, cache, overrides or [], workers, warn)
    typer.echo(f"Trained for {last['step']} steps. Track with --pipeline {out if len(out.parts) > 1 else f'./{out}'}")


@app.command()
def evaluate(
    data: Data,
    out: Out,
    overrides: Overrides = None,
    pipeline: Annotated[Optional[str], Option(help="A name, YAML file or run; {category} stands for each one.")] = None,
    poses: Annotated[
        Optional[Path], Option(help="Instead, score POSES/SEQUENCE/OBJECT/FRAME.txt, BOP's CSV or a poses.csv.")
    ] = None,
    align: Annotated[bool, Option("--align", help="Align those poses with the truth at the first frame.")] = False,
    protocol: Annotated[str, Option(help="exact, masks, first_mask, model, six_pack or captra.")] = "exact",
    split: Annotated[Optional[str], Option(help="By default test, or the only one.")] = None,
    category: Annotated[Optional[str], Option(help="Score this category alone.")] = None,
    seed: Seed = 0,
    cache: Annotated[Optional[Path], Option(help="Where to keep fitted poses; by default in ~/.cache.")] = None,
    overwrite: Overwrite = False,
    workers: Workers = None,
) -> None:
    """Score a pipeline, or another tracker's poses, against the true poses."""
    from geodtm.workflows.evaluate import evaluate_dataset

    how = protocol, split, category, seed, cache, overrides or [], overwrite, workers
    report = evaluate_dataset(data, out, pipeline, poses, *how, warn, align)
    if report is not None:
        typer.echo(f"{describe_report(report)}\nResults: {out}")
