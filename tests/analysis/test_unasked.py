"""Sides that differ in something that nobody asked for are made equal, or get no verdict."""

import pytest

from tfbench_core.contract import limits


def on_gpu_unless_jax(s):
    return {"device": "cpu" if s["backend"] == "jax" else "gpu"}


@pytest.mark.parametrize(
    ("in_effect", "key"),
    [
        (on_gpu_unless_jax, "device gpu -> cpu"),
        (lambda s: {"tf32": s["backend"] == "jax"}, "tf32 false -> true"),
        (lambda s: {"feed": "cached" if s["backend"] == "jax" else "dataset"}, "feed"),
    ],
)
def test_a_back_end_gets_no_verdict_and_no_rank_under_other_conditions(sim, in_effect, key):
    sim.in_effect = in_effect
    (row,) = sim.json("ab", "sim:plain", "--b=backend=jax", code=2)
    assert row["verdict"] == "refused" and f"differ in {key}" in row["message"]
    cells = sim.json("sweep", "sim:plain", "--vary=backend=jax,tensorflow")["cells"]
    assert [each["rank"] for each in cells] == [1, None] and "not asked for" in cells[1]["notes"][
        -1
    ]


def test_a_difference_that_was_asked_for_gets_its_verdict(sim):
    sim.in_effect = lambda s: {"tf32": s["seed"] == 1}
    flags = "--b=seed=1", "--trials=3"
    assert sim.json("ab", "sim:plain", *flags, code=2)[0]["verdict"] == "refused"
    assert sim.json("ab", "sim:plain", *flags, "--b-env=NVIDIA_TF32_OVERRIDE=1")[0]["ratio"]


def test_sides_get_equal_threads_and_the_same_way_of_feeding(sim):
    sim("ab", "sim:plain", "--a=backend=jax", "--b=backend=torch", "--trials=2", code=None)
    threads = {s["intra_op_threads"] for s in sim.ran if s["backend"] == "torch"}
    assert threads == {len(limits.allowed_cpus())}
    assert all(request.flags.host_batches for request in sim.requests)
