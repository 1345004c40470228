"""`porcini quantize`, its data, and MindSpore Lite's config sections."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

import porcini
from models import random
from quantise_models import convnet, dense, error, images, input_grid, judged, tokens, weight
from quantise_models import language_model as language

STATIC = "-o", "q.onnx", "--mode", "static"


def test_the_report(cli):
    np.savez("data.npz", **tokens(5))
    arguments = "--bits", 4, "--calibration", "data.npz", "--skip", "key", "--report", "r.json"
    text = cli.output("quantize", cli.model(language()), "-o", "q.onnx", *arguments)
    for expected in "File size", "smaller", "Speed", "on the 5 samples", "hurt most", "embed", "float: 1":
        assert expected in text
    measured = error(judged("q.onnx", tokens(5)), judged(language(), tokens(5)))
    assert json.loads(Path("r.json").read_text())["error"] == pytest.approx(measured, rel=1e-3)


def spoilt(number):
    x = images(20)["x"]
    x[13, 1, 2, 3] = number
    return {"x": x}


@pytest.mark.parametrize("mode", ["static", "weights"])
@pytest.mark.parametrize(
    ("arrays", "reason"),
    [
        ({}, "holds nothing"),
        (images(0), "is empty"),
        ({"x": random(4, 3, 8, 9)}, "does not fit"),
        ({"x": random(4, 8, 8, 3)}, "does not fit"),
        ({"x": np.float32(1)}, "f32[]"),
        ({"x": np.array(["a"])}, "does not hold numbers"),
        ({"a": random(2), "b": random(2)}, "name of each input"),
        (spoilt(np.nan), 'sample 13: the input "x" is not finite'),
        (spoilt(-np.inf), "not finite"),
        ({"x": np.full((1, 3, 8, 8), 3e38, "f")}, "not finite"),
    ],
)
def test_bad_data_is_named(cli, mode, arrays, reason):
    np.savez("bad.npz", **arrays)
    message = cli.error("quantize", cli.model(convnet()), "-o", "q.onnx", "--mode", mode, "--calibration", "bad.npz")
    assert "bad.npz" in message
    assert reason in message
    assert not Path("q.onnx").exists()


def test_bad_files_and_folders_are_named(cli):
    model = cli.model(convnet())
    Path("nothing.npz").touch()
    Path("bare").mkdir()
    photographs("cut")
    Path("cut/1.png").write_bytes(Path("cut/1.png").read_bytes()[:80])
    for path, named in {"nothing.npz": "nothing.npz", "bare": "bare", "absent": "absent", "cut": "1.png"}.items():
        assert cli.error("quantize", model, *STATIC, "--calibration", path).count(named) == 1
    assert "--calibration" in cli.error("quantize", model, *STATIC, code=2)


def photographs(folder, side=8):
    """Three images, whose red is at most 99, green 199 and blue 255, and a stray file."""
    pixels = np.random.default_rng(0).integers(0, [100, 200, 256], (3, side, side, 3), np.uint8)
    Path(folder).mkdir()
    Path(folder, "notes.txt").write_text("Not an image.")
    for index, image in enumerate(pixels):
        Image.fromarray(image).save(f"{folder}/{index}.png")
    return pixels.transpose(0, 3, 1, 2)


def assert_calibrated_on(path, x):
    """The file is what these inputs give."""
    porcini.quantize(convnet(), "expected.onnx", "static", calibration=x.astype("f"), method="minmax")
    assert input_grid(path)[0] == pytest.approx((max(x.max(), 0) - min(x.min(), 0)) / 255)
    assert error(judged(path, images(2)), judged("expected.onnx", images(2))) < 1e-3


def test_a_folder_of_images(cli):
    x = (photographs("photos") / 255 - np.reshape([0.1, 0.2, 0.3], (3, 1, 1))) / 0.5
    arguments = "--calibration", "photos", "--mean", "0.1,0.2,0.3", "--std", 0.5, "--method", "minmax"
    cli.output("quantize", cli.model(convnet()), *STATIC, *arguments)
    assert_calibrated_on("q.onnx", x)
    porcini.quantize(convnet(), "p.onnx", "static", 8, "photos", method="minmax", mean=[0.1, 0.2, 0.3], std=0.5)
    assert Path("p.onnx").read_bytes() == Path("q.onnx").read_bytes()


def convert(cli, config):
    Path("lite.cfg").write_text(config)
    return "convert", f"--modelFile={cli.model(convnet())}", "--outputFile=q.onnx", "--configFile=lite.cfg"


def test_lites_full_quantisation_of_images(cli):
    x = (photographs("photos", side=12)[:2, ::-1, 2:10, 2:10] - np.reshape([127.5, 100, 50], (3, 1, 1))) / 64
    config = """
        [common_quant_param]
        quant_type=FULL_QUANT
        bit_num=8
        debug_info_save_path=debug
        [data_preprocess_param]
        calibrate_path=x:photos
        calibrate_size=2
        input_type=IMAGE
        image_to_format=BGR
        normalize_mean=[127.5, 100, 50]
        normalize_std=[64, 64, 64]
        resize_width=12
        resize_height=12
        resize_method=NEAREST
        center_crop_width=8
        center_crop_height=8
        [full_quant_param]
        activation_quant_method=MAX_MIN
        bias_correction=true
        target_device=DSP
    """
    assert "target_device" in cli.progress(*convert(cli, config))
    assert_calibrated_on("q.onnx", x)
    assert json.loads(Path("debug/report.json").read_text())["samples"] == 2


def test_lites_raw_files(cli):
    Path("raw").mkdir()
    for index, row in enumerate(images(3)["x"]):
        row.tofile(f"raw/{index}.bin")
    config = (
        "[common_quant_param]\nquant_type=full_quant\n[data_preprocess_param]\ncalibrate_path=x:raw\ninput_type=BIN"
    )
    cli.output(*convert(cli, config))
    assert_calibrated_on("q.onnx", images(3)["x"])
    Path("raw/1.bin").write_bytes(b"short")
    assert "1.bin" in cli.error(*convert(cli, config))


def test_lites_weight_settings_yield_to_flags(cli):
    config = "[common_quant_param]\nquant_type=WEIGHT_QUANT\nbit_num=4\nmin_quant_weight_size=600\nskip_quant_node=stem"
    assert "4-bit weights: 2, float: 3" in cli.output(*convert(cli, config))
    text = cli.output("quantize", "model.onnx", "-o", "q.onnx", "--config", "lite.cfg", "--bits", 8)
    assert "8-bit weights: 2, float: 3" in text


def test_lites_dynamic_and_mixed_modes(cli):
    cli.output(
        *convert(cli, "[common_quant_param]\nquant_type=DYNAMIC_QUANT\n[dynamic_quant_param]\nquant_strategy=ALWC")
    )
    assert "MatMulInteger" in {n.op_type for n in onnx.load("q.onnx").graph.node}
    np.savez("data.npz", **images(4))
    config = "[common_quant_param]\nquant_type=WEIGHT_QUANT\nbit_num=0\n[mixed_bit_weight_quant_param]\ninit_scale=0.04"
    assert "every layer gets 8" in cli.progress(*convert(cli, config))
    assert "4-bit" in cli.output(*convert(cli, config + "\n[data_preprocess_param]\ncalibrate_path=data.npz"))
    assert error(judged("q.onnx", images(4)), judged(convnet(), images(4))) <= 0.04


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("[common_quant_param]\nquant_type=ALL", "line 2: quant_type: expected WEIGHT_QUANT or"),
        ("[common_quant_param]\nquant_typ=FULL_QUANT", 'unknown key "quant_typ"'),
        ("[common_quant_param]\nquant_type=WEIGHT_QUANT\nskip_quant_node=nope", '"nope"'),
        ("[data_preprocess_param]\nresize_width=8", "go together"),
    ],
)
def test_faults_in_a_config_file(cli, config, message):
    assert message in cli.error(*convert(cli, config))


def test_a_protected_models_layers_are_not_written_out(cli, monkeypatch):
    monkeypatch.setenv("PORCINI_KEY", "ab" * 32)
    cli.output("protect", cli.model(convnet()), "-o", "locked.porcini")
    for flags in ["-o", "q.onnx"], ["-o", "q.porcini", "--report", "r.json"], ["-o", "q.porcini", "--dump-ir", "ir"]:
        assert "protected" in cli.error("quantize", "locked.porcini", *flags)
    assert sorted(path.name for path in Path().iterdir()) == ["locked.porcini", "model.onnx"]


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_memory_does_not_grow_with_the_samples(cli, save):
    script = "import porcini; porcini.quantize('model.onnx', None, 'static', 8, 'x.npz')"
    script += "; print(open('/proc/self/status').read())"

    def peak_megabytes(rows):
        save("x.npz", x=np.tile(np.arange(16, dtype="f"), (rows, 1024)))
        status = subprocess.check_output([sys.executable, "-c", script], text=True)
        return int(status.split("VmHWM:")[1].split()[0]) / 1024

    cli.model(dense(weight(16384, 2)))
    assert peak_megabytes(1200) - peak_megabytes(200) < 20  # The data grows by 62.
