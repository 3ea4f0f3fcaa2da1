"""The patcher, the backend and the exporter, on small made-up trees. `.ci/run` does the real thing."""

import shutil
import subprocess
import sys
import tarfile
import tomllib
from contextlib import nullcontext
from email import message_from_string
from importlib.metadata import PathDistribution
from pathlib import Path
from zipfile import ZipFile

import pytest
from packaging.metadata import Metadata
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import parse_sdist_filename, parse_wheel_filename
from packaging.version import Version

from fork_build.check import TENSOR_MODES, check, check_types
from fork_build.series import SeriesError, export, git
from fork_build.tree import BuildError, assemble
from tests.fork.utils import ROOT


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
NO_DIFF = "Add files\n\nOnly new ones.\n\n---\n"
OLD = "a = 1\nb = 2\nc = 4\n"
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))

pytestmark = pytest.mark.slow
needs_git = pytest.mark.skipif(not shutil.which("git"), reason="no git")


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
        "patches/series.toml": 'one."01-b.patch" = ["pytensor/new.py"]',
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
    """A hunk is placed by its text, and only a linked module follows later edits."""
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
    """A release that our change does not fit is never built."""
    with pytest.raises(BuildError, match=message):
        build(fork, files)


def test_patch_without_a_diff(fork):
    """A commit of new files alone says so by ending in `---`."""
    write(fork, {"patches/02-c.patch": NO_DIFF})
    assert "b = 3" in (build(fork, {"pytensor/old.py": OLD}) / "old.py").read_text()


@pytest.mark.parametrize(
    "text", ["", PATCH.partition("diff")[0], PATCH.replace("\n", "\n> ")]
)
def test_patch_that_lost_its_diff(fork, text):
    """An empty, cut or quoted patch does not pass for a commit of new files alone."""
    write(fork, {"patches/01-b.patch": text})
    with pytest.raises(BuildError, match=r"01-b\.patch holds no diff"):
        build(fork, {"pytensor/old.py": OLD})


@pytest.fixture
def project(fork):
    """The made-up fork with the real backend, pinned to releases 3.9 and 3.10."""
    shutil.copytree(
        ROOT / "scripts/fork_build",
        fork / "scripts/fork_build",
        ignore=shutil.ignore_patterns("__pycache__"),
    )
    settings = """
        build-system.requires = ["pytensor===3.9; old", "pytensor===3.10; new"]
        [tool.fork]
        local-version = "cnn"
        summary = "A fork"
        extras = { jax = ["jax>=1"], ours = ["b"] }
    """
    files = {
        "pyproject.toml": settings,
        "LICENSE.txt": "Ours",
        "README.md": "",
        # As in a checkout, even if these tests came in an archive
        "scripts/fork_build/archived.txt": "$Format:%ct %H$",
    }
    return write(fork, files)


def run_hook(hook, source, release):
    """Call the backend as an installer would, with a made-up upstream release."""
    metadata = (
        f"Metadata-Version: 2.4\nName: pytensor\nVersion: {release}\n"
        f"License-Expression: MIT\nLicense-File: LICENSE.txt\nRequires-Dist: a=={release}\n"
        'Provides-Extra: jax\nRequires-Dist: jaxlib; extra == "jax"'
    )
    files = {
        "pytensor/old.py": OLD,
        "pytensor-0.dist-info/METADATA": metadata,
        "pytensor-0.dist-info/WHEEL": "Tag: py3-none-any",
        "pytensor-0.dist-info/entry_points.txt": "[console_scripts]",
        "pytensor-0.dist-info/licenses/LICENSE.txt": "Theirs",
    }
    site = write(source.parent / release, files)
    code = (
        f"import sys; sys.path[:0] = ['scripts', {str(site)!r}]\n"
        f"from fork_build import backend; print(backend.{hook}('..'))"
    )
    name = subprocess.check_output([sys.executable, "-Bc", code], cwd=source, text=True)
    return source.parent / name.strip()


def wheel_version(source, release="3.10"):
    return parse_wheel_filename(run_hook("build_wheel", source, release).name)[1]


def test_build_requires_stock_and_not_the_fork():
    """An installer that can see a wheel of the fork must not build on that."""
    requirements = map(Requirement, PYPROJECT["build-system"]["requires"])
    pins = [r.specifier for r in requirements if r.name == "pytensor"]
    assert pins
    for (pin,) in pins:
        assert pin.contains(pin.version)
        assert not pin.contains(f"{pin.version}+cnn.0")


def test_extras_add_to_upstreams(project):
    """An extra that both have is declared once, with the requirements of both."""
    with ZipFile(run_hook("build_wheel", project, "3.10")) as wheel:
        text = wheel.read("pytensor-3.10+cnn.0.dist-info/METADATA").decode()
    fields = message_from_string(text)
    assert fields.get_all("Provides-Extra") == ["jax", "ours"]
    assert fields.get_all("Requires-Dist") == [
        "a==3.10",
        'jaxlib; extra == "jax"',
        'jax>=1; extra == "jax"',
        'b; extra == "ours"',
    ]


@pytest.mark.parametrize("backend", ["jax", "torch", "mlx"])
def test_extras_agree_on_least_versions(backend):
    """Whichever extra brings a back end, it brings one that is new enough."""
    extras = PYPROJECT["tool"]["fork"]["extras"]
    (least,) = map(Requirement, extras[backend])
    everything = [Requirement(r) for extra in extras.values() for r in extra]
    assert least.specifier
    assert {r.specifier for r in everything if r.name == backend} == {least.specifier}


@needs_git
def test_every_commit_has_a_later_version(project, monkeypatch):
    """Otherwise `pip install -U` keeps the old code. Clocks may stand or run back."""
    versions = [Version("3.10+cnn")]
    for number, time in enumerate([1_800_000_000] * 2 + [1_700_000_000, 1_900_000_000]):
        monkeypatch.setenv("GIT_COMMITTER_DATE", f"{time} +0000")
        commit(write(project, {"pytensor/new.py": f"d = {number}"}))
        versions.append(wheel_version(project))
    assert versions == sorted(set(versions))
    assert all(version in SpecifierSet(">=3.10,<3.11") for version in versions)


@needs_git
def test_version_without_the_history(project, tmp_path, monkeypatch):
    """A shallow clone and an archive still upgrade, and a bare copy still builds."""
    assert wheel_version(project) == Version("3.10+cnn.0")
    for time in (1_800_000_000, 1_800_000_001, 1_800_000_002):
        monkeypatch.setenv("GIT_COMMITTER_DATE", f"{time} +0000")
        commit(write(project, {"README.md": str(time)}))
    git(tmp_path, "clone", project.as_uri(), "before")
    git(tmp_path / "before", "checkout", "HEAD~")
    git(tmp_path, "clone", "--depth=1", project.as_uri(), "shallow")
    git(project, "archive", "--output=../archive.zip", "HEAD")
    shutil.unpack_archive(tmp_path / "archive.zip", tmp_path / "archive")
    before = wheel_version(tmp_path / "before")
    assert wheel_version(tmp_path / "shallow") > before
    assert wheel_version(tmp_path / "archive") > before


@needs_git
@pytest.mark.parametrize("packed, installed", [("3.10", "3.9"), ("3.9", "3.10")])
def test_sdist_on_another_python(project, tmp_path, packed, installed):
    """uv wants the sdist's version in the wheel, and each licence must be where named."""
    commit(project)
    path = run_hook("build_sdist", project, packed)
    _, version = parse_sdist_filename(path.name)
    assert version == wheel_version(project, "3.10")
    with tarfile.open(path) as sdist:
        sdist.extractall(tmp_path, filter="data")
    source = tmp_path / f"pytensor-{version}"
    metadata = Metadata.from_email((source / "PKG-INFO").read_text())
    assert [(source / name).read_text() for name in metadata.license_files] == ["Ours"]

    with ZipFile(run_hook("build_wheel", source, installed)) as wheel:
        info = f"pytensor-{version}.dist-info"
        fields = message_from_string(wheel.read(f"{info}/METADATA").decode())
        licences = [
            wheel.read(f"{info}/licenses/{name}")
            for name in fields.get_all("License-File")
        ]
    assert fields["Version"] == str(version)
    assert fields["Requires-Dist"] == f"a=={installed}"
    assert licences == [b"Theirs", b"Ours"]


@needs_git
def test_series_applies(fork, upstream, tmp_path):
    """`git am` takes the export, with its message, edits and new files."""
    commit(fork)
    patch, text = export(fork, tmp_path / "out")
    subprocess.run(["git", "am", patch], cwd=upstream, check=True)
    assert git(upstream, "log", "-1", "--format=%B").strip() == "Raise b\n\nBecause."
    assert git(upstream, "diff", "--name-only", "HEAD~").split() == [
        "pytensor/new.py",
        "pytensor/old.py",
    ]
    assert "b = 3" in (upstream / "pytensor/old.py").read_text()
    assert text.read_text() == "Text\n"


@needs_git
@pytest.mark.parametrize(
    "files, message",
    [
        ({"pytensor/stray.py": ""}, "no commit .* holds pytensor/stray.py"),
        ({"patches/02-c.patch": PATCH}, "differ on 02-c.patch"),
        ({"patches/series.toml": 'a."01-b.patch" = ["gone.py"]'}, "left for gone.py"),
        (
            {"patches/series.toml": 'a."01-b.patch" = []\nb."01-b.patch" = []'},
            "each patch once",
        ),
        (
            {
                "patches/series.toml": 'a."01-b.patch" = []\nb."00-a.patch" = []',
                "patches/00-a.patch": NO_DIFF,
            },
            "in order of name",
        ),
        ({"out/0009-old.patch": ""}, "already holds other patches: 0009-old"),
    ],
)
def test_disagreement_is_refused(fork, files, message):
    """No file or patch is silently left out of the series."""
    commit(write(fork, files))
    with pytest.raises(SeriesError, match=message):
        export(fork, fork / "out")


SERIES = """
[one]
"01-a.patch" = ["pytensor/new.py"]
"02-b.patch" = ["tests/tensor/test_one.py"]
[two]
"03-c.patch" = ["pytensor/later.py", "tests/link/*/test_two.py"]
"""
# It passes only before the second pull request, and with the stand-ins in place
TEST_ONE = """
from importlib.util import find_spec
from pytensor.new import d
from tests.link.jax.test_basic import stand_in
def test(): assert not find_spec("pytensor.later")
"""


@pytest.fixture
def series(fork):
    """Two pull requests, of which the second edits upstream's file."""
    (fork / "patches/01-b.patch").rename(fork / "patches/03-c.patch")
    files = {
        "conftest.py": (ROOT / "conftest.py").read_text(),
        "patches/series.toml": SERIES,
        "patches/01-a.patch": NO_DIFF,
        "patches/02-b.patch": "Add tests\n---\n",
        "pytensor/later.py": "e = 6\n",
        "tests/tensor/test_one.py": TEST_ONE,
        "tests/link/jax/test_two.py": "def test(): import pytensor.later\n",
    }
    return write(fork, files)


@pytest.fixture
def upstream(tmp_path):
    files = {
        "pytensor/__init__.py": "",
        "pytensor/old.py": OLD,
        "pytensor/link/jax/dispatch.py": "",
        "pytensor/link/numba/dispatch.py": "",
    }
    commit(write(tmp_path / "upstream", files))
    return tmp_path / "upstream"


@needs_git
@pytest.mark.parametrize("first, count", [(True, 2), (False, 3)])
def test_first_pull_request_or_the_whole(series, upstream, tmp_path, first, count):
    """Either is numbered by itself, and `git am` takes the folder in order of name."""
    commit(series)
    export(series, tmp_path / "out", first=first)
    *mails, text = sorted((tmp_path / "out").iterdir())
    for number, mail in enumerate(mails, 1):
        assert f"[PATCH {number}/{count}]" in mail.read_text()
    git(upstream, "am", *mails)
    log = git(upstream, "log", "--reverse", "--format=%B%x00").split("\0")[1:-1]
    messages = ["Add files\n\nOnly new ones.", "Add tests", "Raise b\n\nBecause."]
    assert [message.strip() for message in log] == messages[:count]
    assert (upstream / "pytensor/later.py").exists() != first
    assert text.name == "pull-request.md"


EDIT = """Lower d

diff --git a/pytensor/new.py b/pytensor/new.py
--- a/pytensor/new.py
+++ b/pytensor/new.py
@@ -1 +1 @@
-d = 7
+d = 5
"""


@needs_git
def test_patch_may_edit_our_own_file(series, upstream, tmp_path):
    """The repository holds the last form of a file, and an earlier commit adds the first."""
    commit(write(series, {"patches/03-c.patch": EDIT}))
    assert (build(series, {"pytensor/old.py": OLD}) / "new.py").read_text() == "d = 5\n"
    *mails, _ = export(series, tmp_path / "out")
    for mail, value in zip(mails, [7, 7, 5], strict=True):
        git(upstream, "am", mail)
        assert (upstream / "pytensor/new.py").read_text() == f"d = {value}\n"

    write(series, {"pytensor/new.py": "d = 6\n"})
    remedy = r"(?s)03-c.patch .*new.py: patch does not apply.*Make the same edit"
    with pytest.raises(SeriesError, match=remedy):
        export(series, tmp_path / "out")


@pytest.fixture
def run_check(series, upstream, monkeypatch):
    # These made-up tests need no workers, nor any other plugin
    monkeypatch.setenv("PYTEST_XDIST_AUTO_NUM_WORKERS", "0")
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setenv("PYTEST_PLUGINS", "xdist.plugin")

    def run(files, tested=None):
        commit(write(series, files))
        check(series, upstream, tested)

    return run


FAILS = "def test(): assert False\n"
FAILS_IN_ONE_MODE = """
import os
def test(): assert "FAST_COMPILE" not in os.environ["PYTENSOR_FLAGS"]
"""
SKIPS = "import pytest\npytest.importorskip('absent_back_end')\n"


@needs_git
def test_check_tests_each_prefix(run_check, capfd):
    """Each pull request's tests see the tree as it then stands, and its size is shown."""
    run_check({})
    out = capfd.readouterr().out
    assert "one: +1 in pytensor/, +5 in tests/, -0" in out
    assert "two: +2 in pytensor/, +1 in tests/, -1" in out
    assert out.count("1 passed") == len(TENSOR_MODES) + 1


@needs_git
@pytest.mark.parametrize(
    "files, tested",
    [
        ({"tests/link/jax/test_two.py": FAILS}, 1),
        ({"tests/link/jax/test_two.py": SKIPS}, None),
    ],
    ids=["untested", "absent back end"],
)
def test_check_allows(run_check, upstream, files, tested):
    """The whole series is applied, whichever tests run."""
    run_check(files, tested)
    assert "b = 3" in (upstream / "pytensor/old.py").read_text()


@needs_git
@pytest.mark.parametrize(
    "files, message",
    [
        ({"tests/tensor/test_one.py": FAILS_IN_ONE_MODE}, "tests of one did not pass"),
        ({"patches/02-b.patch": PATCH}, "removes lines from pytensor/old.py"),
        ({"tests/tensor/test_one.py": FAILS}, "tests of one did not pass"),
        ({"tests/tensor/test_one.py": SKIPS}, "tests of one did not pass"),
        ({"tests/link/jax/test_two.py": FAILS}, "tests of two did not pass"),
    ],
)
def test_check_refuses(run_check, files, message):
    """A first pull request that removes lines, and any that fails its tests."""
    with pytest.raises(SeriesError, match=message):
        run_check(files)


@needs_git
@pytest.mark.parametrize("backend", ["jax", "numba"])
def test_check_imports_an_untested_prefix(run_check, upstream, backend):
    """A dispatch may not need a module that only a later pull request brings."""
    files = {f"pytensor/link/{backend}/dispatch.py": "import pytensor.later\n"}
    commit(write(upstream, files))
    with pytest.raises(SeriesError, match="cannot be imported after one"):
        run_check({}, 0)


@pytest.mark.slow
@pytest.mark.parametrize(
    "source, message",
    [
        ("def f() -> str:\n    return str(jax.name())\n", None),
        ("def f() -> str:\n    return jax.name()\n", "without JAX:\npytensor/new.py:3"),
        ("jax.name(1)\n", "with JAX:\npytensor/new.py:2"),
    ],
)
def test_types_are_checked_both_ways(tmp_path, source, message):
    """An error in a file of ours counts, with a library or without. One in upstream's does not."""
    pytest.importorskip("mypy")
    files = {
        "tree/pyproject.toml": "[tool.mypy]\nignore_missing_imports = true\nwarn_return_any = true\n",
        "tree/pytensor/__init__.py": "theirs: int = ''\n",
        "tree/pytensor/new.py": f"import library as jax\n{source}",
        "pinned/library/__init__.py": "def name() -> str:\n    return ''\n",
        "pinned/library/py.typed": "",
    }
    write(tmp_path, files)
    arguments = Path(sys.executable), ["pytensor/new.py"], tmp_path / "pinned"
    with pytest.raises(SeriesError, match=message) if message else nullcontext():
        check_types(tmp_path / "tree", *arguments)
