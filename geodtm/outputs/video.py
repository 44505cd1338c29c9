"""H.264 video that plays in a browser."""

from __future__ import annotations

import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from signal import strsignal

import cv2
import imageio_ffmpeg
import numpy as np

from geodtm.errors import InputError

# One quick thread leaves the other cores to the tracker.
_OPTIONS = ["-vcodec", "libx264", "-preset", "ultrafast", "-crf", "25", "-threads", "1", "-movflags", "+faststart"]
_F_SETPIPE_SZ = 1031  # named in `fcntl` from Python 3.10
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
        # H.264 needs even sides. OpenCV converts the colours faster than ffmpeg does, and that halves the bytes.
        even = cv2.copyMakeBorder(picture, 0, picture.shape[0] % 2, 0, picture.shape[1] % 2, cv2.BORDER_REPLICATE)
        try:
            self._encoder.stdin.write(cv2.cvtColor(even, cv2.COLOR_RGB2YUV_I420).data)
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
        size = "x".join(str(side + side % 2) for side in shape[1::-1])
        source = "-f", "rawvideo", "-pix_fmt", "yuv420p", "-s", size, "-r", f"{self.fps:.2f}"
        self._shape, self._messages = shape, tempfile.TemporaryFile()  # noqa: SIM115
        # imageio-ffmpeg's own writer ignores the exit status. In its own session, ffmpeg does not get Ctrl-C.
        self._encoder = subprocess.Popen(
            [ffmpeg, "-y", "-v", "error", *source, "-i", "-", *_OPTIONS, str(self.path.absolute())],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=self._messages,
            start_new_session=True,
        )
        if sys.platform == "linux" and self._encoder.stdin is not None:
            import fcntl

            with suppress(OSError):  # in the usual 64 KiB, every picture would wait for the encoder
                fcntl.fcntl(self._encoder.stdin, _F_SETPIPE_SZ, 1 << 20)
