from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tfbench_core.analysis import same_results
from tfbench_core.contract.check import Check, Pipeline, Sketch
from tfbench_core.contract.result import Result, Trial

LOSSES = st.lists(st.floats(1e-3, 1e3), min_size=8, max_size=8)


def side(*trials):
    found = [Trial(metrics={}, first_losses=list(enumerate(each, 1))) for each in trials]
    return Result(id="a:b", status="ok", trials=found)


@given(LOSSES, st.integers(0, 7))
def test_a_percent_is_a_difference_and_rounding_is_none(losses, start):
    def moved(by):
        return side(*[losses[:start] + [each * by for each in losses[start:]]] * 2)

    assert same_results.of_sides(side(losses, losses), moved(1.00001)) is True
    assert same_results.of_sides(side(losses, losses), moved(1.01)) is False


@pytest.mark.parametrize(
    ("base", "new", "answer"),
    [
        ([[1, 2, 3], [1, 5, 6]], [[1, 7, 8], [1, 7, 8]], None),
        ([[1, 2, 3], [1, 5, 6]], [[2, 7, 8], [2, 7, 8]], False),
        ([[1, 2, 3]], [[4, 5, 6]], None),
        ([[1, 2, 3]], [[1, 2, 3]], True),
        ([[1, 2]], [[1, 2]], None),
        ([[], []], [[1, 2, 3], [1, 2, 3]], None),
    ],
)
def test_luck_and_too_few_losses_give_no_answer(base, new, answer):
    assert same_results.of_sides(side(*base), side(*new)) is answer


def check(values=(1.0, 2.0), rows=(2,), role="train", loss=1.0, **more):
    sketch = Sketch("float32 ()", list(rows), list(values), [1.0] * len(values))
    return Check(
        uses=[0],
        losses=[[(1, loss)]],
        pipelines=[Pipeline(role=role, epochs=[[sketch]] * 2, **more)],
    )


@pytest.mark.parametrize(
    ("changed", "said"),
    [
        (check(values=(2.0, 1.0)), "order"),
        (check(rows=(1, 1)), "batches"),
        (check(frozen_caches=1), "same random batches"),
        (check(loss=1.01), "losses or metrics differ"),
        (replace(check(), losses=[[(2, 1.0)]]), "cannot be compared"),
        (replace(check(), losses=[]), "other training calls"),
    ],
)
def test_what_makes_a_check_run_differ(changed, said):
    assert said in same_results.difference(check(), changed)


def test_a_validation_may_have_larger_batches():
    small, large = check(rows=(1, 1), role="validation"), check((1.0, 2.0, 3.0), (3,), "validation")
    assert same_results.difference(small, large) is None
