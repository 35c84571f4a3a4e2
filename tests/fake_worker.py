"""Stands in for the worker's interpreter, so that the parent can be tested without TensorFlow.

The option `act` says what to do, and may give one act per trial ("ok,segfault"). FAKE_ACT_<NAME>
overrides it for one scenario without changing its settings, and FAKE_SPEED multiplies `rate`.
"""

import json
import os
import random
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

request = json.loads(Path(sys.argv[-2]).read_text())
scenario = request["scenario"]
folder = Path(request["folder"])
options = scenario["options"]
index = json.loads(os.environ.get("TF_CONFIG", '{"task": {"index": 0}}'))["task"]["index"]
acts = os.environ.get(f"FAKE_ACT_{scenario['name'].upper()}", options.get("act", "ok")).split(",")
act = acts[min(int(folder.name.split("-")[1]), len(acts)) - 1]
act = os.environ.get(f"FAKE_WORKER_{index}", act)


def emit(event, **values):
    with open(sys.argv[-1], "a") as file:
        file.write(json.dumps({"event": event, "time": time.time(), **values}) + "\n")


def hang():
    sleeper = [sys.executable, "-c", "import time; time.sleep(120)"]
    children = [subprocess.Popen(sleeper, start_new_session=own) for own in (False, True)]
    pids = [os.getpid(), *(child.pid for child in children)]
    (folder / f"partial-{index}").write_text(json.dumps(pids))
    (folder / f"partial-{index}").rename(folder / f"pids-{index}")
    time.sleep(120)


def take_turns():
    if request["turns"] is not None:
        line = socket.socket(fileno=request["turns"]).makefile("rwb")
        for stage in range(4):
            line.write(json.dumps({"stage": stage}).encode() + b"\n")
            line.flush()
            line.readline()


def measure():
    take_turns()
    speed = float(os.environ.get("FAKE_SPEED", 1)) * random.lognormvariate(0, 0.002)
    rate = options.get("rate", 100.0) * speed
    examples = 10 * scenario["batch_size"]
    window = {"steps": 10, "seconds": examples / rate, "examples": examples}
    metrics = {"exp_per_second": rate, "first_step_time": 1.0, "peak_host_memory": 2**28}
    units = {
        "exp_per_second": ["examples/s", "higher"],
        "first_step_time": ["s", "lower"],
        "peak_host_memory": ["bytes", "lower"],
    }
    trial = {"metrics": metrics, "windows": [window] * 2, "warmup_windows": [window]}
    bounds = {"exp_per_second": [1e9, None]} if act == "miss_gate" else {}
    model = (
        {"parameters": int(os.environ["FAKE_PARAMETERS"])}
        if "FAKE_PARAMETERS" in os.environ
        else {}
    )
    emit("done", measurement={"trial": trial, "units": units, "bounds": bounds, "model": model})


print(f"log line of {act}", flush=True)
emit("phase", name="import")
if act == "never_join":
    hang()
emit("environment", values={"tensorflow": os.environ.get("FAKE_VERSION", "0.fake")})
emit("phase", name="connect" if act == "wait_to_join" else "measure")
if act in ("hang", "wait_to_join"):
    hang()
elif act in ("segfault", "killed"):
    os.kill(os.getpid(), signal.SIGSEGV if act == "segfault" else signal.SIGKILL)
elif act == "exit_early":
    sys.exit(0)
elif act == "bad_alloc":
    print("terminate called after throwing an instance of 'std::bad_alloc'", flush=True)
    os.abort()
elif act in ("oom", "diverged", "error"):
    emit("failed", status=act, message=f"acted out: {act}")
    sys.exit(1)
elif act == "leak":
    print(os.environ.get("MY_API_TOKEN"), os.environ.get("LICENCE"), "https://me:pa55word@host/x")
    sys.exit(1)
elif act in ("flood", "flood_and_die"):
    for _ in range(24):  # MiB
        sys.stdout.buffer.write(b"\xff\xfe\x00noise" * 2**17)
    if act == "flood_and_die":
        sys.exit(1)
elif act == "wait_for_go":
    for _ in range(1200):
        time.sleep(0 if Path("go").exists() else 0.05)
elif act == "slow":
    time.sleep(2)
elif act == "drop_xla":
    emit("setting", key="xla", value=False, reason="it is acted out.")
measure()
