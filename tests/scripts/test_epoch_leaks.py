import pytest

from tfbench_core.scripts.job.epoch_leaks import EpochLeaks
from tfbench_core.scripts.job.ledger import Cost


@pytest.mark.parametrize(
    ("kept", "freed_later", "said"),
    [
        ([90, 20, 20, 20, 20], 0, "in validation, by about 20 MiB"),
        ([90, 20, 0, 0, 0], 0, None),
        ([90, 20, 20, 20, 20], 20, None),
        ([90, 20, 20], 0, None),
    ],
)
def test_only_memory_that_is_kept_every_time_is_a_leak(monkeypatch, kept, freed_later, said):
    leaks, cost, resident = EpochLeaks(), Cost("validation", None), [500]
    monkeypatch.setattr("tfbench_core.worker.host.resident_memory", lambda: resident[0] * 2**20)
    for mebibytes in kept:
        with leaks.watching(cost):
            resident[0] += mebibytes
        resident[0] -= freed_later
    assert said in leaks.warning() if said else leaks.warning() is None
    assert leaks.needs_more_epochs == (len(kept) == 3)
