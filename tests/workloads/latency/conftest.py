import json

import pytest

# A third party's runtime, whose "model" is a file that says how long a request takes.
PAUSE = """
import json, sys, time
from pathlib import Path
from tfbench_core import LoadedModel, Runtime, hookimpl

def load(path, threads):
    model = json.loads(path.read_text())
    time.sleep(model.get("loading", 0))
    calls = 0

    def run(x):
        nonlocal calls
        calls += 1
        stalls = calls == model.get("stall_at") or calls % model.get("every", 10**9) == 0
        end = time.perf_counter() + (model["stall"] if stalls else model["seconds"])
        while time.perf_counter() < end:
            pass
        return {"y": x["x"] * model.get("factor", 1)}

    inputs = {"x": ([model.get("batch"), 4], "float32")}
    return LoadedModel(run=run, threads=threads or 3, provider="Sand", inputs=inputs)

@hookimpl
def register_runtimes():
    return [Runtime(name="pause", suffix=".pause", load=load, export=lambda path: None)]
"""


@pytest.fixture
def pause(tfbench):
    """The real program and workers. `pause.model(...)` writes a model of a known speed."""
    tfbench.install("pause", PAUSE)
    tfbench.model = lambda name="model.pause", **facts: tfbench.write(name, json.dumps(facts)).name
    return tfbench
