import io
import struct
import zipfile
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from transferkit.inputs.image import UnreadableError, decode, resize

ACROSS, DOWN = np.meshgrid(np.linspace(0, 255, 48), np.linspace(0, 255, 32))
COLOUR = np.stack([ACROSS, DOWN, 255 - ACROSS], axis=2).astype(np.uint8)
GREY = COLOUR[:, :, 0]


def encoded(picture, kind, **options):
    file = io.BytesIO()
    picture.save(file, kind, **options)
    return file.getvalue()


def distance(one, other):
    return np.abs(resize(one, 64).astype(int) - resize(other, 64)).mean()


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_undone(kind, orientation):
    turned = COLOUR.transpose(1, 0, 2) if orientation > 4 else COLOUR
    stored = np.flip(turned, {1: (), 2: 1, 3: (0, 1), 4: 0, 5: (), 6: 0, 7: (0, 1), 8: 1}[orientation])
    exif = Image.Exif()
    exif[0x0112] = orientation
    data = encoded(Image.fromarray(stored), kind, exif=exif)
    for source in (data, Image.open(io.BytesIO(data))):
        assert decode(source).shape == COLOUR.shape
        assert distance(decode(source), COLOUR) < 4


@pytest.mark.parametrize(
    ("mode", "kind"),
    [("P", "PNG"), ("P", "GIF"), ("CMYK", "JPEG"), ("CMYK", "TIFF"), ("RGB", "BMP"), ("RGBA", "WEBP"), ("RGBA", "PNG")],
)
def test_colour_encodings(mode, kind):
    picture = Image.fromarray(COLOUR).convert(mode, palette=Image.Palette.ADAPTIVE)
    assert distance(decode(encoded(picture, kind)), COLOUR) < 4


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
def test_sixteen_bit_and_one_bit_grey(kind):
    assert (decode(encoded(Image.fromarray(GREY.astype(np.uint16) * 257), kind)) == GREY[:, :, None]).all()
    assert (decode(encoded(Image.fromarray(GREY > 127), kind)) == 255 * (GREY > 127)[:, :, None]).all()


@pytest.mark.parametrize(("ink", "ground"), [(0, 255), (255, 0)])
def test_a_character_on_a_clear_ground_stays_visible(ink, ground):
    pixels = np.zeros((8, 8, 4), np.uint8)
    pixels[2:6, 3] = ink, ink, ink, 255
    decoded = decode(encoded(Image.fromarray(pixels), "PNG"))
    assert (decoded[3, 3, 0], decoded[0, 0, 0]) == (ink, ground)


@pytest.mark.parametrize(
    "array", [COLOUR / 255, COLOUR.astype(int), COLOUR.transpose(2, 0, 1), COLOUR.astype(np.uint16) * 257]
)
def test_arrays_of_any_usual_type(array):
    assert (decode(array) == COLOUR).all()


def test_normalised_values_are_not_taken_for_pixels():
    with pytest.raises(UnreadableError, match="normalised"):
        decode(COLOUR / 127.5 - 1)


def test_a_large_photo_is_reduced_and_whole():
    large = Image.fromarray(COLOUR).resize((3000, 2000))
    decoded = decode(encoded(large, "JPEG"))
    assert decoded.shape == (256, 256, 3)
    assert distance(decoded, COLOUR) < 3


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "BMP", "GIF", "WEBP"])
def test_a_truncated_file_is_unreadable(kind):
    noise = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)
    data = encoded(Image.fromarray(noise), kind)
    with pytest.raises(UnreadableError):
        decode(data[: len(data) // 2])


@pytest.mark.parametrize("side", [13_100, 100_000])
def test_too_many_pixels_are_refused_from_the_header(side):
    data = encoded(Image.new("L", (1, 1)), "PNG")
    header = b"IHDR" + struct.pack(">II", side, side) + data[24:29]
    with pytest.raises(UnreadableError, match="limit of 170,000,000 pixels"):
        decode(data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:])


def test_real_files_in_many_formats(shared_data):
    with zipfile.ZipFile(shared_data / "formats.zip") as archive:
        suffixes = (".png", ".jpg", ".jpeg", ".gif", ".bmp", ".tiff", ".webp")
        pictures = {
            Path(name).name: decode(archive.read(name)) for name in archive.namelist() if name.endswith(suffixes)
        }
    assert len(pictures) > 200
    for name, pixels in pictures.items():
        if name.startswith("Landscape"):
            assert distance(pixels, pictures["Landscape_1.jpg"]) < 4, name
        elif "cmyk" in name:
            assert distance(pixels, pictures["video-001.cmyk.png"]) < 2
        elif name.startswith("video-001"):
            expected = Image.fromarray(pictures["video-001.png"]).convert("L" if "gray" in name else "RGB")
            assert distance(pixels, np.asarray(expected.convert("RGB"))) < 9, name
        elif name.startswith("basi"):
            assert (pixels == pictures[name.replace("basi", "basn")]).all(), name


@pytest.mark.parametrize("grey", [GREY, GREY.T, GREY > 127, GREY / 255, GREY.astype(np.uint16) * 257, GREY.tolist()])
def test_a_grey_array_is_read_alike_with_and_without_its_channel(grey):
    np.testing.assert_array_equal(decode(grey), decode(np.asarray(grey)[..., None]), strict=True)
