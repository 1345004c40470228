"""`porcini run` on images, with labels. Pillow gives the expected pixels."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps

import models
from models import DIGITS, assert_same, build, node, random, value

PIXELS = random(6, 8, 3, dtype="uint8")
NAMES = ["cat", "grey wolf", "猫", "Ёж, ушастый"]
SCORES = np.float32([[0.5, 3, -1, 2]])


def prepared(cli, shape, *arguments, dtype="float32"):
    """What a model of this input is given."""
    cli.output("run", cli.model(models.identity(shape, dtype)), *arguments, "-o", "out.npz")
    return np.load("out.npz")["y"]


def top(cli, *arguments):
    np.save("x.npy", SCORES)
    document = cli.output("run", cli.model(models.identity([1, 4])), "-i", "x.npy", "--json", *arguments)
    return json.loads(document)["classes"][0]["top"]


def test_layouts_and_element_types(cli):
    Image.fromarray(PIXELS).save("a.png")
    Image.fromarray(PIXELS[::-1]).save("b.png")
    both = np.stack([PIXELS, PIXELS[::-1]])
    assert_same(prepared(cli, ["n", 6, 8, 3], "-i", "a.png", "-i", "x=b.png", dtype="uint8"), both)
    assert_same(prepared(cli, [1, 6, 8, 3], "-i", "a.png", dtype="int8"), np.int8(both[:1].astype(int) - 128))
    planes = both[:1].transpose(0, 3, 1, 2)
    np.testing.assert_allclose(prepared(cli, [1, 3, 6, 8], "-i", "a.png"), planes / 255, atol=1e-6)
    caffe = prepared(cli, [1, 3, 6, 8], "-i", "a.png", "--bgr", "--byte-range", "--mean", "104,117,123", "--std", 2)
    np.testing.assert_allclose(caffe, (planes[:, ::-1] - np.reshape([104, 117, 123], (3, 1, 1))) / 2, atol=1e-5)


@pytest.mark.parametrize("target", ["RGB", "L"])
@pytest.mark.parametrize("file", ["1.png", "L.png", "LA.png", "P.png", "RGB.png", "RGBA.png", "L.jpg", "CMYK.jpg"])
def test_colour_modes(file, target, cli):
    image = Image.fromarray(PIXELS).convert(Path(file).stem)
    if "A" in image.mode:
        image.putalpha(100)
    image.save(file, quality=100, subsampling=0)
    pixels = prepared(cli, [1, 6, 8, len(target)], "-i", file, dtype="uint8")
    expected = np.atleast_3d(Image.open(file).convert(target))
    np.testing.assert_allclose(pixels[0].astype(int), expected, atol=3 if file.endswith("jpg") else 1)


def test_sixteen_bits_are_scaled(cli):
    Image.fromarray(deep := random(6, 8, dtype="uint16")).save("deep.png")
    np.testing.assert_allclose(prepared(cli, [1, 1, 6, 8], "-i", "deep.png")[0, 0], deep / 65535, atol=0.51 / 255)


@pytest.mark.parametrize(("orientation", "file"), [*((n, "a.jpg") for n in range(1, 9)), (6, "a.png")])
def test_exif_orientation(orientation, file, cli):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(PIXELS).save(file, exif=exif, quality=100, subsampling=0)
    upright = np.asarray(ImageOps.exif_transpose(Image.open(file)))
    np.testing.assert_allclose(prepared(cli, [1, *upright.shape], "-i", file, "--byte-range")[0], upright, atol=3)


@pytest.mark.parametrize("name", ["nearest", "bilinear", "bicubic", "lanczos"])
def test_the_shorter_side_is_scaled_and_the_middle_cut_out(name, cli):
    image = Image.fromarray(random(50, 74, 3, dtype="uint8") // 2 + 64)
    image.save("a.png")
    flags = "--resize", 16, "--image-size", 12, "--filter", name
    pixels = prepared(cli, [1, "h", "w", 3], "-i", "a.png", *flags, dtype="uint8")
    expected = image.resize((23, 16), Image.Resampling[name.upper()]).crop((6, 2, 18, 14))
    np.testing.assert_allclose(pixels[0].astype(int), expected, atol=1)


def test_images_that_cannot_be_used(cli):
    Image.fromarray(PIXELS).save("a.png")
    Path("cut.png").write_bytes(Path("a.png").read_bytes()[:80])
    model = cli.model(models.identity([1, 3, 6, 8]))
    assert "cut.png: cannot read this image" in cli.error("run", model, "-i", "cut.png")
    assert "cannot be cropped" in cli.error("run", model, "-i", "a.png", "--resize", 4)
    assert "cannot be resized" in cli.error("run", model, "-i", "a.png", "--resize", 4_000_000_000)
    assert "say which input" in cli.error("run", model, "-i", "other=a.png")
    assert "no input is an image" in cli.error("bench", model, "--bgr", code=2)
    assert "no output has scores" in cli.error("run", model, "-i", "a.png", "--top", 1)
    assert "images need" in cli.error("run", cli.model(models.mlp()), "-i", "a.png")


def test_a_digit_is_read(cli):
    Path("names.txt").write_text("zero one two three four five six seven eight nine".replace(" ", "\n"))
    lines = cli.output("run", DIGITS / "model.onnx", "-i", DIGITS / "three.png", "--labels", "names.txt").splitlines()
    assert (lines[0], lines[1].split()[0], len(lines)) == (str(DIGITS / "three.png"), "three", 6)


def test_top_classes_and_softmax(cli):
    assert top(cli, "--top", 2) == [{"index": 1, "label": None, "score": 3}, {"index": 3, "label": None, "score": 2}]
    expected = np.sort(np.exp(SCORES[0]) / np.exp(SCORES).sum())[::-1]
    np.testing.assert_allclose([row["score"] for row in top(cli, "--softmax")], expected, rtol=1e-6)


def test_the_output_is_the_one_that_fits_the_labels(cli):
    nodes = [node("Concat", ["x", "x"], ["features"], axis=1), node("Neg", ["x"], ["y"])]
    model = cli.model(build(nodes, [value("x", [1, 4])], [value("features", [1, 8]), value("y", [1, 4])]))
    np.save("x.npy", SCORES)
    Path("names.txt").write_text("\n".join(NAMES), encoding="utf-8")
    arguments = "run", model, "-i", "x.npy", "--top", 1
    assert cli.output(*arguments, "--labels", "names.txt").split() == ["Sample", "0", "猫", "1.0000"]
    assert cli.output(*arguments, "--scores", "y").split()[2:4] == ["class", "2"]


@pytest.mark.parametrize(
    ("file", "contents"),
    [
        ("a.txt", "\r\n".join(NAMES).encode("utf-8-sig")),
        ("a.txt", "\r".join(NAMES).encode()),
        ("a.txt", "\r\n".join(NAMES).encode("utf-16")),
        ("a.txt", " \t\n\u00a0".join(["", *NAMES, "", ""]).encode()),
        ("a.txt", "\n\n".join(NAMES).encode()),
        ("a.JSON", json.dumps(NAMES).encode("utf-8-sig")),
        ("a.json", json.dumps({"id2label": dict(reversed(list(enumerate(NAMES))))}).encode()),
    ],
    ids=["windows", "mac", "utf-16", "spaces", "empty lines", "list", "config"],
)
def test_labels_as_people_save_them(file, contents, cli):
    Path(file).write_bytes(contents)
    assert [row["label"] for row in top(cli, "--labels", file)] == [NAMES[index] for index in (1, 3, 0, 2)]


@pytest.mark.parametrize(
    ("file", "contents", "cause"),
    [
        ("a.txt", b"a\n\nc\nd\n", "line 2 is empty"),
        ("a.txt", b"name\na\nb\nc\nd\n", '5 names, and "y" has 4 classes'),
        ("a.txt", "a\nb\nc\né".encode("cp1252"), "save it as UTF-8"),
        ("a.json", b'{"1": "a", "2": "b", "3": "c", "4": "d"}', "by number from 0"),
    ],
)
def test_labels_that_could_shift_classes_are_refused(file, contents, cause, cli):
    Path(file).write_bytes(contents)
    np.save("x.npy", SCORES)
    assert cause in cli.error("run", cli.model(models.identity([1, 4])), "-i", "x.npy", "--labels", file)
