"""Large files and submodules, as CI checks them out."""

import pytest

from repositories import Repository, git
from tfbench_core.experiments.revisions import worktree

POINTER = "version https://git-lfs.example.invalid/spec/v1\n"
# It stands in for git-lfs, whose download needs a credential.
SMUDGE = '[ -n "$GIT_LFS_SKIP_SMUDGE" ] && cat || git config http.extraheader'


@pytest.mark.parametrize("today", [POINTER, "real"])
def test_a_large_file_is_fetched_only_if_the_user_has_it_too(tmp_path, today):
    repo = Repository(tmp_path)
    (tmp_path / ".gitattributes").write_text("*.bin filter=lfs\n")
    (tmp_path / "data.bin").write_text(POINTER)
    git(tmp_path, "add", ".")
    commit = repo.commit()
    (tmp_path / ".git" / "secret").write_text("[http]\nextraheader = fetched\n")
    git(tmp_path, "config", f"includeIf.gitdir:{tmp_path}/.git.path", "secret")
    git(tmp_path, "config", "filter.lfs.smudge", SMUDGE)
    (tmp_path / "data.bin").write_text(today)
    with worktree.checked_out(tmp_path, commit) as old:
        assert (old.root / "data.bin").read_text() == (POINTER if today == POINTER else "fetched\n")


def test_the_commit_that_an_old_revision_pins_is_fetched_into_a_shallow_submodule(tmp_path):
    for name in ("library", "project"):
        (tmp_path / name).mkdir()
    library, project = Repository(tmp_path / "library"), Repository(tmp_path / "project")
    pinned, _ = library.line(0.01, 0.02)
    git(project.folder, "clone", "--depth=1", library.folder.as_uri(), "library")
    git(project.folder, "update-index", "--add", "--cacheinfo", f"160000,{pinned},library")
    git(project.folder, "commit", "--message=Pin the library")
    with worktree.checked_out(project.folder, project.head()) as old:
        assert (old.root / "library" / "pace.py").read_text() == "0.01"
    assert (project.folder / "library" / "pace.py").read_text() == "0.02"
