"""H.264 video that plays in a browser."""

from __future__ import annotations

from collections.abc import Generator
from pathlib import Path

import imageio_ffmpeg
import numpy as np

from geodtm.errors import InputError

# H.264 needs even sides. One quick thread leaves the other cores to the tracker.
_OPTIONS = [
    *("-vf", "pad=ceil(iw/2)*2:ceil(ih/2)*2", "-sws_flags", "fast_bilinear"),
    *("-preset", "ultrafast", "-crf", "25", "-threads", "1", "-movflags", "+faststart"),
]


class VideoWriter:
    """Takes its size from the first picture. Close it to finish the file."""

    def __init__(self, path: Path, fps: float = 30) -> None:
        self.path, self.fps = path, fps
        self._pipe: Generator[None, np.ndarray | None, None] | None = None

    def write(self, picture: np.ndarray) -> None:
        if self._pipe is None:
            self._shape = picture.shape
            self._pipe = imageio_ffmpeg.write_frames(
                str(self.path.absolute()),
                picture.shape[1::-1],
                fps=self.fps,
                quality=None,
                macro_block_size=1,
                ffmpeg_log_level="error",
                output_params=_OPTIONS,
            )
            self._pipe.send(None)
        if picture.shape != self._shape:
            raise InputError(
                f"{self.path} has pictures of shape {self._shape}, and cannot take one of {picture.shape}."
            )
        self._pipe.send(np.ascontiguousarray(picture))

    def close(self) -> None:
        if self._pipe is not None:
            self._pipe.close()
