"""Two different runs never count as one, nor one as two, whichever command asks."""

import json
import shutil
import subprocess
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness import BARE_WORKER, DATA, Tfbench
from sample_results import result
from tfbench_core import Scenario
from tfbench_core.analysis import pooling, series
from tfbench_core.settings.table import DEFAULTS

MODEL = "def build_model(): ...\n"


def pooled(*results):
    """How many trials `compare` takes for samples of one thing, after checking `report` agrees."""
    runs = [
        replace(
            each, started=str(i), run_id=str(i), environment={"git_commit": "c"} | each.environment
        )
        for i, each in enumerate(results)
    ]
    found = pooling.pool(runs, "new")
    groups = series.group(runs)
    assert bool(found.conflict) == any(each.without("machine").distinct for each in groups)
    assert len(found.result.trials) == len(groups[-1].newest.trials)
    return len(found.result.trials)


@given(st.sets(st.sampled_from(sorted(DEFAULTS))))
def test_a_setting_that_an_older_result_lacks_was_at_its_default(lacking):
    asked = Scenario(name="", steps=5).settings
    used = asked | {"onednn": True, "workload": "fit"}
    older = [{k: v for k, v in s.items() if k not in lacking - {"steps"}} for s in (asked, used)]
    old = result([1], requested=older[0], settings=older[1])
    assert pooled(old, result([2], requested=asked, settings=used)) == 2
    other = {"xla": True}
    assert pooled(old, result([2], requested=asked | other, settings=used | other)) == 1


@pytest.mark.parametrize(("model", "trials"), [("A100", 2), ("T4", 1)])
def test_two_gpus_pool_if_they_are_of_one_model(model, trials):
    first, second = (
        result([1], environment={"variables": {"CUDA_VISIBLE_DEVICES": index}, "devices": [name]})
        for index, name in (("0", "A100"), ("3", model))
    )
    assert pooled(first, second) == trials


def test_other_data_is_another_run_and_a_copy_of_it_is_not(fake):
    fake.write("bench.py", MODEL)
    for name, size in (("small", "1"), ("big", "9"), ("copy", "9")):
        fake.write(f"{name}/size.txt", size)
    small, big = (fake.run("bench.py", "--data-dir", name, "--resume") for name in ("small", "big"))
    assert small["run_id"] != big["run_id"]
    assert big["environment"]["data_path"] == str(fake.folder / "big")
    assert fake.run("bench.py", "--data-dir=big", "--resume") == big
    fake.run("bench.py", "--data-dir=copy")
    fake.run("bench.py", "--data-dir=big", "--output=base")
    assert fake.json("compare", "base", "tfbench-results", code=4)[0]["new_trials"] == 2
    fake.write("big/more.txt", "1")
    assert fake.run("bench.py", "--data-dir=big", "--resume")["run_id"] != big["run_id"]


def test_a_trial_of_another_model_does_not_join_an_earlier_run(fake):
    first = fake.run("fake:a", env={"FAKE_PARAMETERS": "172"})
    second = fake.run("fake:a", "--resume", "--trials=2", env={"FAKE_PARAMETERS": "1050004"})
    assert (second["model"]["parameters"], len(second["trials"])) == (1050004, 2)
    assert fake.saved() == [first, second]


def test_a_setting_that_changes_between_trials_ends_the_run(fake):
    found = fake.run("fake:a", "--trials=2", "--set=xla=on", "--set=act=ok,drop_xla", code=3)
    assert (found["status"], len(found["trials"]), found["settings"]["xla"]) == ("error", 1, True)
    assert "xla true -> false" in found["message"]


READER = """
    import glob, pathlib, sys
    sys.path.insert(0, "elsewhere")
    import sizes
    log = open("notes.txt", "a")

    def run_workload(context):
        extra = pathlib.Path(max(glob.glob("conf/*"))).read_text()
        context.record("width", sizes.WIDTH + int(extra))
        return True
"""


@pytest.mark.parametrize(
    ("name", "text", "trials"),
    [("conf/v1", "8", 1), ("conf/v2", "8", 2), ("elsewhere/sizes.py", "WIDTH = 5 + 0", 1)],
)
def test_an_edit_to_a_file_that_the_model_reads_is_new_code(tfbench, name, text, trials):
    tfbench.use_fake_worker(BARE_WORKER)
    files = {"bench.py": READER, "conf/v1": "4", "elsewhere/sizes.py": "WIDTH = 1", "notes.txt": ""}
    for each in files.items():
        tfbench.write(*each)
    first = tfbench.run("bench.py")
    assert sorted(first["environment"]["inputs"]) == ["conf/v1", "elsewhere/sizes.py"]
    assert tfbench.run("bench.py", "--resume") == first
    tfbench.write(name, text)
    again = tfbench.run("bench.py", "--resume", f"--trials={trials}")
    assert [trial["metrics"]["width"] for trial in again["trials"]] == [9] * trials
    (measures,) = json.loads(
        tfbench("report", "tfbench-results", "--format=bencher").stdout
    ).values()
    assert measures["width"]["value"] == 9


def test_a_project_in_a_folder_named_like_site_packages_is_still_the_users(tmp_path):
    (folder := tmp_path / "ml-packages").mkdir()
    tfbench = Tfbench(folder)
    tfbench.use_fake_worker(BARE_WORKER)
    for each in {"bench.py": READER, "conf/v1": "4", "elsewhere/sizes.py": "WIDTH = 1"}.items():
        tfbench.write(*each)
    tfbench.run("bench.py")
    tfbench.write("elsewhere/sizes.py", "WIDTH = 5 + 0")
    assert tfbench.run("bench.py", "--resume")["metrics"]["width"]["value"] == 9


def test_run_does_not_resume_a_side_of_a_comparison(sim):
    given = ("sim:plain", "--set=allocator=pool", "--set=steps=20", "--trials=2")
    sim("ab", *given, code=None)
    assert "ab_side" not in sim.json("run", *given, "--resume")[0]["extras"]


def test_a_plugin_is_identified_by_its_own_code_and_repository(fake):
    git = ["git", "-C", fake.site, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for step in (["init"], ["commit", "--allow-empty", "--no-gpg-sign", "-m."], ["rev-parse", "@"]):
        done = subprocess.run([*git, *step], check=True, capture_output=True, text=True, timeout=60)
    first = fake.run("fake:a")
    assert first["environment"]["git_commit"] == done.stdout.strip()
    assert fake.run("fake:a", "--resume") == first
    with (fake.site / "plugin_fake.py").open("a") as file:
        file.write("WIDTH = 2\n")
    assert fake.run("fake:a", "--resume")["run_id"] != first["run_id"]


def test_hidden_values_still_tell_runs_apart(fake):
    for length in (8, 512):
        found = fake.run("fake:a", f"--env=MAX_TOKEN_LEN={length}")
        assert found["environment"]["variables"]["MAX_TOKEN_LEN"] == "[hidden]"
    fake.run("fake:a", "--output=base")
    assert "MAX_TOKEN_LEN" in fake("compare", "base", "tfbench-results", code=2).stderr
    assert len(json.loads(fake("report", "tfbench-results", "--format=bencher").stdout)) == 2


def test_a_variable_that_spells_the_scenario_does_not_hide_it_from_resume(fake):
    arguments = ("resnet50:1_gpu", "--env=MODEL=resnet50", "--resume")
    assert fake.run(*arguments) == fake.run(*arguments)


@pytest.fixture
def released(fake):
    """What commit 41dede4 stored with the fake worker, as if in this folder on this machine."""
    here = fake.run("fake:b", "--output=probe")["environment"]
    shutil.copytree(DATA / "runs-41dede4", fake.folder / "old")
    for file in (fake.folder / "old").rglob("*.json"):
        stored = json.loads(file.read_text().replace("FOLDER", str(fake.folder)))
        facts = stored.get("environment") or stored.get("conditions") or {}
        facts |= {key: here[key] for key, value in facts.items() if value == "MACHINE"}
        if "conditions" in stored:
            now = json.loads(next(fake.folder.glob("probe/*/run.json")).read_text())["conditions"]
            facts |= {key: now[key] for key in ("tensorflow", "keras", "driver", "gpus")}
        file.write_text(json.dumps(stored))
    fake.env = {k: v for k, v in fake.env.items() if k not in here["variables"]}
    fake.env["CUDA_VISIBLE_DEVICES"] = ""
    fake.write("bench.py", MODEL)
    (fake.folder / "small").mkdir()
    return fake


@pytest.mark.parametrize(
    ("kind", "arguments"),
    [("file", ["bench.py", "--data-dir=small", "--env=API_TOKEN=abcdef"]), ("plugin", ["fake:a"])],
)
def test_the_first_releases_results_resume_pool_and_compare(released, kind, arguments):
    folder = f"old/{kind}"
    (old,) = released.saved(folder)
    released.run(*arguments, "--trials=2", "--output=new")
    (row,) = released.json("compare", folder, "new")
    assert (row["verdict"], row["differences"]) == ("no_slower", {})
    shutil.copytree(released.folder / folder, released.folder / "both")
    released.run(*arguments, "--output=both")
    assert released.json("compare", "both", "new")[0]["base_trials"] == 3
    resumed = released.run(*arguments, "--trials=3", "--resume", "--output", folder)
    assert (resumed["run_id"], resumed["trials"][:2]) == (old["run_id"], old["trials"])
    assert len(resumed["trials"]) == 3 and resumed["environment"]["code_digest"]


def test_the_first_releases_run_is_not_resumed_on_other_data(released):
    (old,) = released.saved("old/file")
    arguments = ("bench.py", "--data-dir=site", "--env=API_TOKEN=abcdef", "--output=old/file")
    assert released.run(*arguments, "--resume")["run_id"] != old["run_id"]


def test_the_first_releases_ab_gets_its_verdict_in_a_report(released):
    assert "1 slower" in released("report", "old/ab").stdout
