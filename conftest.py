"""The tests' two tiers, and the compilers' settings, which must precede their imports."""

import gc
import os
import shlex
from pathlib import Path

import pytest


# Nearly all the time is compiling. These keep fast-math, fusion and fused multiply-adds.
QUICK_COMPILERS = {
    "NUMBA_OPT": "1",
    "XLA_FLAGS": "--xla_backend_optimization_level=1 --xla_llvm_disable_expensive_passes=true",
}
BOUNDS_CHECKS = {"NUMBA_BOUNDSCHECK": "1"}
COMPILERS = {
    "quick": QUICK_COMPILERS | BOUNDS_CHECKS,
    "upstream": BOUNDS_CHECKS,
    "users": {},
}


def pytest_addoption(parser):
    parser.addoption("--runslow", action="store_true", help="run the slow tests too")
    parser.addoption(
        "--compilers",
        choices=COMPILERS,
        default="quick",
        help="optimise little and check bounds (quick), optimise fully and check bounds "
        "(upstream), or leave Numba and XLA as they come (users)",
    )


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: runs only with --runslow")
    compilers = config.getoption("--compilers")
    os.environ.update(COMPILERS[compilers])
    # Or the first worker would take three quarters of a GPU's memory
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    # Upstream's cache keys hold none of those settings, so each has a cache of its own
    cache = shlex.quote(str(Path(__file__).parent / "build" / "cache" / compilers))
    os.environ["PYTENSOR_FLAGS"] = (
        f"base_compiledir={cache},"
        f"{os.environ.get('PYTENSOR_FLAGS', '')},on_opt_error=raise,on_shape_error=raise"
    )
    gc.set_threshold(200_000)


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--runslow"):
        for item in items:
            if item.get_closest_marker("slow"):
                item.add_marker(pytest.mark.skip(reason="needs --runslow"))
