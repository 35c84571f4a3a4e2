"""Each real depth, scaled down, through the real program."""

import pytest

from harness import value

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("selector", "settings", "parameters"),
    [
        ("revnet38:train_synthetic", {"precision": "bf16", "xla": True}, 464_026),
        ("revnet110:train_synthetic", {}, 1_725_578),
        ("revnet164:train_synthetic", {"workload": "forward", "eager": True}, 1_650_346),
        ("revnet56:eager_apply_async", {}, 20_553_064),
        ("revnet56:eager_train_compiled_bs_16", {}, 20_553_064),
        ("revnet104:train_synthetic", {"workload": "forward"}, 40_625_512),
    ],
)
def test_throughput(tfbench, selector, settings, parameters):
    result = tfbench.run(selector, settings=settings, timeout=800)
    assert (result["status"], result["model"]["parameters"]) == ("ok", parameters)
    assert value(result, "exp_per_second") > 0


def test_train_and_eval_on_cifar(tfbench, cifar):
    archive = cifar("cifar100", archive=True, per_file=70)
    result = tfbench.run("revnet164:train_and_eval_cifar100", "--data-dir", archive, timeout=800)
    assert result["model"]["parameters"] == 1_650_346 + 90 * 513
    assert 0 <= value(result, "accuracy_top_1") <= 1


@pytest.mark.parametrize("selector", ["revnet104:train_and_eval", "revnet56:train_and_eval_tpu"])
def test_train_and_eval_on_imagenet_records(tfbench, selector):
    tfbench("data", "sample", "records", "--train", 32, "--validation", 16)
    settings = {"export": "saved"} if "tpu" in selector else {}
    result = tfbench.run(selector, "--data-dir", "records", settings=settings, timeout=800)
    assert 0 <= value(result, "accuracy_top_1") <= 1
    assert (tfbench.folder / "saved" / "saved_model.pb").is_file() == bool(settings)
