"""The search alone, on lines of commits whose true speeds are known."""

import math
import random
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tfbench_core.analysis.commit_search import Broken, Search
from tfbench_core.contract.errors import OutOfTime


def hunt(losses, *, last=32, noise=0.02, seed=0, broken=(), most=200, wild=0.0):
    """`losses` are by commit. A `wild` share of the pairs is off by ten times the noise."""
    luck, pairs = random.Random(seed), []

    def level(position):
        return sum(math.log(1 - loss) for at, loss in losses.items() if at <= position)

    def measure(a, b):
        if len(pairs) >= most:
            raise OutOfTime
        pairs.append((a, b))
        if b in broken:
            raise Broken(b, "it does not run")
        return level(b) - level(a) + luck.gauss(0, noise * (10 if luck.random() < wild else 1))

    search = Search(last, measure, 0.05)
    try:
        return search.is_slower(last) and search.run(), pairs
    except OutOfTime:
        return None, pairs


def named(found):
    return found and found.outcome == "step" and found.before + 1 == found.at and found.at


@pytest.mark.parametrize(
    ("noise", "wild", "most", "least_named"),
    [(0.02, 0, 24, 195), (0.04, 0, 40, 185), (0.02, 0.05, 60, 180), (0.08, 0, 150, 180)],
)
@pytest.mark.extended
def test_one_slowdown_is_named_and_never_an_innocent(noise, wild, most, least_named):
    answers = Counter()
    for seed in range(200):
        culprit = seed % 32 + 1
        found, _ = hunt({culprit: 0.15}, noise=noise, wild=wild, seed=seed, most=most)
        answers[{culprit: "named", False: "open", None: "open"}.get(named(found), "innocent")] += 1
    assert answers["named"] >= least_named and not answers["innocent"], answers


def test_a_quiet_machine_needs_one_pair_for_each_halving():
    found, pairs = hunt({13: 0.15}, noise=0.005)
    assert (named(found), len(pairs)) == (13, 4 + 5 + 4)
    assert pairs[:4] == [(0, 32)] * 4 and pairs[-4:] == [(12, 13)] * 4


def test_ends_that_do_not_differ_blame_nobody():
    assert not any(named(hunt({}, noise=0.03, seed=seed)[0]) for seed in range(200))
    assert hunt({5: 0.3, 9: -1 / 0.7 + 1})[0] is False


@pytest.mark.parametrize("losses", [{7: 0.1, 25: 0.3}, {7: 0.3, 25: 0.1}, {7: 0.1, 8: 0.1, 9: 0.1}])
def test_the_first_of_several_slowdowns_is_named(losses):
    assert {named(hunt(losses, noise=0.01, seed=seed)[0]) for seed in range(30)} == {7}


def test_a_slowdown_that_was_undone_is_not_the_one():
    assert named(hunt({3: 0.2, 6: -0.25, 21: 0.2}, noise=0.01)[0]) == 21


@pytest.mark.parametrize(
    "losses", [dict.fromkeys(range(1, 33), 0.007), dict.fromkeys(range(9, 19), 0.02)]
)
@pytest.mark.extended
def test_a_loss_in_small_parts_is_called_spread(losses):
    assert {hunt(losses, noise=0.015, seed=seed)[0].outcome for seed in range(30)} == {"spread"}


def test_commits_that_do_not_run_are_passed_over():
    found, pairs = hunt({20: 0.15}, broken={*range(10, 19), 24}, noise=0.01)
    assert named(found) == 20
    assert max(Counter(b for _, b in pairs if 10 <= b < 19).values()) == 1


def test_a_culprit_among_broken_commits_leaves_candidates():
    found, _ = hunt({20: 0.15}, broken={19, 20, 21}, noise=0.01)
    assert (found.outcome, found.before, found.at) == ("step", 18, 22)


@given(st.integers(1, 40), st.data(), st.integers(4, 20))
def test_whenever_time_ends_the_culprit_is_among_the_candidates(last, data, most):
    culprit = data.draw(st.integers(1, last))
    broken = data.draw(st.sets(st.integers(1, last), max_size=5)) - {last}
    found, _ = hunt({culprit: 0.15}, last=last, broken=broken, most=most, seed=culprit, noise=0.015)
    assert found.before < culprit <= found.at
