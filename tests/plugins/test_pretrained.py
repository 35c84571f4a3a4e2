"""`init_from` with weights in the safetensors format."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

from harness import ROOT, value
from tfbench_core import BenchmarkError, ModelSpec
from tfbench_core.worker import pretrained

RESNET = "timm/resnet50.a1_in1k"
IN_PYTORCH = """
import sys, numpy, torch
from PIL import Image
from safetensors.torch import load_file
from torch.nn import functional as F

weights = load_file(sys.argv[1])

def conv_norm(x, conv, norm, stride=1):
    kernel = weights[f"{conv}.weight"]
    names = "running_mean", "running_var", "weight", "bias"
    statistics = (weights[f"{norm}.{each}"] for each in names)
    return F.batch_norm(F.conv2d(x, kernel, None, stride, kernel.shape[-1] // 2), *statistics)

photo = Image.open(sys.argv[2]).convert("RGB")
photo = photo.resize((235, 235 * photo.height // photo.width), Image.BICUBIC)
top = round((photo.height - 224) / 2)
pixels = numpy.asarray(photo.crop((6, top, 230, top + 224))) / 255
image = ((pixels - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).astype("float32")[None]
x = conv_norm(torch.from_numpy(image).permute(0, 3, 1, 2), "conv1", "bn1", 2)
x = F.max_pool2d(x.relu(), 3, 2, 1)
for stage, units in enumerate((3, 4, 6, 3), 1):
    for unit in range(units):
        at, stride, y = f"layer{stage}.{unit}.", 2 if stage > 1 and not unit else 1, x
        for n in (1, 2, 3):
            y = conv_norm(y.relu(), f"{at}conv{n}", f"{at}bn{n}", stride if n == 2 else 1)
        x = x if unit else conv_norm(x, f"{at}downsample.0", f"{at}downsample.1", stride)
        x = (x + y).relu()
logits = F.linear(x.mean((2, 3)), weights["fc.weight"], weights["fc.bias"])
numpy.savez("reference.npz", image=image, logits=logits)
"""
FITTING = {
    "fc.weight": np.arange(6, dtype="float16").reshape(2, 3),
    "fc.bias": np.ones(2, "float32"),
}


def load(folder, tensors):
    import keras

    from tfbench_core.backends.tensorflow import weights

    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(2, name="head")])
    save_file(tensors, folder / "mine.safetensors")
    names = dict(zip(FITTING, model.weights, strict=True))
    weights.load(ModelSpec(model=model, pytorch_names=names), "mine", str(folder))
    return model


def test_pytorchs_layout_is_converted(tf, tmp_path):
    assert load(tmp_path, FITTING)(np.ones((1, 3))).numpy().tolist() == [[4, 13]]


@pytest.mark.parametrize(
    ("tensors", "cause"),
    [
        ({"fc.bias": FITTING["fc.bias"]}, "no fc.weight for the layer .*head/kernel"),
        (FITTING | {"fc.bias": np.ones(5)}, r"fc.bias has the shape \(5,\)"),
        (FITTING | {"fc.bias": np.ones(2, "int8")}, "fc.bias is int8"),
        (FITTING | {"more.weight": np.ones(5)}, "no layer for more.weight"),
    ],
)
def test_weights_that_do_not_fit_name_the_first_layer(tf, tmp_path, tensors, cause):
    with pytest.raises(BenchmarkError, match=cause):
        load(tmp_path, tensors)


def test_the_preprocessing_comes_with_the_weights_and_outlasts_fine_tuning(tmp_path):
    save_file(FITTING, file := tmp_path / "model.safetensors")
    config = {"pretrained_cfg": {"mean": [0.5] * 3, "crop_pct": 0.95, "interpolation": "bicubic"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    found = pretrained.preprocessing(str(file), None)
    assert (found.mean, found.eval_crop, found.resize) == ([127.5] * 3, 0.95, "bicubic")
    stored = next((ROOT / "tests" / "data").rglob("state.json"))
    state = json.loads(stored.read_text())
    state["settings"]["init_from"] = str(file)
    (tuned := tmp_path / "step-000000001").mkdir()
    (tuned / "state.json").write_text(json.dumps(state))
    assert pretrained.preprocessing(str(tuned), None) == found


@pytest.mark.slow
def test_resnet50_gives_pytorchs_logits_on_a_photograph(trial, tf, tmp_path):
    """It downloads the weights."""
    import keras
    import matplotlib

    from tfbench_core.backends.tensorflow import weights
    from tfbench_core.imagenet.pipeline import preprocessing
    from tfbench_resnet import model

    photo = Path(matplotlib.get_data_path(), "sample_data", "grace_hopper.jpg")
    env = os.environ | {"PYTHONPATH": str(ROOT / ".venv" / "torch")}
    command = [sys.executable, "-c", IN_PYTORCH, pretrained.find(f"hf://{RESNET}", None), photo]
    subprocess.run(command, cwd=tmp_path, env=env, check=True, timeout=600)
    reference, network = np.load(tmp_path / "reference.npz"), model.resnet50(224, as_pytorch=True)
    spec = ModelSpec(model=network, pytorch_names=model.pytorch_names(network))
    weights.load(spec, f"hf://{RESNET}", None)
    logits = keras.Model(network.input, network.get_layer("fc").output)
    recipe = pretrained.preprocessing(f"hf://{RESNET}", None)
    ours = logits(preprocessing.eval_image(photo.read_bytes(), 224, recipe)[None]).numpy()
    errors = [
        np.abs(each - reference["logits"]).max() for each in (logits(reference["image"]), ours)
    ]
    print(errors, np.ptp(ours), ours.argmax(), np.corrcoef(ours[0], reference["logits"][0]))
    assert errors[0] < 1e-3 and ours.argmax() == reference["logits"].argmax()
    assert np.corrcoef(ours[0], reference["logits"][0])[0, 1] > 0.98


@pytest.mark.slow
def test_pruning_starts_from_the_hubs_weights_and_reaches_its_sparsity(tfbench):
    tfbench("data", "sample", "data", "--train=32", "--validation=8")
    flags = "--data-dir=data", f"--set=init_from=hf://{RESNET}"
    result = tfbench.run("resnet50_pruning_accuracy", *flags, timeout=800)
    assert result["settings"]["init_from"] == f"hf://{RESNET}"
    assert value(result, "sparsity") == pytest.approx(0.5, abs=0.01)
