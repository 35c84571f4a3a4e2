"""Workers that are forked from one import, and where they start fresh instead."""

import json
import signal
import textwrap

import psutil
import pytest

from harness import BARE_WORKER, all_gone, value, wait_for

HOOKS = """
import json, os, random, subprocess, sys, time

def run_workload(context):
    print("seen", json.dumps([hash("seed"), random.random(), os.environ.get("SIDE")]))
    {}
    context.measure(lambda: time.sleep(0.001))
    return True
"""
SHORT = ("--set=steps=5", "--trials=2")


@pytest.fixture
def bare(tfbench):
    tfbench.use_fake_worker(BARE_WORKER)
    tfbench.env.pop("PYTHONHASHSEED", None)
    tfbench.write("bench.py", HOOKS.format(""))
    return tfbench


def seen(tfbench):
    logs = (file.read_text() for file in tfbench.folder.glob("tfbench-results/*/*.log"))
    lines = (line for log in logs for line in log.splitlines() if line.startswith("seen "))
    return [json.loads(line.removeprefix("seen ")) for line in lines]


def parents(tfbench):
    """Forks of one process hash a string alike."""
    return len({each[0] for each in seen(tfbench)})


def test_all_workers_have_one_parent_but_their_own_variables_and_random_numbers(bare):
    bare("ab", "bench.py", "--b-env=SIDE=B", *SHORT, code=None)
    _, randoms, sides = zip(*seen(bare), strict=True)
    assert (parents(bare), len(set(randoms)), sides.count("B"), sides.count(None)) == (1, 4, 2, 2)


@pytest.mark.parametrize(
    "flag",
    [
        "--b-env=OMP_NUM_THREADS=1",
        "--b-env=MALLOC_ARENA_MAX=1",
        "--b=onednn=false",
        "--metric=startup_time",
        "--metric=peak_host_memory",
    ],
)
def test_workers_start_fresh_where_a_fork_would_differ(bare, flag):
    bare("ab", "bench.py", flag, *SHORT, code=None)
    assert parents(bare) == 4


def test_forks_can_be_switched_off(bare):
    bare("ab", "bench.py", *SHORT, env={"TFBENCH_FORK": "0"}, code=None)
    assert parents(bare) == 4


@pytest.mark.parametrize("name", ["sitecustomize", "random"])
def test_a_module_of_the_users_that_the_import_would_load_is_loaded(bare, name):
    real = "import os\nexec(open(os.path.dirname(os.__file__) + '/random.py').read())\n"
    bare.write(f"{name}.py", (real if name == "random" else "") + "print('mine')")
    done = bare("ab", "bench.py", *SHORT, code=None)
    logs = [file.read_text() for file in bare.folder.glob("tfbench-results/*/*.log")]
    assert ["mine" in log for log in logs] == [True] * 4
    assert f"your own {name} takes the place" in " ".join(done.stderr.split())


def test_a_crash_that_only_a_fork_has_is_no_failure(bare):
    bare.write(
        "bench.py", HOOKS.format("'--serve' in open('/proc/self/cmdline').read() and os.abort()")
    )
    (row,) = bare.json("ab", "bench.py", *SHORT, code=None)
    assert (row["new_trials"], parents(bare)) == (2, 4)


def test_a_forks_exit_code_is_reported(bare):
    bare.write("bench.py", HOOKS.format("os._exit(7)"))
    assert "7" in bare.json("ab", "bench.py", *SHORT, code=3)[0]["message"]


DAEMON = """
    if not os.fork():
        os.setsid()
        if not os.fork():
            print("daemon", os.getpid())
            time.sleep(120)
        os._exit(0)
    os.wait()
    time.sleep(float(os.environ.get("NAP", 0.2)))
"""


def daemons(tfbench, trial="*"):
    logs = (
        file.read_text() for file in tfbench.folder.glob(f"tfbench-results/*/trial-{trial}.log")
    )
    return [int(line[7:]) for log in logs for line in log.splitlines() if line.startswith("daemon")]


def test_a_daemon_that_a_fork_leaves_ends_with_its_trial(bare):
    bare.write("bench.py", HOOKS.format(DAEMON.strip()))
    with bare.start("ab", "bench.py", "--set=steps=5", "--trials=1000") as running:
        try:
            wait_for(lambda: daemons(bare, 2))
            assert len(daemons(bare, 1)) == 2 and all_gone(daemons(bare, 1))
            assert running.poll() is None
        finally:
            running.kill()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_neither_the_server_nor_a_fork_outlives_tfbench(bare, number):
    bare.write("bench.py", HOOKS.format(DAEMON.strip()))
    running = bare.start("ab", "bench.py", env={"NAP": "100"})
    wait_for(lambda: daemons(bare))
    family = psutil.Process(running.pid).children(recursive=True)
    commands = (each.as_dict(["cmdline"])["cmdline"] or [] for each in family)  # None if a zombie
    assert sum("--serve" in " ".join(each) for each in commands) >= 3
    running.send_signal(number)
    running.communicate(timeout=60)
    assert all_gone([*daemons(bare), *(each.pid for each in family)])


SCRIPT = """
import json, os
{}
import keras, numpy as np, tensorflow as tf
from tensorflow.python.util import _pywrap_util_port as port

drawn = [float(tf.random.uniform([])), np.random.rand(), float(keras.random.uniform([]))]
print("seen", json.dumps([hash("seed"), port.IsMklEnabled(), *drawn]))
model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
model.compile("sgd", "mse")
model.fit(np.ones((640, 4)), np.ones((640, 1)), epochs=50, verbose=0)
"""


def test_a_forked_script_draws_its_own_numbers_and_its_set_up_includes_the_import(tfbench):
    tfbench.write("train.py", SCRIPT.format("os.environ['TF_CPP_MIN_LOG_LEVEL'] = '3'"))
    tfbench("sweep", "train.py", "--trials=1", "--vary=seconds=0.3,0.4")  # `ab` would seed them.
    (parent, _, *one), (same, _, *other) = seen(tfbench)
    assert parent == same and all(a != b for a, b in zip(one, other, strict=True))
    for result in tfbench.saved():
        (trial,) = result["trials"]
        in_the_fork = sum(trial["phases"].get(name, 0) for name in ("build", "trace", "warm-up"))
        assert trial["job"]["parts"]["setup"] > in_the_fork
        assert value(result, "startup_time") > trial["phases"]["build"] + 0.5


@pytest.mark.slow
def test_a_variable_that_a_script_sets_before_its_import_acts(tfbench):
    lines = "os.environ['TF_ENABLE_ONEDNN_OPTS'] = os.environ.get('SIDE', '0')"
    tfbench.write("train.py", SCRIPT.format(textwrap.dedent(lines)))
    done = tfbench("ab", "train.py", "--b-env=SIDE=1", "--trials=1", "--set=seconds=0.3", code=4)
    assert sorted(each[1] for each in seen(tfbench)) == [False, True]
    assert "sets TF_ENABLE_ONEDNN_OPTS" in " ".join(done.stderr.split())
