"""tfbench against its peers: `overhead.py [PART ...]`."""

from __future__ import annotations

import argparse
import json
import sys
import tempfile
from functools import partial

from side_by_side import HERE, TFBENCH, alternate, report, seconds, sets, tfbench

PEERS = HERE / "models" / "peers.py"
BATCH = {"mlp": 10, "mnist": 128, "resnet50": 8, "shallow": 32}


def in_turns(work: str, target: str, model: str, pairs: int, *flags: str) -> None:
    """Side A is the peer, and side B is one of our loops."""
    batch = f"--set=batch_size={BATCH[model]}"
    (row,) = tfbench("ab", f"{PEERS}:{model}", batch, f"--trials={pairs}", *flags)
    interval = f"{row['low']:.3f} to {row['high']:.3f}"
    print(f"{model}, {work}: {row['ratio']:.3f} ({interval}; target {target})", flush=True)


def throughput(model: str, pairs: int) -> None:
    in_turns("reported rate / bare loop", ">= 0.98", model, pairs, "--b=workload=train")


def in_one_process(_: int) -> None:
    settings = sets({"batch_size": BATCH["mlp"], "allocator": "pool", "xla": False})
    (result,) = tfbench("run", HERE / "models" / "alternating.py", *settings)
    times = json.loads(result["extras"]["seconds"])
    report("mlp, reported rate / bare loop, in one process", ">= 0.99", *times)


def tuned(model: str, held: dict[str, object], steps: int, pairs: int) -> None:
    settings = sets({"batch_size": BATCH[model], **held})
    with tempfile.NamedTemporaryFile("w", suffix=".py", dir=PEERS.parent) as plain:
        plain.write(f"from peers import {model} as build_model\n")  # without the peers' loops
        plain.flush()
        found = tfbench("tune", plain.name, "--search-workload", *settings)
    for each in found["tried"]:
        print(" ", each)
    print(f"{model}, tune confirms {found['flags']}: {found['ratio']:.2f}", *found["notes"])
    picked = {"workload": "fit", "allocator": "system", **found["best"]["set"]}
    length = {"steps": steps, "warmup_steps": steps // 6}
    flags = ["--a-env=PEER=fit", "--a=allocator=system", *sets(held | length)]
    flags += [f"--b={key}={value}" for key, value in picked.items()]
    in_turns(
        "tune's pick / stock fit", ">= 3" if model == "mlp" else ">= 1.8", model, pairs, *flags
    )


def start(rounds: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        steps = sets({"workload": "train", "steps": 2, "warmup_steps": 1})
        trial = (TFBENCH, "run", "micro:keras_model_sequential_fit", *steps, "--output", folder)
        commands = {
            "trial": trial,
            "script": (sys.executable, PEERS),
            "list": (TFBENCH, "list"),
            "import": (sys.executable, "-c", "import tensorflow"),
        }
        times = alternate({name: partial(seconds, *c) for name, c in commands.items()}, rounds)
    report("a trial's fixed cost / bare script", "<= 1.15", times["trial"], times["script"])
    report("tfbench list / import tensorflow", "< 0.1", times["list"], times["import"])


PARTS = {
    **{model: partial(throughput, model) for model in ("mlp", "mnist", "resnet50")},
    "loop": in_one_process,
    "start": start,
    "tune-mlp": partial(tuned, "mlp", {}, 2400),
    "tune-shallow": partial(tuned, "shallow", {"xla": False, "onednn": False}, 24),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS))
    parser.add_argument("--rounds", type=int, default=4)
    arguments = parser.parse_args()
    for part in arguments.parts:
        PARTS[part](arguments.rounds)
