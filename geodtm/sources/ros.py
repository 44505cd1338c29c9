"""RGB-D frames from the images, calibrations and transforms in a ROS bag."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from geodtm.data.camera_files import Camera, read_camera
from geodtm.data.options import ReadOptions
from geodtm.errors import InputError, unknown
from geodtm.geometry.lenses import Lens, Rig
from geodtm.geometry.poses import as_rigid, inverse, pose_from
from geodtm.pictures import as_depth
from geodtm.records import Frame
from geodtm.sources.bags import TRANSFORMS, Bag
from geodtm.sources.encodings import colour_of, depth_of
from geodtm.sources.ros_topics import RosOptions, Topics
from geodtm.sources.source import Capture, Source
from geodtm.sources.synchronising import COLOUR, DEPTH, paired
from geodtm.sources.transforms import TransformTree, frame_name, seconds_of

_MAX_AWAITING_TF = 45  # frames
_RECTIFIED = re.compile(r"(?<![a-z])rect(ified)?(?![a-z])")


class RosSource(Source):
    decodes_in_threads = True

    def __init__(self, path: Path, bag: Bag, options: ReadOptions, ros: RosOptions) -> None:
        super().__init__(path)
        self.format, self.bag = "ros1" if bag.is_ros1 else "ros2", bag
        self._warn_of_breaks()
        try:
            self.topics = topics = Topics(path, bag, ros)
        except InputError as error:
            raise InputError(" ".join([str(error), *self.warnings])) from error
        self._given = None if options.intrinsics is None else _given_camera(options.intrinsics)
        self._depth_scale = options.depth_scale or (self._given and self._given.depth_scale) or None
        self._infos = None if self._given else topics.info(topics.colour), topics.info(topics.depth)
        if not (self._given or self._infos[COLOUR]):
            raise InputError(
                f"{path} has no camera_info for {topics.colour}. Give --colour-info-topic or --intrinsics."
            )
        self._frames = topics.frame(topics.colour), topics.frame(topics.depth)
        self._world = None if ros.world_frame is None else frame_name(ros.world_frame)
        self._tf_topics = [name for name, topic in bag.topics.items() if topic.type == TRANSFORMS]
        self._tree = self._connecting_tree()
        self._colour_from_depth = self._extrinsics()
        self.has_camera_poses = self._world is not None
        self.count = min(bag.topics[name].messages for name in (topics.colour, topics.depth))
        chosen = zip(("colour", "depth", "colour_info", "depth_info"), (topics.colour, topics.depth, *self._infos))
        self.notes = {"topics": {role: name for role, name in chosen if name}}
        self.notes |= {} if self._world is None else {"world_frame": self._world}

    def files(self) -> list[Path]:
        return list(self.bag.parts)

    def captures(self) -> Generator[Capture, None, None]:
        tree, waiting, unplaced = self._tree.only_static(), deque[Capture](), 0
        ends = self._frames[COLOUR], self._world or self._frames[COLOUR]

        def placed(capture: Capture) -> Capture:
            nonlocal unplaced
            if self._world is None:
                return capture
            pose = tree.lookup(*ends, capture.time)
            unplaced += pose is None
            return capture if pose is None else replace(capture, camera_from_world=self._rectifying(COLOUR) @ pose)

        with closing(self._images(tree)) as images:
            for number, (time, colour, depth) in enumerate(paired(images, self.path, self.warn)):
                waiting.append(Capture(number, time, partial(self._frame, colour, depth)))
                # A transform may be recorded after the images of its time.
                while waiting and (len(waiting) > _MAX_AWAITING_TF or tree.has_reached(*ends, waiting[0].time)):
                    yield placed(waiting.popleft())
        yield from map(placed, waiting)
        self._warn_of_breaks()
        if unplaced:
            self.warn(f"{self.path} has no transform to '{self._world}' at the time of {unplaced} of its frames.")

    def _images(self, tree: TransformTree) -> Generator[tuple[int, float, Any], None, None]:
        """Each with the calibration that was the latest. Transforms go into `tree` on the way."""
        kinds = {self.topics.colour: COLOUR, self.topics.depth: DEPTH}
        infos = {name: self.topics.first[name] for name in self._infos if name}
        wanted = {*kinds, *infos, *(self._tf_topics if self._world else ())}
        for topic, received, content in self._decoded(wanted):
            if topic in infos:
                infos[topic] = content
            elif topic in kinds:
                info = infos.get(self._infos[kinds[topic]] or "")
                yield kinds[topic], seconds_of(content.header) or received, (content, info)
            else:
                tree.add(content, topic.endswith("tf_static"))

    def _decoded(self, topics: set[str]) -> Iterator[tuple[str, float, Any]]:
        with closing(self.bag.messages(topics)) as messages:
            for message in messages:
                try:
                    yield message.topic, 1e-9 * message.received_ns, self.bag.decoded(message)
                except InputError:
                    self.warn(f"Left out damaged messages on {message.topic} of {self.path}.")

    def _frame(self, colour: tuple[Any, Any], depth: tuple[Any, Any]) -> Frame:
        rgb = colour_of(colour[0], f"{self.topics.colour} of {self.path}")
        metres = depth_of(depth[0], name := f"{self.topics.depth} of {self.path}", self._depth_scale)
        if self._given is not None:
            self._given.check_size(Path(self.topics.colour), rgb.shape[1], rgb.shape[0])
        lens = (self._given and self._given.lens) or self._lens(COLOUR, colour[1], rgb.shape)
        rig = Rig(lens)
        # --intrinsics replaces a wrong calibration, of which aligned depth has a copy.
        if depth[1] is not None and not (self._given and self._colour_from_depth is None):
            own = self._lens(DEPTH, depth[1], metres.shape)
            down, across = np.divide(metres.shape, rgb.shape[:2])
            if self._colour_from_depth is not None or not own.is_like(lens.scaled(across, down)) or down > 1:
                rig = Rig(lens, own, self._colour_from_depth)
        rgb, metres = rig.rectified(rgb, metres)
        return Frame(rgb, metres if metres.shape == rgb.shape[:2] else as_depth(metres, rgb.shape, name), lens.matrix)

    def _lens(self, kind: int, info: Any, shape: tuple[int, ...]) -> Lens:
        name = f"{self._infos[kind]} of {self.path}"
        if self._is_rectified(kind) and (projection := _field(info, "p").reshape(3, 4)[:, :3]).any():
            lens = Lens.of(name, projection)
        else:
            distortion = ((), "") if self._is_rectified(kind) else (_field(info, "d"), info.distortion_model)
            lens = Lens.of(name, _field(info, "k").reshape(3, 3), *distortion)
        size, region = (info.width, info.height), info.roi
        if region.width and region.height and size != shape[1::-1]:
            lens = replace(lens, cx=lens.cx - region.x_offset, cy=lens.cy - region.y_offset)
            size = region.width, region.height
        if 0 in size or size == shape[1::-1]:
            return lens
        across, down = np.divide(shape[1::-1], size)
        if abs(across / down * max(info.binning_x, 1) / max(info.binning_y, 1) - 1) > 0.02:
            raise InputError(f"{name} describes images of {size[0]}×{size[1]}, but they are {shape[1]}×{shape[0]}.")
        return lens.scaled(across, down)

    def _is_rectified(self, kind: int) -> bool:
        """ROS says so only by the topic's name. Depth whose name does not tell is taken to be like the colour."""
        name = (self.topics.colour, self.topics.depth)[kind].lower()
        return bool(_RECTIFIED.search(name)) or (kind == DEPTH and "raw" not in name and self._is_rectified(COLOUR))

    def _rectifying(self, kind: int) -> np.ndarray:
        """The rotation from a camera's tf frame to that of its images, which a stereo pair's rectification turns."""
        if (name := self._infos[kind]) and self._is_rectified(kind):
            with suppress(InputError):  # many drivers leave it zero
                return as_rigid(name, pose_from(_field(self.topics.first[name], "r").reshape(3, 3)))
        return np.eye(4)

    def _connecting_tree(self) -> TransformTree:
        """The transforms from the beginning of the bag, until they link the depth camera and the world to colour."""
        tree, colour = TransformTree(), self._frames[COLOUR]
        others = {self._frames[DEPTH] or colour, self._world or colour} if colour else set()
        messages = self._decoded(set(self._tf_topics))
        while not all(tree.connects(colour, other) for other in others) and (message := next(messages, None)):
            tree.add(message[2], message[0].endswith("tf_static"))
        if self._world is not None and not tree.connects(colour, self._world):
            linked = [frame for frame in tree.frames if tree.connects(colour, frame)]
            raise unknown(f"frame that tf links to '{colour}' in {self.path}:", self._world, linked)
        return tree

    def _extrinsics(self) -> np.ndarray | None:
        """`colour_from_depth`, or None if the two cameras are one."""
        (colour, depth), topics = self._frames, self.topics
        if colour == depth or not (colour and depth) or self._infos[COLOUR] == self._infos[DEPTH] is not None:
            return None
        pose = self._tree.lookup(colour, depth, None)
        if pose is not None and self._infos[DEPTH]:
            pose = self._rectifying(COLOUR) @ pose @ inverse(self._rectifying(DEPTH))
            return None if np.allclose(pose, np.eye(4), atol=1e-6) else pose
        matrices = [_field(topics.first[name], "k") for name in self._infos if name]
        is_same_camera = len(matrices) == 2 and np.allclose(matrices[0], matrices[1])
        if topics.is_registered(topics.depth) or (is_same_camera if pose is None else np.allclose(pose, np.eye(4))):
            return None
        missing = "no transform between them (/tf_static)" if pose is None else f"no camera_info for {topics.depth}"
        raise InputError(
            f"{self.path} has colour in the frame '{colour}' and depth in '{depth}', but {missing}. Record that too. "
            "If the depth is aligned already, name the colour camera's camera_info with --depth-info-topic."
        )

    def _warn_of_breaks(self) -> None:
        for file in self.bag.broken_files:
            self.warn_of_truncation(file)


def _given_camera(path: Path) -> Camera:
    if (camera := read_camera(path)).lens is None:
        raise InputError(f"{path} holds no camera matrix.")
    return camera


def _field(info: Any, name: str) -> np.ndarray:
    """ROS 1 writes the matrices of a `CameraInfo` in capitals."""
    return np.asarray(getattr(info, name if hasattr(info, name) else name.upper()), float)
