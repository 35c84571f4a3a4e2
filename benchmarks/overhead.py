"""tfbench against its peers: `overhead.py [mlp|mnist|resnet50|start|tune-mlp|tune-mnist ...]`."""

from __future__ import annotations

import argparse
import os
import sys
import tempfile
from functools import partial

from side_by_side import HERE, TFBENCH, alternate, output, report, seconds, sets, tfbench

# Scenario, steps, warm-up steps, and steps per window.
MODELS = {
    "mlp": ("micro:keras_model_sequential_fit", 4200, 200, 100),
    "mnist": ("mnist:conv_mnist_bs_128", 170, 20, 10),
    "resnet50": ("resnet50:1_gpu_no_dist_strat", 25, 5, 10),
}
PEER = (sys.executable, HERE / "peers.py")


def peer(model: str, loop: str) -> float:
    return float(output(*PEER, model, loop, *MODELS[model][1:3]))


def settings_for(model: str) -> dict[str, object]:
    _, steps, warmup, window = MODELS[model]
    data = {"data": "synthetic"} if model == "mnist" else {}
    return {"steps": steps, "warmup_steps": warmup, "log_steps": window, **data}


def ours(model: str, **settings: object) -> float:
    (result,) = tfbench("run", MODELS[model][0], *sets(settings_for(model) | settings))
    return float(result["metrics"]["exp_per_second"]["value"])


def throughput(model: str, rounds: int) -> None:
    sides = {"ours": partial(ours, model, workload="train"), "bare": partial(peer, model, "bare")}
    if model == "mlp":
        sides["fit"] = partial(peer, model, "fit")
    rates = alternate(sides, rounds)
    target = ">= 0.95" if model == "mlp" else ">= 0.98"
    report(f"{model}, reported rate / bare loop", target, rates["ours"], rates["bare"])
    if model == "mlp":
        report("mlp, tfbench's step / stock fit", ">= 1.25", rates["ours"], rates["fit"])


def tuned(model: str, rounds: int) -> None:
    if model == "mnist":  # as on a CPU where oneDNN is off by default
        os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"
    # The MNIST scenario's own loop runs whole epochs, of which few fit into the budget.
    start = sets({"data": "synthetic", "workload": "fit"}) if model == "mnist" else []
    found = tfbench("tune", MODELS[model][0], *start, "--budget", 180)
    best = found["best"]
    print(f"{model}, tune picks {best}", *found["notes"], flush=True)
    sides = {"ours": partial(ours, model, **{"workload": "fit", **best["set"]})}
    rates = alternate(sides | {"fit": partial(peer, model, "fit")}, rounds)
    target = ">= 3" if model == "mlp" else ">= 1.5"
    report(f"{model}, tune's pick / stock fit", target, rates["ours"], rates["fit"])
    os.environ.pop("TF_ENABLE_ONEDNN_OPTS", None)


def start(rounds: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        one_step = sets({"workload": "train", "steps": 2, "warmup_steps": 1})
        commands = {
            "trial": (TFBENCH, "run", MODELS["mlp"][0], *one_step, "--output", folder),
            "script": (*PEER, "mlp", "bare", 2, 1),
            "list": (TFBENCH, "list"),
            "import": (sys.executable, "-c", "import tensorflow"),
        }
        times = alternate({name: partial(seconds, *c) for name, c in commands.items()}, rounds)
    report("a trial's fixed cost / bare script", "<= 1.15", times["trial"], times["script"])
    report("tfbench list / import tensorflow", "< 0.1", times["list"], times["import"])


PARTS = {
    **{model: partial(throughput, model) for model in MODELS},
    "start": start,
    "tune-mlp": partial(tuned, "mlp"),
    "tune-mnist": partial(tuned, "mnist"),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS))
    parser.add_argument("--rounds", type=int, default=4)
    arguments = parser.parse_args()
    for part in arguments.parts:
        PARTS[part](arguments.rounds)
