"""Recognising a source."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from geodtm.data.discovery import open_recording
from geodtm.data.folder import FolderSequence
from geodtm.data.options import ReadOptions
from geodtm.errors import InputError
from geodtm.sources import bags, iphone, kinect, realsense
from geodtm.sources.ros import RosSource
from geodtm.sources.ros_topics import RosOptions
from geodtm.sources.source import SequenceSource, Source
from geodtm.sources.stream import Stream


def open_stream(
    source: str | Path,
    *,
    frames: str | slice | None = None,
    intrinsics: str | Path | None = None,
    depth_scale: float | None = None,
    camera_poses: bool | None = None,
    sequence: str | None = None,
    overrides: Sequence[str] = (),
    **ros: str | None,
) -> Stream:
    """The frames of a folder, a ROS bag, a camera's own file, or the live camera "realsense".

    Args:
        frames: which to take, as a slice or as "START:STOP:STEP".
        intrinsics: a camera file, in place of the colour camera's stated calibration.
        depth_scale: the depth images' units per metre.
        camera_poses: whether frames carry the camera's stated poses. By default, all but a benchmark's ground truth.
        sequence: which one, if the path holds several.
        overrides: changes to a data set's YAML.
        ros: `world_frame`, `colour_topic`, `depth_topic`, `colour_info_topic` and `depth_info_topic`.
    """
    path, topics = Path(source), RosOptions(**ros)
    options = ReadOptions(None if intrinsics is None else Path(intrinsics), depth_scale, overrides=overrides)
    if camera_poses is False and topics.world_frame is not None:
        raise InputError("--world-frame asks for the camera's poses, and --no-camera-poses for none. Give only one.")
    opened = open_source(path, options, topics)
    if opened is None:
        recording = open_recording(path, options, sequence)
        opened = SequenceSource(recording, isinstance(recording, FolderSequence) and recording.has_camera_poses)
    elif sequence is not None:
        raise InputError(f"{path} is one recording, so --sequence has no effect. Leave it out.")
    if camera_poses and not opened.has_camera_poses:
        stated = opened.sequence
        if stated is None or all(stated.camera_from_world(index) is None for index in range(len(stated))):
            raise InputError(f"{path} states no camera poses. Leave out --camera-poses; a ROS bag needs --world-frame.")
    if camera_poses is not None:
        opened.has_camera_poses = camera_poses
    return Stream(opened, frames)


def open_source(path: Path, options: ReadOptions, ros: RosOptions) -> Source | None:
    """None for what is left to the layouts of `geodtm.data`. An option that would have no effect is refused."""
    source: Source | None = None
    if files := bags.files_of(path):
        bag = bags.Bag(files)
        source = (
            realsense.RealSenseSource(path, bag) if realsense.has_recorded(bag) else RosSource(path, bag, options, ros)
        )
    elif realsense.is_camera(path):
        source = realsense.RealSenseSource(path)
    elif iphone.recognises(path):
        source = SequenceSource(iphone.IPhoneSequence(path), has_camera_poses=True)
    elif file := kinect.file_of(path):
        source = kinect.KinectSource(file)
    elif not path.exists():
        raise InputError(f"{path} does not exist.")
    idle: dict[str, object] = {}
    if not isinstance(source, RosSource):
        idle |= {f"--{key.replace('_', '-')}": value for key, value in asdict(ros).items()}
        idle |= {"--intrinsics": options.intrinsics, "--depth-scale": options.depth_scale} if source else {}
    idle |= {"data.KEY": options.overrides or None} if source else {}
    if given := [option for option, value in idle.items() if value is not None]:
        raise InputError(f"{given[0]} has no effect on a source such as {path}. Leave it out.")
    return source
