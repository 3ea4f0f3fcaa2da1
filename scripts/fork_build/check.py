"""Apply the series to upstream's sdist, and test it after each pull request."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatchcase
from pathlib import Path
from tempfile import TemporaryDirectory

from unidiff import PatchSet

from fork_build.series import STAND_INS, SeriesError, export, git, pull_requests


# The default modes under which upstream's workflow runs each part. "" leaves it Numba.
TENSOR_MODES = "linker=cvm", "", "mode=FAST_COMPILE"
OTHER_MODE = "linker=cvm"
# These set their tolerance by floatX, and so are run under both
REQUIRED = "test_pool.py", "test_resize.py"
# Upstream's tests that the series edits, and the sdist lacks
EXCLUDED = (
    "tests/link/jax/test_random.py",
    "tests/link/jax/test_subtensor.py",
    "tests/link/jax/test_tensor_basic.py",
)
IMPORTS = """
import os, pytensor, pytensor.link.jax.dispatch, pytensor.link.numba.dispatch
assert os.path.samefile(pytensor.__path__[0], "pytensor"), pytensor.__file__
"""
PYTEST = "-m", "pytest", "-qrfEs", "--runslow", "--compilers=upstream"
# As upstream's scripts/run_mypy.py calls it. The settings are in its pyproject.toml.
MYPY = "-m", "mypy", "--disable-error-code", "annotation-unchecked", "pytensor"
NO_TESTS_RAN = 5


def measure(name: str, mails: list[Path]) -> list[str]:
    """Print the size of a pull request, and return the files that it removes lines from."""
    files = [file for mail in mails for file in PatchSet(mail.read_text("utf-8"))]

    def added(folder: str) -> str:
        lines = sum(file.added for file in files if file.path.startswith(folder))
        return f"+{lines} in {folder}"

    removed = sum(file.removed for file in files)
    print(f"{name}: {added('pytensor/')}, {added('tests/')}, -{removed}", flush=True)
    return [file.path for file in files if file.removed]


def python(
    tree: Path, *args: str, flags: str = "", libraries: Path | None = None
) -> int:
    """Run Python so that it, and any process that it starts, imports from ``tree`` first."""
    folders = [tree] if libraries is None else [tree, libraries]
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(str(folder.resolve()) for folder in folders),
        "PYTENSOR_FLAGS": f"{os.environ.get('PYTENSOR_FLAGS', '')},{flags}",
    }
    return subprocess.call([sys.executable, *args], cwd=tree, env=environment)


def upstream_runs(files: list[str]) -> list[tuple[str, list[str]]]:
    """The flags and the arguments with which upstream's workflow would test these files."""
    tests = [path for path in files if fnmatchcase(Path(path).name, "test_*.py")]
    of_tensor = [path for path in tests if path.startswith("tests/tensor/")]
    of_links = [path for path in tests if path not in of_tensor]
    modules = [path for path in files if fnmatchcase(path, "pytensor/tensor/*.py")]
    runs = [(flags, of_tensor) for flags in TENSOR_MODES if of_tensor]
    if of_links:
        runs.append((OTHER_MODE, ["-n", "auto", *of_links]))
    if of_jax := [path for path in of_links if Path(path).name in REQUIRED]:
        runs.append((f"{OTHER_MODE},floatX=float32", ["-n", "auto", *of_jax]))
    if modules:
        runs.append((OTHER_MODE, ["--doctest-modules", *modules]))
    return runs


def check_types(tree: Path, typer: Path, files: list[str], libraries: Path) -> None:
    """Run upstream's mypy job in the interpreter ``typer``, without ``libraries`` and with.

    Only ``files`` must pass. Upstream's own fail or not by the versions of mypy and Numba.
    """

    def errors(folders: list[Path]) -> list[str]:
        done = subprocess.run(
            [typer, *MYPY, f"--cache-dir=.mypy_cache/{len(folders)}"],
            cwd=tree,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, folders))},
            capture_output=True,
            text=True,
        )
        if "checked" not in done.stdout and "Success" not in done.stdout:
            raise SeriesError(f"mypy did not finish: {done.stdout}{done.stderr}")
        return [
            line for line in done.stdout.splitlines() if line.split(":")[0] in files
        ]

    with ThreadPoolExecutor() as pool:
        bare, with_libraries = pool.map(errors, [[], [libraries]])
    for how, found in ("without", bare), ("with", with_libraries):
        if found:
            raise SeriesError("\n".join([f"mypy fails {how} JAX:", *found]))
    print("-- mypy passes, without JAX and with it", flush=True)


def check(
    root: Path,
    tree: Path,
    tested: int | None = None,
    libraries: Path | None = None,
    typer: Path | None = None,
) -> None:
    """Apply the series to the repository ``tree``, testing its first ``tested`` parts.

    The tests find ``libraries`` before those that are installed. Given a ``typer``, the
    first part and the whole must pass `check_types`.
    """
    series = pull_requests(root)
    for path in git(root, "ls-files", *STAND_INS).splitlines():
        if not (tree / path).exists():
            (tree / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(root / path, tree / path)

    with TemporaryDirectory() as folder:
        written = iter(export(root, Path(folder)))
        mails = {name: [next(written) for _ in series[name]] for name in series}
        edited, *_ = [measure(name, mails[name]) for name in series]
        if edited:
            raise SeriesError(
                f"the first pull request removes lines from {', '.join(edited)}"
            )

        added: list[str] = []
        for number, (name, commits) in enumerate(series.items()):
            print(f"== {name}", flush=True)
            excludes = (f"--exclude={path}" for path in EXCLUDED)
            git(tree, "am", *excludes, *map(str, mails[name]))
            if python(tree, "-c", IMPORTS):
                raise SeriesError(f"the tree cannot be imported after {name}")
            files = [path for paths in commits.values() for path in paths]
            added += files
            if typer and libraries and number in (0, len(series) - 1):
                check_types(tree, typer, added, libraries)
            if tested is not None and number >= tested:
                continue
            for flags, arguments in upstream_runs(files):
                print(f"-- PYTENSOR_FLAGS={flags}", flush=True)
                status = python(
                    tree, *PYTEST, *arguments, flags=flags, libraries=libraries
                )
                # A later pull request may be for a back end that is not installed
                if status and (number == 0 or status != NO_TESTS_RAN):
                    raise SeriesError(f"the tests of {name} did not pass")


def main() -> None:
    root = Path(__file__).resolve().parents[2]
    tree, libraries, typer = map(Path, sys.argv[1:4])
    tested = int(sys.argv[4]) if sys.argv[4:] else None
    try:
        check(root, tree, tested, libraries, typer)
    except SeriesError as error:
        sys.exit(f"scripts/check-series: {error}")


if __name__ == "__main__":
    main()
