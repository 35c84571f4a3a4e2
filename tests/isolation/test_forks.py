"""A forked worker is confined as a fresh one is, and its server changes nothing either."""

import pytest

DESTROYS = """
print("parent", hash("seed"))
print(*(line for line in open("/proc/self/status") if line.startswith("CapEff")))
shutil.rmtree("data")
pathlib.Path("~/notes").expanduser().write_text("changed")
with tempfile.NamedTemporaryFile("w", delete=False) as file:
    file.write("left")
"""


def test_forks_change_no_file_and_have_no_more_rights_than_fresh_workers(anyones_project):
    project = anyones_project
    project.write("data/file", "precious")
    (project.home / "notes").write_text("precious")
    project.hooks(DESTROYS)
    before = project.state()
    for fork in "10":
        flags = "--set=steps=5", "--trials=2", "--set=allocator=pool"
        (row,) = project.json("ab", "bench.py", *flags, env={"TFBENCH_FORK": fork}, code=None)
        assert row["new_trials"] == 2 and project.state() == before
    lines = [line for log in project.logs() for line in log.splitlines()]
    assert len({line for line in lines if line.startswith("parent")}) == 1 + 4
    assert len({line for line in lines if line.startswith("CapEff")}) == 1


@pytest.mark.slow
def test_keras_gets_no_folder_in_the_real_home_and_finds_its_private_one(project):
    project.write(
        "train.py",
        """
        import pathlib, keras, numpy as np

        print("parent", hash("seed"))
        source = pathlib.Path("source.txt").resolve()
        assert pathlib.Path(keras.utils.get_file("copy.txt", source.as_uri())).read_text() == "text"
        model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
        model.compile("sgd", "mse")
        model.fit(np.ones((640, 4)), np.ones((640, 1)), epochs=50, verbose=0)
        """,
    )
    project.write("source.txt", "text")
    (row,) = project.json("ab", "train.py", "--trials=1", "--set=seconds=0.3", code=4)
    assert row["ratio"] and not list(project.home.rglob("keras.json"))
    assert len({log.partition("parent")[2].split()[0] for log in project.logs()}) == 1
