"""Colour, depth and masks, as different tools save them."""

import cv2
import numpy as np
import OpenEXR
import pytest
from PIL import Image, ImageFilter, ImageOps

from geodtm import InputError
from geodtm.data.images import read_depth, read_rgb
from geodtm.data.masks import read_mask
from geodtm.pictures import as_mask

MILLIMETRES = np.uint16(np.random.default_rng(0).integers(400, 3000, (60, 80)) * (np.arange(80) > 3))
METRES = MILLIMETRES / 1000
DISC = np.hypot(*(np.mgrid[:60, :80] - 30)) < 20
CORNER = (np.mgrid[:60, :80] > [[[45]], [[60]]]).all(axis=0)


def write_exr(path, **channels):
    OpenEXR.File({}, {name: np.float32(values) for name, values in channels.items()}).write(str(path))


def tagged(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif


DEPTH_WRITERS = {
    "unnamed.npz": lambda path: np.savez(path, METRES),
    "named.npz": lambda path: np.savez_compressed(path, confidence=DISC, depth_mm=MILLIMETRES, K=np.eye(3)),
    "with a matrix.npz": lambda path: np.savez(path, z=METRES[None], K=np.eye(3), time=1.5),
    "batch.npy": lambda path: np.save(path, METRES[None, None]),
    "batch and channel.npy": lambda path: np.save(path, MILLIMETRES[None, ..., None].astype(">i4")),
    "full.pgm": lambda path: cv2.imwrite(str(path), MILLIMETRES),
    "12 bits.pgm": lambda path: path.write_bytes(b"P5\n# z\n80 60\n4095\n" + MILLIMETRES.astype(">u2").tobytes()),
    "text.pgm": lambda path: path.write_text("P2 80 60 3000\n" + " ".join(map(str, MILLIMETRES.flat)) + "\n"),
    "float64.tiff": lambda path: cv2.imwrite(str(path), METRES),
    "lzw.tif": lambda path: cv2.imwrite(str(path), MILLIMETRES),
    "int32.tif": lambda path: Image.fromarray(np.int32(MILLIMETRES)).save(path),
    "big.tif": lambda path: Image.fromarray(np.float32(METRES)).save(path, big_tiff=True),
    "three channels.png": lambda path: cv2.imwrite(str(path), np.dstack([MILLIMETRES] * 3)),
    "z.exr": lambda path: write_exr(path, R=DISC, G=DISC, B=DISC, Z=METRES),
    "rgb.exr": lambda path: write_exr(path, R=METRES, G=METRES, B=METRES, A=DISC),
    "blender.exr": lambda path: write_exr(path, **{"V.Normal.Z": DISC, "V.Depth.Z": np.where(METRES, METRES, 1e10)}),
}


@pytest.mark.parametrize("name", DEPTH_WRITERS)
def test_depth_however_it_was_saved(tmp_path, name):
    DEPTH_WRITERS[name](tmp_path / name)
    np.testing.assert_allclose(read_depth(tmp_path / name, check_unit=True), METRES, atol=1e-6)


@pytest.mark.parametrize("name", DEPTH_WRITERS)
@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
@pytest.mark.parametrize("kept", [0, 6, 200])
def test_a_damaged_depth_file_is_named(tmp_path, name, kept):
    DEPTH_WRITERS[name](path := tmp_path / name)
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(InputError, match=name):
        read_depth(path)


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        (np.where(METRES, (10 - 1 / np.maximum(METRES, 0.1)) / 9.9, 1), "z-buffer"),
        ((10 - 1 / (METRES + 0.6)) / 9.9, "z-buffer"),
        (METRES / METRES.max(), "normalised"),
        (np.clip(METRES / 2, 0, 1), "normalised"),
        (np.uint16(METRES / METRES.max() * 255), "0 to 255"),
        (-METRES, "negative"),
        (np.stack([METRES] * 5), "one depth image"),
        (np.array([[{}]]), "not numbers"),
    ],
)
def test_values_that_are_no_distances_are_refused(tmp_path, values, cause):
    np.save(tmp_path / "0.npy", values)
    with pytest.raises(InputError, match=cause):
        read_depth(tmp_path / "0.npy", check_unit=True)


@pytest.mark.parametrize("metres", [METRES * 0.3217, np.where(METRES <= 1, METRES, 1), (METRES / 20 + 0.84).round(4)])
def test_close_range_metres_are_valid(tmp_path, metres):
    np.save(tmp_path / "0.npy", np.float32(metres))
    np.testing.assert_allclose(read_depth(tmp_path / "0.npy", check_unit=True), metres, atol=1e-6)


@pytest.mark.parametrize("shape", [(9000, 10), (8000, 8000, 8000), (0, 10)])
def test_an_arrays_shape_is_refused_before_its_values_are_read(tmp_path, shape):
    with (tmp_path / "0.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": shape})
    with pytest.raises(InputError, match="limit"):
        read_depth(tmp_path / "0.npy")


def test_an_archive_of_several_images_must_name_its_depth(tmp_path):
    np.savez(tmp_path / "0.npz", left=METRES, right=METRES)
    with pytest.raises(InputError, match=r"left.*right.*called 'depth'"):
        read_depth(tmp_path / "0.npz")


@pytest.mark.parametrize("orientation", range(1, 9))
def test_pixels_keep_the_sensors_order_unless_only_a_turn_fits_the_depth(tmp_path, orientation):
    rgb = np.uint8(np.dstack([MILLIMETRES % 256, DISC, CORNER]))
    for suffix in ("png", "tiff"):
        Image.fromarray(rgb).save(colour := tmp_path / f"rgb.{suffix}", exif=tagged(orientation))
        Image.fromarray(MILLIMETRES).save(depth := tmp_path / f"depth.{suffix}", exif=tagged(orientation))
        np.testing.assert_array_equal(read_rgb(colour, upright=False), rgb)
        np.testing.assert_allclose(read_depth(depth), METRES, atol=1e-6)
        if orientation > 4:
            with Image.open(tmp_path / "rgb.png") as image:
                np.testing.assert_array_equal(read_rgb(colour, upright=True), ImageOps.exif_transpose(image))


def with_palette(indices, colours, **info):
    image = Image.fromarray(np.uint8(indices))
    image.putpalette(np.ravel(colours).tolist())
    image.info.update(info)
    return image


WHITE = Image.fromarray(np.uint8(255 * DISC))
SOFT = WHITE.filter(ImageFilter.GaussianBlur(1))
PHOTOGRAPH = np.random.default_rng(1).integers(1, 256, (60, 80, 3), np.uint8)
MASKS = {
    "ones.png": Image.fromarray(np.uint8(DISC)),
    "bits.png": Image.fromarray(DISC),
    "bits.tif": Image.fromarray(DISC),
    "16 bits.png": Image.fromarray(np.uint16(DISC) * 1000),
    "red.png": Image.fromarray(np.uint8(DISC[..., None] * [128, 0, 0])),
    "opaque.png": WHITE.convert("RGBA"),
    "cut out.png": Image.fromarray(np.dstack([PHOTOGRAPH, WHITE])),
    "on black.png": Image.fromarray(PHOTOGRAPH * DISC[..., None]),
    "overlay.png": Image.fromarray(np.uint8(DISC[..., None] * [30, 144, 255, 100])),
    "one colour.png": with_palette(3 * DISC, [[9, 9, 9]] * 4),
    "white first.png": with_palette(~DISC, [[255] * 3, [0] * 3]),
    "white first.bmp": with_palette(~DISC, [[255] * 3, [0] * 3]),
    "no black.png": with_palette(np.where(DISC, 0, 2), [[253, 231, 37], [0] * 3, [68, 1, 84]]),
    "unused first.png": with_palette(np.where(DISC, 1, 2), [[0] * 3, [255, 0, 0], [0] * 3]),
    "transparent.png": with_palette(~DISC, [[0] * 3, [255] * 3], transparency=1),
    "soft.png": SOFT,
    "soft palette.png": SOFT.convert("RGB").quantize(16),
    "soft red.png": Image.merge("RGB", [SOFT, *[Image.new("L", SOFT.size)] * 2]),
    "soft.jpg": WHITE,
    "batch.npy": DISC[None],
    "logits.npy": np.float32(20 - np.hypot(*(np.mgrid[:60, :80] - 30)))[None, None],
    "probabilities.npy": np.where(DISC, 0.8, 0.1)[None],
    "floats.npy": DISC * 255.0,
    "minus one.npy": np.where(DISC, 4, -1),
}


@pytest.mark.parametrize("name", MASKS)
def test_masks_however_they_were_saved(tmp_path, name):
    np.save(tmp_path / name, MASKS[name]) if name.endswith("npy") else MASKS[name].save(tmp_path / name)
    assert (read_mask(tmp_path / name) != DISC).sum() <= (12 if name.startswith("soft") else 0)


@pytest.mark.parametrize("name", ["batch.npy", "logits.npy", "probabilities.npy", "floats.npy"])
def test_a_segmenters_array_is_a_mask_in_python_too(name):
    np.testing.assert_array_equal(as_mask(MASKS[name], DISC.shape), DISC)


def test_one_of_several_objects_has_to_be_chosen(tmp_path):
    Image.fromarray(np.uint8(np.where(DISC, 2, CORNER))).save(tmp_path / "ids.png")
    with_palette(np.where(DISC, 2, CORNER), [[255] * 3, [0] * 3, [0, 9, 0]]).save(tmp_path / "palette.png")
    np.savez(tmp_path / "nested.npz", masks=np.stack([DISC & (METRES > 1), DISC])[:, None], scores=[0.9, 0.8])
    for name in ("ids.png", "palette.png", "nested.npz"):
        np.testing.assert_array_equal(read_mask(tmp_path / name, 2), DISC)
        with pytest.raises(InputError, match=r"ids \[1, 2\].*--mask-id"):
            read_mask(tmp_path / name)
