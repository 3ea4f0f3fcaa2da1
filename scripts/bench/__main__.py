"""Time pool_2d and resize beside plain JAX, PyTorch and ONNX Runtime."""

import argparse
import os
import platform
import subprocess
import sys
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

from tqdm import tqdm

from bench.cases import CASES, NEIGHBOURS, Case


def run(backend: str, cases: list[Case], rounds: int, output: Path) -> None:
    import pytensor
    from bench.contenders import PEERS
    from bench.measure import measure
    from bench.report import chart, table

    pytensor.config.numba__cache = False  # Or the compile time would be a cache hit's
    threads = 1
    if backend == "jax":
        cores = getattr(os, "sched_getaffinity", None)
        threads = len(cores(0)) if cores else os.cpu_count() or 1

    peers, packages = [], {"pytensor", backend}
    for name, (_, modules, _) in PEERS.items():
        if backend == "numba" and name == "plain JAX":
            continue  # It has no setting for one thread
        if all(map(find_spec, modules)):
            peers.append(name)
            packages.add(modules[-1])
        else:
            print(f"{name} is not installed and is left out: pip install -e '.[peers]'")

    jobs = [(case, gradient) for case in cases for gradient in (False, True)]
    rows = [
        measure(case, gradient, backend, peers, threads, rounds)
        for case, gradient in tqdm(
            jobs, desc=backend, unit="row", leave=False, disable=None
        )
    ]
    title = f"{backend}, {threads} thread(s), Python {platform.python_version()}"
    versions = ", ".join(f"{name} {version(name)}" for name in sorted(packages))
    text = f"{title}, {versions}\n\n{table(rows, peers)}\n"
    output.mkdir(parents=True, exist_ok=True)
    (output / f"benchmark-{backend}.md").write_text(text)
    chart(rows, peers, title, picture := output / f"benchmark-{backend}.png")
    print(f"{text}\nChart: {picture}\n")


def main() -> None:
    known = {case.name: case for case in CASES + NEIGHBOURS}
    parser = argparse.ArgumentParser(prog="scripts/benchmark", description=__doc__)
    parser.add_argument("--backend", choices=["jax", "numba"], help="default: both")
    parser.add_argument("--case", action="append", choices=known, help="only these")
    parser.add_argument(
        "--neighbours", action="store_true", help="the other ten shapes"
    )
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--output", type=Path, default=Path("output"), metavar="FOLDER")
    args = parser.parse_args()
    if args.rounds < 1:
        parser.error(f"--rounds must be at least 1, got {args.rounds}")

    if args.backend is None:
        # A process each, since thread pools cannot be resized reliably
        for backend in ("jax", "numba"):
            command = [
                sys.executable,
                "-m",
                "bench",
                *sys.argv[1:],
                "--backend",
                backend,
            ]
            subprocess.run(command, check=True)
        return
    default = NEIGHBOURS if args.neighbours else CASES
    cases = [known[name] for name in args.case] if args.case else default
    run(args.backend, cases, args.rounds, args.output)


if __name__ == "__main__":
    main()
