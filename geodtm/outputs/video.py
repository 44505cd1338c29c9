"""H.264 video that plays in a browser."""

from __future__ import annotations

import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path
from signal import strsignal

import imageio_ffmpeg
import numpy as np

from geodtm.errors import InputError

# H.264 needs even sides. One quick thread leaves the other cores to the tracker.
_OPTIONS = [
    *("-vcodec", "libx264", "-pix_fmt", "yuv420p"),
    *("-vf", "pad=ceil(iw/2)*2:ceil(ih/2)*2", "-sws_flags", "fast_bilinear"),
    *("-preset", "ultrafast", "-crf", "25", "-threads", "1", "-movflags", "+faststart"),
]
_STOPPED = 255  # ffmpeg's exit status when a signal made it finish the file early


class VideoWriter:
    """Takes its size from the first picture. Close it to finish the file.

    If the encoder fails, `write` or `close` raises an `OSError` and removes the file, which would not play.
    """

    def __init__(self, path: Path, fps: float = 30) -> None:
        self.path, self.fps = path, fps
        self._encoder: subprocess.Popen | None = None

    def write(self, picture: np.ndarray) -> None:
        if self._encoder is None:
            self._start(picture.shape)
        assert self._encoder is not None and self._encoder.stdin is not None
        if picture.shape != self._shape:
            raise InputError(
                f"{self.path} has pictures of shape {self._shape}, and cannot take one of {picture.shape}."
            )
        try:
            self._encoder.stdin.write(np.ascontiguousarray(picture).data)
        except (BrokenPipeError, ValueError):  # the latter once it is closed
            self.close()
            raise OSError(f"{self.path} could not be written: ffmpeg ended early.") from None

    def close(self) -> None:
        if self._encoder is None or self._messages.closed:
            return
        with suppress(BrokenPipeError), self._encoder:  # closes its input, and waits
            pass
        with self._messages as messages:
            messages.seek(0)
            status, said = self._encoder.returncode, messages.readline().decode(errors="replace").strip()
        if status or said:  # some versions report a full disk, yet exit with 0
            if said or status != _STOPPED:
                self.path.unlink(missing_ok=True)
            cause = said or (strsignal(-status) if status < 0 else f"exit status {status}")
            raise OSError(f"{self.path} could not be written, as ffmpeg failed: {cause}. --no-video leaves it out.")

    def _start(self, shape: tuple[int, ...]) -> None:
        try:
            ffmpeg = imageio_ffmpeg.get_ffmpeg_exe()
        except RuntimeError as error:
            raise OSError(f"{self.path} cannot be written without ffmpeg. Install it, or add --no-video.") from error
        source = "-f", "rawvideo", "-pix_fmt", "rgb24", "-s", f"{shape[1]}x{shape[0]}", "-r", f"{self.fps:.2f}"
        self._shape, self._messages = shape, tempfile.TemporaryFile()  # noqa: SIM115
        # imageio-ffmpeg's own writer ignores the exit status. In its own session, ffmpeg does not get Ctrl-C.
        self._encoder = subprocess.Popen(
            [ffmpeg, "-y", "-v", "error", *source, "-i", "-", *_OPTIONS, str(self.path.absolute())],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=self._messages,
            start_new_session=True,
        )
