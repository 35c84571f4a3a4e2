"""Real requests, made-up ones whose values matter, links and signatures."""

import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness import Tfbench, value
from tfbench_core.contract.errors import BenchmarkError
from tfbench_core.workloads.latency import given_inputs, made_up

DECLARED = {"ids": ([None, None], "int32"), "scale": ([], "float32")}
IDS = np.ones((1, 5), "int64")
EXPORTS = """
import os, numpy as np, onnx, tensorflow as tf
from onnx import TensorProto, helper, numpy_helper

class Codec(tf.Module):
    @tf.function(input_signature=[tf.TensorSpec((1, 300))])
    def encode(self, x):
        return {"y": tf.transpose(x) @ x @ tf.transpose(x)}

    @tf.function(input_signature=[tf.TensorSpec((1, 8))])
    def decode(self, z):
        return {"y": z + 1}

codec = Codec()
tf.saved_model.save(codec, "codec", {"encode": codec.encode, "decode": codec.decode})
open("codec.tflite", "wb").write(tf.lite.TFLiteConverter.from_saved_model("codec").convert())

def save(name, node, inputs, weights=(), **how):
    ends = [helper.make_tensor_value_info(*each) for each in inputs]
    output = helper.make_tensor_value_info("y", TensorProto.FLOAT, None)
    graph = helper.make_graph([node], name, ends, [output], weights)
    ops = helper.make_opsetid("", 17)
    onnx.save(helper.make_model(graph, opset_imports=[ops], ir_version=9), name, **how)

x, length = ("x", TensorProto.FLOAT, [1, 64]), ("length", TensorProto.INT64, [2])
save("tiled.onnx", helper.make_node("Tile", ["x", "length"], ["y"]), [x, length])
save("shaped.onnx", helper.make_node("Reshape", ["x", "length"], ["y"], allowzero=1), [x, length])
os.makedirs("blobs"), os.makedirs("snapshot")
weights = [numpy_helper.from_array(np.ones((64, 64), "float32"), "w")]
product = helper.make_node("MatMul", ["x", "w"], ["y"])
apart = {"save_as_external_data": True, "location": "model.data"}
save("snapshot/model.onnx", product, [x], weights, **apart)
for name, blob in (("model.onnx", "1f3a"), ("model.data", "9c0d")):
    os.rename(f"snapshot/{name}", f"blobs/{blob}")
    os.symlink(f"../blobs/{blob}", f"snapshot/{name}")
"""
CLASSIFIER = """
import keras, numpy as np

def build_model():
    dense = keras.layers.Dense(4, use_bias=False, kernel_initializer="identity")
    return keras.Sequential([keras.Input((4,), name="x"), dense])
"""
SHORT = "--set=steps=100"


def read(tmp_path, *unnamed, declared=DECLARED, **arrays):
    np.savez(tmp_path / "a.npz", *unnamed, **arrays)
    return given_inputs.read([str(tmp_path / "a.npz")], declared)[0].inputs


def test_numpys_default_types_and_a_lone_unnamed_array_fit(tmp_path):
    found = read(tmp_path, scale=0.5, ids=IDS)
    assert [(k, v.dtype.name, v.shape) for k, v in found.items()] == [
        ("ids", "int32", (1, 5)),
        ("scale", "float32", ()),
    ]
    assert list(read(tmp_path, ["a"], declared={"text": ([None], "string")})["text"]) == ["a"]


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"ids": IDS}, "named ids"),
        ({"ids": IDS[0], "scale": 1.0}, r"shape \[5\]"),
        ({"ids": IDS * 0.5, "scale": 1.0}, "ids is float64"),
        ({"ids": IDS << 40, "scale": 1.0}, "int32 cannot hold"),
    ],
)
def test_a_file_that_does_not_fit_lists_what_the_model_takes(tmp_path, arrays, cause):
    with pytest.raises(BenchmarkError, match=rf"{cause}.*ids: int32 \[any, any\]; scale: float32"):
        read(tmp_path, **arrays)


def test_an_empty_request_and_too_few_labels_are_refused(tmp_path):
    with pytest.raises(BenchmarkError, match="are empty"):
        read(tmp_path, IDS[:0], declared={"ids": DECLARED["ids"]})
    with pytest.raises(BenchmarkError, match="not that many labels"):
        read(tmp_path, ids=IDS, scale=1.0, labels=[1, 2])


def test_objects_are_never_unpickled(tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "sprung"), "w")

    with pytest.raises(BenchmarkError, match="Python objects"):
        read(tmp_path, ids=np.array([Trap()]), scale=1.0)
    assert not (tmp_path / "sprung").exists()


@given(st.sampled_from(["a", "b", None]), st.sampled_from(["float32", "int64", "bool"]))
def test_only_an_input_whose_values_set_the_time_is_named(slow, dtype):
    now = [0.0]

    def answer(request):
        now[0] += 0.01 if slow and request[slow].any() else 0.001
        return {"y": np.zeros(3)}

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(made_up, "time", type("Clock", (), {"perf_counter": lambda: now[0]}))
        request = dict.fromkeys("ab", np.ones(2, dtype))
        assert list(made_up.that_matter(answer, request, lambda: None)) == [slow] * bool(slow)


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    tfbench = Tfbench(tmp_path_factory.mktemp("exports"))
    script = tfbench.write("exports.py", EXPORTS)
    subprocess.run([sys.executable, script], cwd=tfbench.folder, check=True, timeout=300)
    return tfbench


def test_made_up_values_that_matter_put_the_figure_in_doubt(project):
    doubts = project.run("tiled.onnx", SHORT)["extras"]["doubted_metrics"]
    assert "values of length, which were made up" in doubts["latency_p50"]
    assert "made up (length, x)" in project.run("shaped.onnx", SHORT, code=3)["message"]
    np.savez(project.folder / "real.npz", x=np.ones((1, 64)), length=[8, 8])
    for name in ("tiled.onnx", "shaped.onnx"):
        result = project.run(name, SHORT, "--inputs=real.npz")
        assert result["settings"]["data"] == "custom" and "doubted_metrics" not in result["extras"]
    assert "not a whole .npz" in project("run", "tiled.onnx", "--inputs=exports.py", code=2).stderr


def test_a_linked_file_finds_its_data_and_is_ranked_beside_another(project):
    result = project.run("snapshot/model.onnx", SHORT)
    assert result["id"] == "model:default" and "doubted_metrics" not in result["extras"]
    found = project.json(
        "latency", "snapshot/model.onnx", "tiled.onnx", "codec.tflite:decode", SHORT, "--trials=1"
    )
    ranks = {row["model"]: row["rank"] for row in found["rows"]}
    assert ranks == {"model.onnx": 1, "tiled.onnx": None, "codec.tflite": 1}
    assert found["method"] == "turns" and len({row["threads"] for row in found["rows"]}) == 1


def test_files_with_other_batch_sizes_are_not_ranked_until_those_are_equal(pause):
    fixed, other = pause.model("a.pause", seconds=1e-4, batch=8), pause.model(seconds=1e-4)
    for flags, ranked in (([], False), (["--set=batch_size=8"], True)):
        rows = pause.json("latency", fixed, other, SHORT, "--trials=1", *flags)["rows"]
        assert [bool(row["rank"]) for row in rows] == [ranked] * 2


def test_each_signature_is_a_scenario(project):
    results = project.json("run", "codec.tflite", SHORT)
    times = {each["id"]: value(each, "latency_p50") for each in results}
    assert (
        times.keys() == {"codec:encode", "codec:decode"}
        and times["codec:encode"] > times["codec:decode"]
    )
    assert project.run("codec", SHORT, "--set=signature=decode")["id"] == "codec:decode"
    assert "are decode, encode" in project("run", "codec", "--set=signature=x", code=2).stderr


def test_a_quantised_row_shows_its_accuracy_and_does_not_win_if_it_is_far_off(tfbench):
    x = np.random.default_rng(0).random((90, 4))
    x[-1] = 1e4  # With this among those that calibrate, int8 cannot tell the rest apart.
    np.savez(tfbench.folder / "data.npz", x=x, labels=x.argmax(-1))
    tfbench.write("bench.py", CLASSIFIER)
    inputs = "--inputs=data.npz", "--set=runtime=keras", "--trials=2"
    assert tfbench.run("bench.py", *inputs, SHORT)["settings"]["data"] == "custom"
    flags = "--runtime=litert", "--quantize=int8", "--inputs=data.npz", "--set=batch_size=1"
    exact, small = tfbench.json("latency", "bench.py", *flags, SHORT, "--trials=1")["rows"]
    assert (exact["rank"], small["original_accuracy"]) == (1, 1)
    assert small["rank"] is None and small["accuracy"] < 0.6 and "far off" in small["message"]
