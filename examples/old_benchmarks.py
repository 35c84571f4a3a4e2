"""A class as PerfZero ran it. Try `tfbench run old_benchmarks.py`."""

import keras
import numpy as np
import tensorflow as tf

from tfbench_core import measure_performance


class MlpBenchmark(tf.test.Benchmark):
    def __init__(self, output_dir=None, root_data_dir=None, **kwargs):
        super().__init__()
        random = np.random.default_rng(0)
        self.x, self.y = random.random((1024, 20)), random.random((1024, 1))

    def _run(self, batch_size):
        metrics, wall_time, extras = measure_performance(
            lambda: keras.Sequential([keras.Input((20,)), keras.layers.Dense(1)]),
            x=self.x,
            y=self.y,
            batch_size=batch_size,
            optimizer="sgd",
            loss="mse",
        )
        self.report_benchmark(iters=4, wall_time=wall_time, metrics=metrics, extras=extras)

    def benchmark_bs_32(self):
        self._run(32)

    def benchmark_bs_256(self):
        self._run(256)
