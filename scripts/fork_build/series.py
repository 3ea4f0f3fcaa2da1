"""Write the change as mail for `git am`, from ``patches/series.toml``."""

import argparse
import shutil
import subprocess
import tomllib
from fnmatch import fnmatchcase
from pathlib import Path
from tempfile import TemporaryDirectory


# Every tracked file in these places must belong to a commit
EXPORTED = ("pytensor/", "doc/library/", "tests/tensor/", "tests/link/")
# Upstream has its own
STAND_INS = (
    "conftest.py",
    "tests/__init__.py",
    "tests/unittest_tools.py",
    "tests/tensor/__init__.py",
    "tests/link/*__init__.py",
    "tests/link/*/test_basic.py",
    "tests/link/stand_in.py",
)


class SeriesError(Exception):
    """The repository and its series disagree."""


def git(root: Path, *args: str, ok: tuple[int, ...] = (0,)) -> str:
    done = subprocess.run(
        ["git", *args], cwd=root, capture_output=True, encoding="utf-8"
    )
    if done.returncode not in ok:
        raise SeriesError(f"git {args[0]} failed: {done.stderr.strip()}")
    return done.stdout


def pull_requests(root: Path) -> dict[str, dict[Path, list[str]]]:
    """For each pull request in order, its patches, each with the new files that go with it."""
    series = tomllib.loads((root / "patches/series.toml").read_text("utf-8"))
    names = [name for commits in series.values() for name in commits]
    if odd := {p.name for p in root.glob("patches/*.patch")} ^ set(names):
        raise SeriesError(
            f"patches/ and series.toml differ on {', '.join(sorted(odd))}"
        )
    # The build and `git am *.patch` both go by name
    if names != sorted(set(names)):
        raise SeriesError("series.toml must list each patch once, in order of name")
    left = [
        path
        for path in git(root, "ls-files", *EXPORTED).splitlines()
        if not any(fnmatchcase(path, pattern) for pattern in STAND_INS)
    ]
    result: dict[str, dict[Path, list[str]]] = {title: {} for title in series}
    for title, commits in series.items():
        for name, patterns in commits.items():
            files = result[title][root / "patches" / name] = []
            for pattern in patterns:
                matches = [path for path in left if fnmatchcase(path, pattern)]
                if not matches:
                    raise SeriesError(f"{name}: no tracked file is left for {pattern}")
                files += matches
                left = [path for path in left if path not in matches]
    if left:
        raise SeriesError(f"no commit in patches/series.toml holds {', '.join(left)}")
    return result


def undo(patch: Path, tree: Path, ours: list[str]) -> None:
    """Take a patch's edits out of our own files."""
    only_ours = (f"--include={path}" for path in ours)
    try:
        git(tree, "apply", "--reverse", *only_ours, str(patch.resolve()))
    except SeriesError as error:
        raise SeriesError(
            f"patches/{patch.name} quotes lines of one of our files that have changed.\n"
            f"{error}\nMake the same edit to those lines in the patch: see "
            '"Editing a line that a patch quotes" in doc/fork/build.md.'
        ) from error


def new_files(root: Path) -> dict[Path, str]:
    """For each patch, the diff that adds its files as they are before later patches edit them."""
    series = {
        p: f for commits in pull_requests(root).values() for p, f in commits.items()
    }
    ours = [path for files in series.values() for path in files]
    options = ["--no-index", "--no-color", "--no-ext-diff", "--binary"]
    options += ["--src-prefix=a/", "--dst-prefix=b/", "/dev/null"]
    with TemporaryDirectory() as folder:
        tree = Path(folder)
        for path in ours:
            (tree / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(root / path, tree / path)
        for patch in reversed(series):
            if "diff --git " in patch.read_text("utf-8"):
                undo(patch, tree, ours)
        return {
            patch: "".join(git(tree, "diff", *options, path, ok=(1,)) for path in files)
            for patch, files in series.items()
        }


def export(root: Path, folder: Path, *, first: bool = False) -> list[Path]:
    """Write a mail for each commit, and then the text of the first pull request."""
    chosen = list(pull_requests(root).values())[: 1 if first else None]
    series = [patch for commits in chosen for patch in commits]
    if stale := sorted(
        p.name
        for p in folder.glob("*.patch")
        if p.name[2:] not in {s.name for s in series}
    ):
        raise SeriesError(f"{folder} already holds other patches: {', '.join(stale)}")
    author = git(root, "log", "-1", "--format=From: %an <%ae>%nDate: %aD")
    folder.mkdir(parents=True, exist_ok=True)
    written, added = [], new_files(root)
    for number, patch in enumerate(series, 1):
        message, mark, edits = patch.read_text("utf-8").partition("diff --git ")
        subject, _, body = message.removesuffix("\n---\n").partition("\n")
        written.append(folder / f"00{patch.name}")
        written[-1].write_text(
            f"From {'0' * 40} Mon Sep 17 00:00:00 2001\n{author}"
            f"Subject: [PATCH {number}/{len(series)}] {subject}\n"
            "MIME-Version: 1.0\nContent-Type: text/plain; charset=UTF-8\n"
            f"{body.rstrip()}\n\n---\n{mark}{edits}{added[patch]}",
            "utf-8",
        )
    text = shutil.copyfile(root / "doc/pull-request.md", folder / "pull-request.md")
    return [*written, text]


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/export-pr", description=__doc__)
    parser.add_argument("outdir", type=Path)
    parser.add_argument(
        "--first", action="store_true", help="write the first pull request alone"
    )
    arguments = parser.parse_args()
    root = Path(__file__).resolve().parents[2]
    try:
        written = export(root, arguments.outdir, first=arguments.first)
    except (SeriesError, OSError) as error:
        parser.exit(1, f"{parser.prog}: {error}\n")
    print(*written, sep="\n")
