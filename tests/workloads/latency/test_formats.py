"""Real exports to LiteRT and ONNX Runtime."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from harness import Tfbench, value

BENCH = """
import keras, numpy as np

def build_model():
    image = keras.Input((8, 8, 1), name="z_image")
    ids = keras.Input((3,), dtype="int32", name="ids")
    seen = keras.layers.Flatten()(keras.layers.Conv2D(4, 3, activation="relu")(image))
    read = keras.layers.Flatten()(keras.layers.Embedding(20, 4)(ids))
    both = keras.layers.Concatenate()([seen, read])
    outputs = keras.layers.Dense(5, name="score")(both), keras.layers.Dense(1, name="price")(both)
    return keras.Model([image, ids], outputs)

def make_dataset():
    random = np.random.default_rng(0)
    return ((random.random((400, 8, 8, 1), "float32"), random.integers(0, 20, (400, 3))),)
"""
LSTM = """
import keras

def build_model():
    return keras.Sequential([keras.Input((5, 3)), keras.layers.LSTM(4)])
"""
SHORT = "--trials=1", "--set=steps=800"


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    tfbench = Tfbench(tmp_path_factory.mktemp("formats"))
    tfbench.write("bench.py", BENCH)
    flags = "--runtime=litert,onnx", "--quantize=int8", "--max-error=0.0001"
    answer = tfbench.json("latency", "bench.py", *flags, *SHORT, code=1)
    assert answer["method"] == "turns"
    return {(row["runtime"], row["quantize"]): row for row in answer["rows"]}


def test_each_format_is_checked_timed_and_kept(table, tfbench):
    tfbench.hide_modules("tensorflow", "keras")
    for runtime in ("litert", "onnx"):
        exact, small = table[runtime, None], table[runtime, "int8"]
        assert (exact["status"], small["status"]) == ("ok", "gate_failed")
        assert exact["rank"] and small["rank"] is None
        assert exact["max_error"] < 1e-5 < 1e-4 < small["max_error"] < 0.2
        assert 0.8 < small["top_1_agreement"] <= exact["top_1_agreement"] == 1
        assert 0 < exact["p50"] <= exact["p90"] <= exact["p99"]
        assert exact["size_bytes"] == Path(exact["file"]).stat().st_size
        assert exact["memory_bytes"] < 200 * 2**20  # TensorFlow alone takes more
        assert not [w for w in exact["warnings"] + small["warnings"] if "busy" not in w]

        settings = {"steps": 100, "batch_size": 3, "intra_op_threads": 2}
        result = tfbench.run(exact["file"], settings=settings)
        assert value(result, "exp_per_second") / value(result, "steps_per_second") == (
            pytest.approx(3)
        )
        assert result["settings"]["intra_op_threads"] == 2

        cut = Path(shutil.copy(exact["file"], tfbench.folder))
        cut.write_bytes(cut.read_bytes()[:300])
        result = tfbench.run(cut, code=3)
        assert "cannot load" in result["message"] and "cut short" in result["message"]


def test_int8_in_onnx_cannot_saturate_a_cpu_without_vnni(table):
    """Such a CPU adds two products of a uint8 activation and a weight in 16 bits."""
    import onnx

    graph = onnx.load(table["onnx", "int8"]["file"]).graph
    arrays = map(onnx.numpy_helper.to_array, graph.initializer)
    weights = [each for each in arrays if each.dtype == np.int8 and each.ndim > 1]
    assert 30 < max(np.abs(each.astype(int)).max() for each in weights) < 2**15 / (2 * 255)


@pytest.mark.parametrize(
    ("name", "module"), [("litert", "ai_edge_litert"), ("onnx", "tf2onnx"), ("onnx", "tensorflow")]
)
def test_a_missing_runtime_is_a_row_that_names_the_extra(tfbench, name, module):
    tfbench.hide_modules(module)
    tfbench.write("bench.py", LSTM)
    (row,) = tfbench.json("latency", "bench.py", f"--runtime={name}", code=3)["rows"]
    assert row["status"] == "skipped" and f"tfbench install {name}" in row["message"]


@pytest.mark.slow
def test_a_failed_export_is_a_row_and_the_rest_go_on(tfbench):
    tfbench.write("bench.py", LSTM)
    answer = tfbench.json("latency", "bench.py", *SHORT)
    *ran, failed = answer["rows"]
    assert (failed["runtime"], failed["p50"]) == ("litert", None) and "Flex" in failed["message"]
    assert {row["runtime"] for row in ran if row["rank"]} == {"keras", "saved_model", "onnx"}
    folder = next(row["file"] for row in ran if row["runtime"] == "saved_model")
    assert value(tfbench.run(folder), "latency_p99") > 0


@pytest.mark.slow
def test_a_built_in_family_says_that_its_calibration_is_synthetic(tfbench):
    answer = tfbench.json("latency", "mobilenet", "--runtime=litert", "--quantize=int8", "--quick")
    small = next(row for row in answer["rows"] if row["quantize"])
    assert small["status"] == "ok" and any("synthetic" in each for each in small["warnings"])


@pytest.mark.slow
def test_a_fixed_batch_stays_so_that_an_lstm_converts(tfbench):
    tfbench.write("bench.py", LSTM.replace("(5, 3)", "(5, 3), batch_size=1"))
    assert tfbench.json("latency", "bench.py", "--runtime=litert", *SHORT)["rows"][0]["rank"] == 1


def test_of_two_signatures_the_default_answers(tf, tmp_path):
    from tfbench_core.runtimes import litert

    spec = [tf.TensorSpec((1, 2), name="x")]
    both = {"aux": lambda x: {"y": x + 1}, "serving_default": lambda x: {"y": x * 3}}
    signatures = {name: tf.function(f, input_signature=spec) for name, f in both.items()}
    tf.saved_model.save(tf.Module(), str(tmp_path), signatures)
    converter = tf.lite.TFLiteConverter.from_saved_model(str(tmp_path), signature_keys=list(both))
    (path := tmp_path / "two.tflite").write_bytes(converter.convert())
    assert litert.load(path, 1).run({"x": np.ones((1, 2), "float32")})["y"].tolist() == [[3, 3]]


def test_weights_beside_an_onnx_file_count_as_the_model(tfbench):
    import onnx
    from onnx import helper

    def saved(factor):
        ends = [[helper.make_tensor_value_info(name, 1, [4, 64])] for name in "xy"]
        weights = [onnx.numpy_helper.from_array(np.full((64, 64), factor, "float32"), "w")]
        graph = helper.make_graph([helper.make_node("MatMul", "xw", "y")], "g", *ends, weights)
        model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 15)])
        (tfbench.folder / "w.bin").unlink(missing_ok=True)
        onnx.save(model, tfbench.folder / "m.onnx", save_as_external_data=True, location="w.bin")

    saved(1)
    (row,) = tfbench.json("latency", "m.onnx", *SHORT)["rows"]
    assert row["size_bytes"] > 4 * 64 * 64 and "assumed" in row["warnings"][0]
    saved(2)
    result = tfbench.run("m.onnx", settings={"steps": 50, "examples_per_batch": 1})
    assert value(result, "exp_per_second") == pytest.approx(value(result, "steps_per_second"))
    assert len({each["environment"]["code_digest"] for each in tfbench.saved()}) == 2
