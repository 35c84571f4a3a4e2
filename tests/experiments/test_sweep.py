import pytest

GRID = ("sweep", "sim:plain", "--vary", "xla=false,true", "--vary", "batch_size=32,128,4096")


def by_cell(table):
    return {tuple(row["set"].values()): row for row in table["cells"]}


def with_oom(s):
    if s["batch_size"] > 1000:
        return "oom"
    return 0.008 if s["xla"] and s["batch_size"] == 128 else 0.01


def test_a_grid_is_ranked_with_ties_and_an_out_of_memory_row(sim):
    sim.step, sim.first_step = with_oom, lambda s: 11.0 if s["xla"] else 1.0
    table = sim.json(*GRID)
    assert [(row["rank"], row["tie"], row["status"]) for row in table["cells"]] == [
        (1, False, "ok"),
        (2, False, "ok"),
        (3, True, "ok"),
        (3, True, "ok"),
        (None, None, "oom"),
        (None, None, "oom"),
    ]
    cells = by_cell(table)
    best, rate = cells[True, 128], cells[True, 128]["exp_per_second"]
    assert rate["low"] < 16_000 < rate["high"]
    assert best["compile_time"] == pytest.approx(11, abs=0.01)
    assert best["peak_host_memory"] == 2**28
    assert best["xla_pays_off_after_steps"] == pytest.approx(10 / 0.002, rel=0.1)
    assert cells[True, 32]["xla_pays_off_after_steps"] is None
    assert cells[True, 4096]["exp_per_second"] is None


def test_the_text_has_every_cell(sim):
    sim.step = lambda s: with_oom(s) if s["batch_size"] > 32 else 0.02 if s["xla"] else 0.01
    text = sim(*GRID).stdout
    for part in ("95% interval", "compile time", "256 MiB", "pays off after", "never pays off"):
        assert part in text
    assert "xla=true batch_size=4096: acted out: oom" in text


def test_trials_take_turns_so_that_drift_ranks_nothing(sim):
    sim.step = lambda s: 0.01 * 1.05 ** len(sim.ran)
    done = sim("sweep", "sim:plain", "--vary", "seed=1,2,3", "--trials", 4)
    assert [s["seed"] for s in sim.ran] == [1, 2, 3, 3, 2, 1] * 2
    assert done.stdout.count("1 (tie)") == 3


def test_one_trial_cannot_call_a_tie(sim):
    table = sim.json("sweep", "sim:plain", "--vary", "seed=1,2", "--trials", 1)
    assert [row["tie"] for row in table["cells"]] == [None, None]
    assert "may be ties" in table["notes"][0]


def test_an_interrupted_sweep_resumes(sim):
    def interrupt(s):
        if len(sim.ran) == 8:
            raise KeyboardInterrupt
        return 0.01

    sim.step = interrupt
    args = ("sweep", "sim:plain", "--vary", "seed=1,2,3")
    statuses = [row["status"] for row in sim.json(*args, code=130)["cells"]]
    assert statuses == ["ok", "interrupted", "interrupted"]
    assert all(row["rank"] for row in sim.json(*args, "--resume")["cells"])
    assert [s["seed"] for s in sim.ran[8:]] == [2, 3]
    sim(*args, "--resume")
    assert len(sim.ran) == 10


def test_scaling_efficiency_is_against_the_fewest_replicas(sim):
    sim.noise, sim.step = 0, lambda s: 0.01 * {1: 1, 2: 1.25, 4: 2}[s["devices"]] / (1 + s["xla"])
    table = sim.json("sweep", "sim:plain", "--vary", "devices=1,2,4", "--vary", "xla=off,on")
    for (devices, _), row in by_cell(table).items():
        assert row["scaling_efficiency"] == pytest.approx({1: 1, 2: 0.8, 4: 0.5}[devices])
    assert "share its cores" in table["notes"][0]


def test_cells_that_cannot_differ_say_so(sim):
    sim.in_effect = lambda s: {"xla": False}
    args = ("--vary", "precision=fp32,amp", "--vary", "xla=false,true", "--vary", "eager=no,yes")
    cells = by_cell(sim.json("sweep", "sim:plain", *args, "--set=loss_scale=none"))
    assert cells["fp32", True, True]["status"] == "conflict"
    assert "conflicts with eager=true" in cells["fp32", True, True]["message"]
    assert cells["amp", False, False]["status"] == "duplicate"
    assert "needs a GPU" in cells["amp", False, False]["message"]
    assert cells["fp32", True, False]["notes"] == ["It ran with xla=false."]
    assert len(sim.ran) == 3 * 3


def test_unequal_scaling_is_pointed_out(sim):
    done = sim("sweep", "sim:gpu", "--vary", "xla=false,true")
    assert "scaled down differently (seed is" in done.stdout
    assert "ok (scaled)" in done.stdout and "batch_size 128 -> 8" in done.stderr


@pytest.mark.parametrize(("first", "second"), [(0.01, "crashed"), ("oom", "oom")])
def test_a_crash_or_an_empty_table_exits_3(sim, first, second):
    sim.step = lambda s: second if s["seed"] == 1 else first
    table = sim.json("sweep", "sim:plain", "--vary", "seed=1,2", code=3)
    assert bool(by_cell(table)[2,]["rank"]) == (first == 0.01)


@pytest.mark.parametrize(
    ("args", "text"),
    [
        (["--vary=batch_size=32,many"], "batch_size=many is not valid"),
        (["--vary=batch_size=32,"], "is not valid"),
        (["--vary=xal=true,false"], "Did you mean xla"),
        (["--vary=xla"], "--vary takes KEY=VALUE"),
        (["--vary=xla=on,true"], "repeats a value"),
        (["--vary=xla=on,off", "--set=xla=on"], "given twice"),
        (["--vary=steps_per_call=2,4", "--set=eager=true"], "conflicts with eager"),
        ([], "--vary"),
    ],
)
def test_bad_grids_are_refused_before_any_work(sim, args, text):
    assert text in sim("sweep", "sim:plain", *args, code=2).stderr
    assert not sim.ran


def test_cells_are_ranked_with_the_page_faults_that_the_job_would_have(sim):
    faults = lambda s: s["batch_size"] == 64 and s["allocator"] == "system"  # noqa: E731
    sim.step = lambda s: 0.03 if faults(s) else 0.01
    found = sim.json("sweep", "sim:plain", "--vary=batch_size=32,64")
    assert found["cells"][0]["set"] == {"batch_size": 32}
