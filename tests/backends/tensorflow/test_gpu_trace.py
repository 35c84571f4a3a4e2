"""A GPU's trace, written by hand in the form that TensorFlow's tracer gives it."""

import pytest


def add_plane(space, name, events):
    plane = space.planes.add(name=name)
    plane.stat_metadata[1].name, plane.stat_metadata[2].name = "correlation_id", "tf_op"
    line = plane.lines.add(name="main")
    for number, (title, start, end, launch, op) in enumerate(events, 1):
        plane.event_metadata[number].name = title
        event = line.events.add(metadata_id=number, offset_ps=start, duration_ps=end - start)
        if launch:
            event.stats.add(metadata_id=1, uint64_value=launch)
        if op:
            event.stats.add(metadata_id=2, str_value=op)


def test_kernels_count_for_the_layer_that_launched_them_and_host_ops_stay(
    tf, tmp_path, monkeypatch
):
    from tensorflow.tsl.profiler.protobuf import xplane_pb2

    from tfbench_core.backends.tensorflow.profile import layers, trace

    space = xplane_pb2.XSpace()
    host = [
        ("step", 0, 10_000, None, None),
        ("lookup", 100, 1300, None, None),
        ("EagerLocalExecute: Gather", 200, 1200, None, None),
        ("dense", 2000, 2900, None, None),
        ("EagerLocalExecute: MatMul", 2100, 2200, None, None),
        ("cuLaunchKernel", 2150, 2160, 7, None),
    ]
    add_plane(space, "/host:CPU", host)
    add_plane(space, "/device:GPU:0", [("sgemm", 3000, 9000, 7, ":MatMul")])
    (tmp_path / "a.xplane.pb").write_bytes(space.SerializeToString())
    monkeypatch.setattr(
        layers, "part_of", lambda name: name if name in ("lookup", "dense") else None
    )
    found = trace.Trace(tmp_path)
    spent = layers._time_by_owner(found, trace.Calls(found, 0, 1))
    assert {owner.part: time for owner, time in spent.items()} == pytest.approx(
        {"lookup": 1000, "dense": 6000}
    )
    assert {op.type: op.end - op.start for op in found.ops()} == {"MatMul": 6000, "Gather": 1000}


@pytest.mark.parametrize("copies", [False, True])
def test_a_reused_batch_is_placed_anew_only_when_it_must_be_copied(tf, copies):
    import numpy as np

    from tfbench_core.backends.keras.private import Endless

    batches = Endless(
        lambda: np.ones((4, 2)), {"batch_size": 4}, reuses=True, copies=copies
    ).batches()
    assert (next(batches) is not next(batches)) == copies
