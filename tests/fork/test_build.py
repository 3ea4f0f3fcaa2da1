"""The patcher and the exporter, on small made-up trees. `.ci/run` does the real thing."""

import shutil
import subprocess
from importlib.metadata import PathDistribution

import pytest

from fork_build.series import SeriesError, export, git
from fork_build.tree import BuildError, assemble


PATCH = """Raise b

Because.

diff --git a/pytensor/old.py b/pytensor/old.py
--- a/pytensor/old.py
+++ b/pytensor/old.py
@@ -1,3 +1,3 @@
 a = 1
-b = 2
+b = 3
 c = 4
"""
OLD = "a = 1\nb = 2\nc = 4\n"


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def commit(folder):
    git(folder, "init")
    git(folder, "config", "user.name", "Test")
    git(folder, "config", "user.email", "test@example.invalid")
    git(folder, "add", ".")
    git(folder, "commit", "-m", "Start")


@pytest.fixture
def fork(tmp_path):
    files = {
        "patches/01-b.patch": PATCH,
        "patches/series.toml": '"01-b.patch" = ["pytensor/new.py"]',
        "pytensor/new.py": "d = 5\n",
        "tests/link/jax/test_basic.py": "stand_in = True\n",
        "doc/pull-request.md": "Text\n",
    }
    return write(tmp_path / "fork", files)


def build(fork, files, link=False):
    site = write(fork.parent / "site", {"p.dist-info/METADATA": "Version: 1", **files})
    assemble(
        fork, PathDistribution(site / "p.dist-info"), fork.parent / "tree", link=link
    )
    return fork.parent / "tree/pytensor"


@pytest.mark.parametrize("link", [False, True])
def test_assemble(fork, link):
    package = build(fork, {"pytensor/old.py": "# Moved down\n" + OLD}, link)
    (fork / "pytensor/new.py").write_text("edited\n")
    assert (package / "old.py").read_text() == "# Moved down\na = 1\nb = 3\nc = 4\n"
    assert (package / "new.py").read_text() == ("edited\n" if link else "d = 5\n")


@pytest.mark.parametrize(
    "files, message",
    [
        ({"pytensor/old.py": "a" + OLD}, "01-b.patch .* pytensor/old.py.* 0 places"),
        ({"pytensor/old.py": OLD + "\n" + OLD}, "pytensor/old.py.* 2 places"),
        ({"pytensor/old.py": OLD + OLD}, "pytensor/old.py.* 2 places"),
        ({"pytensor/other.py": OLD}, "pytensor/old.py is missing"),
        ({"pytensor/old.py": OLD, "pytensor/new.py": ""}, "new.py would replace"),
    ],
)
def test_build_stops_and_names_the_file(fork, files, message):
    with pytest.raises(BuildError, match=message):
        build(fork, files)


@pytest.mark.skipif(not shutil.which("git"), reason="no git")
class TestExport:
    def test_series_applies(self, fork, tmp_path):
        upstream = write(tmp_path / "upstream", {"pytensor/old.py": OLD})
        commit(fork)
        commit(upstream)
        patch, text = export(fork, tmp_path / "out")
        subprocess.run(["git", "am", patch], cwd=upstream, check=True)
        assert (
            git(upstream, "log", "-1", "--format=%B").strip() == "Raise b\n\nBecause."
        )
        assert git(upstream, "ls-files").split() == [
            "pytensor/new.py",
            "pytensor/old.py",
        ]
        assert "b = 3" in (upstream / "pytensor/old.py").read_text()
        assert text.read_text() == "Text\n"

    @pytest.mark.parametrize(
        "files, message",
        [
            ({"pytensor/stray.py": ""}, "no commit .* holds pytensor/stray.py"),
            ({"patches/02-c.patch": PATCH}, "differ on 02-c.patch"),
            ({"patches/series.toml": '"01-b.patch" = ["gone.py"]'}, "left for gone.py"),
            ({"out/0009-old.patch": ""}, "already holds other patches: 0009-old"),
        ],
    )
    def test_disagreement_is_refused(self, fork, files, message):
        commit(write(fork, files))
        with pytest.raises(SeriesError, match=message):
            export(fork, fork / "out")
