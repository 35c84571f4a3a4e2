import json
import signal
import subprocess
import sys
import sysconfig

import pytest

from harness import wait_for
from repositories import FAKE_BENCH, commit, git
from sample_results import cli


@pytest.fixture
def ab(fake, monkeypatch):
    """`tfbench ab` in this process, with fake workers."""
    monkeypatch.chdir(fake.folder)
    monkeypatch.syspath_prepend(fake.site)
    for key in ("TFBENCH_PYTHON", "PYTHONPATH"):
        monkeypatch.setenv(key, fake.env[key])
    yield lambda *args, code=0: cli("ab", *args, code=code)
    sys.modules.pop("plugin_fake", None)


def rows(done):
    return json.loads(done.stdout)


def test_settings_differ_and_the_sides_are_saved_apart(ab, fake):
    (row,) = rows(ab("fake:a", "--a", "rate=100", "--b", "rate=80", "--json", code=1))
    assert (row["verdict"], row["differences"]) == ("slower", {"rate": [100, 80]})
    assert row["low"] < row["ratio"] == pytest.approx(0.8, rel=0.01)
    requests = [json.loads(f.read_text()) for f in fake.folder.glob("*/*/trial-*/request.json")]
    requests.sort(key=lambda request: request["started"])
    assert [r["scenario"]["options"]["rate"] for r in requests] == [100, 80, 80, 100] * 2
    assert [(r["status"], len(r["trials"])) for r in fake.saved()] == [("ok", 4)] * 2


def test_identical_sides_pass_and_are_never_pooled(ab):
    done = ab("fake:a", "--trials=3", "--threshold=10%", "--b=xla=off")  # as it is by default
    assert "Side B is no slower than side A" in done.stdout
    assert "The sides are the same" in done.stderr
    assert "ab_side" in cli("compare", "tfbench-results", "tfbench-results", code=2).stderr


def test_variables_differ(ab):
    done = ab("fake:a", "--b-env=FAKE_SPEED=2", "--trials=3", "--json")
    assert "The sides are the same" not in done.stderr
    (row,) = rows(done)
    assert (row["verdict"], row["differences"]) == ("faster", {"variables.FAKE_SPEED": [None, "2"]})


def test_interpreters_differ(ab, fake):
    other = fake.write(
        "venv/bin/python", f'#!/bin/sh\nFAKE_SPEED=2 exec "{fake.env["TFBENCH_PYTHON"]}" "$@"'
    )
    other.chmod(0o755)
    (row,) = rows(ab("fake:a", "--a-python=venv", "--trials=2", "--json", code=1))
    assert row["ratio"] == pytest.approx(0.5, rel=0.02)


def test_another_metric_is_judged(ab):
    options = ("--b=rate=10", "--trials=2", "--metric=peak_host_memory", "--json")
    assert rows(ab("fake:a", *options))[0]["ratio"] == 1


def test_a_spent_budget_is_inconclusive(ab):
    (row,) = rows(ab("fake:a", "--budget=0.001", "--json", code=4))
    assert (row["new_trials"], row["low"]) == (0, None)
    assert "during the first pair" in row["message"]


def test_a_failure_ends_one_scenario_and_keeps_its_trials(ab, fake):
    found = rows(ab("fake:[ab]", "--b-env=FAKE_ACT_A=ok,oom", "--trials=2", "--json", code=3))
    assert (found[0]["verdict"], found[0]["ratio"], found[1]["new_trials"]) == ("failed", None, 2)
    assert "Side B ended as oom" in found[0]["message"]
    kept = [(r["status"], len(r["trials"])) for r in fake.saved() if r["id"] == "fake:a"]
    assert kept == [("ok", 1), ("oom", 1)]


def test_a_missed_gate_does_not_pass(ab):
    assert "gate failed" in ab("fake:a", "--b=act=miss_gate", "--trials=1", code=1).stdout


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ("--b=gpu_private_threads=true", "gpu_private_threads=false here, because the difference"),
        ("--b=xal=true", "Did you mean xla"),
        ("--a-env=NAME", "--a-env takes KEY=VALUE"),
        ("--b-python=nowhere", "not a Python interpreter"),
        ("--base=main", "needs a git repository"),
    ],
)
def test_refused_before_any_trial(ab, fake, option, cause):
    assert cause in ab("fake:a", "--quick", option, code=2).stderr
    assert not list(fake.folder.glob("*/*/trial-1"))


def test_a_difference_that_the_worker_drops_is_refused_after_one_pair(ab, fake):
    done = ab("fake:a", "--quick", "--set=act=drop_xla", "--b=xla=true", code=2)
    assert "Both sides run with xla=false" in done.stderr
    assert [len(result["trials"]) for result in fake.saved()] == [1, 1]


def test_a_value_for_one_side_may_differ_from_the_others_scaled_one(ab):
    (row,) = rows(ab("fake:a", "--quick", "--b=steps=20", "--trials=1", "--json", code=4))
    assert row["differences"] == {"steps": [10, 20]}


def state(folder):
    index = (folder / ".git" / "index").read_bytes()
    return index, git(folder, "diff", "HEAD"), git(folder, "worktree", "list")


def test_base_runs_the_old_file_and_leaves_the_repository_alone(ab, fake, monkeypatch):
    bench = fake.write("my models/bench.py", FAKE_BENCH.format(rate=100.0, names=["kept", "gone"]))
    commit(fake.folder, bench)
    bench.write_text(FAKE_BENCH.format(rate=50.0, names=["kept", "added"]))
    hook = fake.write(".git/hooks/post-checkout", f'#!/bin/sh\ntouch "{fake.folder}/hooked"')
    hook.chmod(0o755)
    before = state(fake.folder)
    with monkeypatch.context() as patch:
        patch.setenv("GIT_INDEX_FILE", str(fake.folder / ".git" / "index"))  # as in a git hook
        found = rows(ab(bench, "--base=main", "--trials=2", "--json", code=3))
    assert [row["verdict"] for row in found] == ["slower", "missing", "not_compared"]
    assert found[0]["differences"]["rate"] == [100, 50]
    assert state(fake.folder) == before
    assert not (fake.folder / "hooked").exists()


def test_base_refuses_what_it_could_not_change(ab, fake):
    commit(fake.folder, fake.write("kept.py", "def build_model(): ..."))
    fake.write("untracked.py", "def build_model(): ...")
    before = state(fake.folder)
    assert "names no commit" in ab("kept.py", "--base=nope", code=2).stderr
    assert "is not in revision main" in ab("untracked.py", "--base=main", code=2).stderr
    assert "is not in revision main" in ab("fake:a", "--base=main", code=2).stderr
    assert "is not in the repository" in ab("resnet50:1_gpu", "--base=main", code=2).stderr
    assert state(fake.folder) == before


def test_an_interrupted_base_run_of_a_plugin_removes_its_worktree(fake, tmp_path_factory):
    commit(fake.folder, "site/plugin_fake.py")
    before = state(fake.folder)
    temporary = tmp_path_factory.mktemp("temporary")
    running = fake.start(
        "ab", "fake:a", "--base=main", "--set=act=hang", env={"TMPDIR": str(temporary)}
    )
    try:
        wait_for(lambda: len(list(fake.folder.glob("*/*/trial-1/pids-0"))) == 2)
        (tree,) = temporary.glob(f"*/{fake.folder.name}")
        assert (tree / "site/plugin_fake.py").exists()
    finally:
        running.send_signal(signal.SIGTERM)
        _, printed = running.communicate(timeout=120)
    assert running.returncode == 130
    assert "the same as at main" in printed
    assert not list(temporary.iterdir())
    assert state(fake.folder) == before


@pytest.mark.slow
def test_real_workers_with_an_old_package_and_another_interpreter(tfbench):
    tfbench.write(
        "bench.py",
        """
        import time, keras, tensorflow as tf
        from mylib import PAUSE

        def build_model():
            model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
            model.compile("sgd", "mse")
            return model

        def make_dataset(context):
            def batches():
                while True:
                    time.sleep(PAUSE)
                    yield tf.ones((context.batch_size, 4)), tf.ones((context.batch_size, 1))

            shapes = tuple(tf.TensorSpec((context.batch_size, n)) for n in (4, 1))
            return tf.data.Dataset.from_generator(batches, output_signature=shapes)
        """,
    )
    library = tfbench.write("site/mylib.py", "PAUSE = 0.02")
    commit(tfbench.folder, "bench.py", library)
    library.write_text("PAUSE = 0.3")

    # An environment with TensorFlow and no tfbench: a .pth file does not load further .pth files.
    venv = tfbench.folder / "venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True, timeout=120)
    (packages,) = venv.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))

    settings = ("--set=steps=16", "--set=warmup_steps=6", "--set=log_steps=2")
    (row,) = tfbench.json(
        "ab", "bench.py", "--base=main", "--a-python=venv", "--trials=2", *settings, code=None
    )
    assert row["ratio"] < 0.5, row
    assert row["differences"]["git_dirty"] == [False, True]
