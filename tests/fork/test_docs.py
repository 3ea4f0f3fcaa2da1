import doctest
import re

import numpy as np
import pytest

import pytensor
import pytensor.tensor as pt
from pytensor.tensor import conv, pool, resize
from tests.fork.utils import ROOT, run_python


PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("doc/**/*.md"))]
EXAMPLES = [
    pytest.param(code, id=f"{page.stem}-{i}", marks=pytest.mark.slow)
    for page in PAGES
    for i, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.S))
]


@pytest.mark.parametrize("module", [conv, pool, resize])
def test_docstrings(module):
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        failed, attempted = doctest.testmod(module)
    assert attempted and not failed


@pytest.mark.parametrize("code", EXAMPLES)
def test_examples(code):
    if "pymc" in code:
        pytest.importorskip("pymc")
    assert "assert" in code
    # PyMC changes PyTensor's settings, and JAX counts its devices only once
    if "pymc" in code or "mesh" in code:
        run_python(code, JAX_NUM_CPU_DEVICES="4")
    else:
        exec(code, dict(np=np, pytensor=pytensor, pt=pt))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links(page):
    targets = re.findall(r"\]\((?!https:)([^)#]+)", page.read_text())
    assert [t for t in targets if not (page.parent / t).exists()] == []
