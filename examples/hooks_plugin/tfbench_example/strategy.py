"""A strategy for any model: `--set plugins=example_strategy --set devices=2`."""

from tfbench_core import hookimpl


@hookimpl
def configure_strategy(scenario):
    import tensorflow as tf

    devices = [f"/{scenario.device.upper()}:{index}" for index in range(scenario.devices)]
    return tf.distribute.experimental.CentralStorageStrategy(devices, parameter_device="/CPU:0")
