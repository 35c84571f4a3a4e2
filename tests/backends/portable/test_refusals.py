"""What JAX and PyTorch cannot run, and the message that says so."""

import pytest

from portable import BOTH, MODEL, slow


@pytest.mark.parametrize(
    ("backend", "workload"),
    [
        ("jax", "fit"),
        pytest.param("jax", "latency", marks=slow),
        pytest.param("torch", "fit", marks=slow),
        pytest.param("torch", "predict", marks=slow),  # which would work, through NumPy
    ],
)
def test_tensorflow_ops_are_named(on, backend, workload):
    source = """
import tensorflow as tf

class Mine(keras.layers.Layer):
    def call(self, x):
        return keras.ops.convert_to_tensor(tf.nn.relu(x))
    def compute_output_shape(self, shape):
        return shape

def build_model():
    return network(Mine())
"""
    result = on(backend, MODEL + source, code=3, tensorflow=True, workload=workload, steps=4)
    assert "uses TensorFlow ops" in result["message"]
    assert workload == "latency" or "tf.nn.relu" in result.terminal


def test_a_back_end_that_is_missing_names_the_extra(tfbench):
    tfbench.hide_modules("jax")
    result = tfbench.run(tfbench.write("bench.py", MODEL), "--set=backend=jax", code=3)
    assert result["status"] == "skipped" and "tfbench install jax" in result["message"]


@slow
@BOTH
def test_tensorflow_ops_in_a_loss_are_named(on, backend):
    source = MODEL.replace('"mse"', "lambda y, p: tf.square(y - p)") + "import tensorflow as tf"
    assert "uses TensorFlow ops" in on(backend, source, code=3, tensorflow=True)["message"]


@slow
@BOTH
def test_a_layer_that_takes_strings_is_named(on, backend):
    source = """
import keras, tensorflow as tf

def build_model():
    words = keras.layers.TextVectorization(vocabulary=["a"], output_sequence_length=2)
    model = keras.Sequential([keras.Input((1,), dtype="string"), words, keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    return model

def make_dataset():
    return tf.data.Dataset.from_tensors(([["a b"]], [[1.0]]))
"""
    assert "TextVectorization" in on(backend, source, code=3, tensorflow=True)["message"]
