"""A family's options have a namespace of their own. sim:clash has `seconds` and `allocator`."""

import pytest

from harness import DATA
from tfbench_core.catalog.installed import Catalog
from tfbench_core.reports.formats import Formats

OLD_RESULT = DATA / "result-format-1-options-named-like-settings.json"


def test_an_option_and_a_setting_of_one_name_are_set_apart(sim):
    flags = ["--set=options.seconds=7", "--set=options.allocator=mine", "--set=settings.seconds=2"]
    (result,) = sim.json("run", "sim:clash", *flags)
    (scenario,) = (request.scenario for request in sim.requests)
    assert (scenario.seconds, scenario.allocator, scenario.steps) == (2, "system", None)
    assert scenario.options == {"seconds": 7, "allocator": "mine"}
    shown = {"seconds": 2, "options.seconds": 7, "allocator": "system", "options.allocator": "mine"}
    assert shown.items() <= result["settings"].items()


@pytest.mark.parametrize(
    "command", ["run --set=seconds=7", "ab --b=Seconds=7", "sweep --vary=seconds=1,2"]
)
def test_a_bare_name_that_both_have_is_refused_with_both_spellings(sim, command):
    name, flag = command.split()
    said = sim(name, "sim:clash", flag, code=2).stderr
    assert "options.seconds" in said and "settings.seconds" in said
    assert not sim.requests


def test_any_option_and_setting_may_be_written_in_full(fake):
    result = fake.run("fake:a", settings={"options.rate": 50, "settings.batch_size": 3})
    assert (result["settings"]["rate"], result["settings"]["batch_size"]) == (50, 3)
    assert "mean rate" in fake("run", "fake:a", "--set=options.rat=1", code=2).stderr
    assert "Unknown" in fake("run", "fake:a", "--set=options.batch_size=1", code=2).stderr


@pytest.mark.parametrize(
    "command",
    ["ab --trials=4", "diagnose", "tune --budget=1h", "sweep --vary=settings.seconds=1,2"],
)
def test_experiments_change_the_setting_and_leave_the_option(sim, command):
    name, *flags = command.split()
    sim(name, "sim:clash", "--set=options.seconds=7", *flags)
    scenarios = [request.scenario for request in sim.requests]
    assert all(each.options == {"seconds": 7, "allocator": "theirs"} for each in scenarios)
    assert ("pool" in {each.allocator for each in scenarios}) == (name in ("diagnose", "tune"))


def test_a_family_cannot_declare_one_of_our_workloads(tfbench):
    source = """
    from tfbench_core import Family, Scenario, hookimpl

    @hookimpl
    def register_families():
        return [Family(name="old", scenarios=[Scenario(name="a")], workloads=["latency"])]
    """
    tfbench.install("old", source)
    said = " ".join(tfbench("run", "old:a", code=2).stderr.split())
    assert "'latency', which is tfbench's own" in said


def test_a_stored_result_with_options_named_like_settings_opens(sim, tmp_path):
    (shown,) = sim.json("show", OLD_RESULT)
    assert (shown["settings"]["seconds"], shown["settings"]["backend"]) == ("short", "cudnn")
    assert "cudnn" in sim("show", OLD_RESULT).stdout
    assert sim.json("compare", OLD_RESULT, OLD_RESULT, code=None)
    for name in Formats(Catalog().plugins).all:
        sim("report", OLD_RESULT, "--format", name, "--output", tmp_path / f"as-{name}")
