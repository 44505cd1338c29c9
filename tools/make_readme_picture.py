"""Cut the README's picture from the demo's video.

geodtm demo && python tools/make_readme_picture.py geodtm-demo/overlay.mp4 docs/demo.jpg
"""

import sys

import imageio_ffmpeg
from PIL import Image

SHOWN = (0, 55, 110)

if __name__ == "__main__":
    frames = imageio_ffmpeg.read_frames(sys.argv[1])
    width, height = next(frames)["size"]
    strip = Image.new("RGB", (len(SHOWN) * width, height))
    for index, pixels in enumerate(frames):
        if index in SHOWN:
            strip.paste(Image.frombytes("RGB", (width, height), pixels), (SHOWN.index(index) * width, 0))
    strip.resize((strip.width * 3 // 4, strip.height * 3 // 4), Image.Resampling.LANCZOS).save(sys.argv[2], quality=85)
