"""Which topics of a bag hold the colour, the depth and their calibrations."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from geodtm.errors import InputError, unknown
from geodtm.sources.bags import Bag
from geodtm.sources.encodings import DEPTH_ENCODINGS, encoding_of
from geodtm.sources.transforms import frame_name

_IMAGES, _INFO = ("sensor_msgs/msg/Image", "sensor_msgs/msg/CompressedImage"), "sensor_msgs/msg/CameraInfo"
_TRANSPORT = re.compile(r"/compressed(Depth)?$")
_OTHER_PICTURES = re.compile(r"(?<![a-z])(ir|infra[a-z]*|confidence|mask|disparity|segmentation|label)s?(?![a-z])")


@dataclass(frozen=True)
class RosOptions:
    colour_topic: str | None = None
    depth_topic: str | None = None
    colour_info_topic: str | None = None
    depth_info_topic: str | None = None
    world_frame: str | None = None


class Topics:
    """`first` holds the first message of each topic of images or calibrations."""

    def __init__(self, path: Path, bag: Bag, options: RosOptions) -> None:
        self.path, self.first = path, _first_messages(bag)
        self._infos = [name for name in self.first if bag.topics[name].type == _INFO]
        images = [name for name in self.first if name not in self._infos]
        depths = [name for name in images if encoding_of(self.first[name]) in DEPTH_ENCODINGS]
        colours = [name for name in images if name not in depths]
        if not (options.colour_topic or colours) or not (options.depth_topic or depths):
            listed = ", ".join(f"{name} ({encoding_of(self.first[name])})" for name in images)
            raise InputError(
                f"{path} needs both colour and depth images, but its image topics are: {listed or 'none'}."
            )

        def is_plain(name: str) -> bool:
            return not _OTHER_PICTURES.search(name.lower())

        def is_in_colour(name: str) -> bool:
            is_preview = "depth" in name.lower().replace("aligned_depth", "") and is_plain(name)
            return not (is_preview and not re.search("rgb|colou?r", name)) and not self._is_grey(name)

        self.colour = self._given(options.colour_topic, images) or self._only("colour", colours, is_plain, is_in_colour)
        self.depth = self._given(options.depth_topic, images) or self._only(
            "depth", depths, is_plain, lambda name: self.frame(name) == self.frame(self.colour), self.is_registered
        )
        self._given_infos = {
            self.colour: self._given(options.colour_info_topic, self._infos),
            self.depth: self._given(options.depth_info_topic, self._infos),
        }

    def frame(self, topic: str) -> str:
        return frame_name(self.first[topic].header.frame_id)

    def info(self, image: str) -> str | None:
        """The calibration beside an image topic, or one in the same coordinate frame with the most similar name."""
        if given := self._given_infos[image]:
            return given
        others = {_beside(name) for name in self.first if name not in self._infos} - {_beside(image)}
        if _beside(image) in self._infos:
            return _beside(image)
        same = [name for name in self._infos if self.frame(name) == self.frame(image)]
        if not same and image == self.colour and len(self._infos) == 1 and self._infos[0] not in others:
            return self._infos[0]
        nearness = {name: len(set(name.split("/")) & set(image.split("/"))) for name in same}
        nearest = [name for name in same if nearness[name] == max(nearness.values())]
        if len(nearest) > 1 and image == self.depth and self.frame(image) == self.frame(self.colour):
            return None
        return self._only("colour-info" if image == self.colour else "depth-info", nearest) if nearest else None

    def _is_grey(self, name: str) -> bool:
        return encoding_of(self.first[name]) in ("mono8", "8uc1")

    @staticmethod
    def is_registered(name: str) -> bool:
        return bool(re.search("aligned|registered|depth_to_", name))

    def _given(self, name: str | None, choices: list[str]) -> str | None:
        by_name = {choice.strip("/"): choice for choice in choices}
        if name is not None and name.strip().strip("/") not in by_name:
            raise unknown(f"topic of that type in {self.path}:", name, choices)
        return None if name is None else by_name[name.strip().strip("/")]

    def _only(self, role: str, names: list[str], *preferences: Callable[[str], bool]) -> str:
        for is_preferred in preferences:
            names = list(filter(is_preferred, names)) or names
        # A topic and its compressed copy show the same.
        names = [name for name in names if not _TRANSPORT.search(name) or _TRANSPORT.sub("", name) not in names]
        if len({_TRANSPORT.sub("", name) for name in names}) > 1:
            raise InputError(f"{self.path} has several {role} topics: {', '.join(names)}. Choose with --{role}-topic.")
        return max(names, key=len)


def _beside(image: str) -> str:
    return re.sub(r"[^/]*$", "camera_info", _TRANSPORT.sub("", image), count=1)


def _first_messages(bag: Bag) -> Mapping[str, Any]:
    wanted = {name for name, topic in bag.topics.items() if topic.type in (*_IMAGES, _INFO)}
    first: dict[str, Any] = {}
    with closing(bag.messages(wanted)) as messages:
        for message in messages:
            if message.topic not in first:
                with suppress(InputError):
                    first[message.topic] = bag.decoded(message)
            if len(first) == len(wanted):
                break
    return dict(sorted(first.items()))
