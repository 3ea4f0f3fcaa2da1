"""Memory follows the arrays, whatever the arguments. Each test has its own process."""

import sys
from textwrap import dedent

import pytest

from tests.fork.utils import BACKENDS, run_python


pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="reads /proc"),
]

MEASURE = """
import re, resource, sys
from pathlib import Path

def megabytes(field):
    status = Path("/proc/self/status").read_text()
    return int(re.search(field + r":\\s+(\\d+)", status)[1]) // 1000

def assert_takes_under(limit, fn, *arrays):
    before = megabytes("VmRSS")
    results = [np.asarray(result) for result in fn(*arrays)]
    # The peak is the whole process's so far, which can only overstate this call's
    taken = megabytes("VmHWM") - before
    assert taken < limit, f"{taken} MB for {fn.maker.fgraph.outputs}"
    return results
"""


def run_measured(code, *args, **environment):
    # Otherwise glibc keeps freed blocks, and the peak is up to twice what is in use, by chance
    environment["MALLOC_MMAP_THRESHOLD_"] = str(2**17)
    run_python(MEASURE + dedent(code), *args, **environment)


@pytest.mark.parametrize("backend", BACKENDS)
def test_absurd_sizes_are_refused_under_a_memory_cap(backend):
    """An output far beyond memory is refused before anything is allocated for it."""
    code = """
    import pytest
    x, like = pt.matrix(), pt.tensor3()
    layers = [
        resize(x, 1e7, "linear"),
        resize(x, size=like.shape[1:]),
        pool_2d(x, 2, padding=(10**9, 0)),
    ]
    n = pt.lscalar()
    # MLX compiles without the values of its inputs
    if sys.argv[1] != "MLX":
        layers[1] = resize(x, size=n)
    functions = [
        pytensor.function([x, n, like], f, mode=sys.argv[1], on_unused_input="ignore")
        for out in layers
        for f in (out, pt.grad(out.sum(), x))
    ]
    # Starts the back end's threads
    np.asarray(pool_2d(x, 2).eval({x: np.ones((8, 8))}, mode=sys.argv[1]))
    cap = (megabytes("VmData") + 1000) * 1000 * 1024
    resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
    for fn in functions:
        with pytest.raises(ValueError, match="pixels, more than"):
            fn(np.ones((8, 200)), 10**9, np.empty((0, 10**6, 10**6)))
    """
    run_measured(code, backend)


@pytest.mark.parametrize("backend", ["FAST_COMPILE", "JAX", "NUMBA"])
def test_output_beyond_memory_fails_before_its_tables_are_built(backend):
    """Under a cap that would hold some of those tables, none of it is used up."""
    pytest.importorskip("jax")
    code = """
    import jax, pytest
    x = pt.matrix()
    fn = pytensor.function([x], resize(x, size=(10**9, 8), mode="linear"), mode=sys.argv[1])
    np.asarray(resize(x, 2, "linear").eval({x: np.ones((8, 8))}, mode=sys.argv[1]))
    before = megabytes("VmHWM")
    cap = (megabytes("VmData") + 12000) * 1000 * 1024
    resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
    with pytest.raises(Exception, match="(?i)allocat|memory"):
        jax.block_until_ready(fn(np.ones((8, 8))))
    assert megabytes("VmHWM") - before < 300
    """
    run_measured(code, backend)


@pytest.mark.parametrize("backend", ["JAX", "NUMBA"])
def test_wide_padding_takes_no_canvas(backend):
    """Small arrays take little memory, though the padded input would take gigabytes."""
    pytest.importorskip(backend.lower())
    code = """
    x = pt.fmatrix()
    for shape, arguments, real_windows in [
        ((100, 100), (8000, 100, 8000), 80**2),
        ((1, 20000), ((1, 20000), 1, (5000, 0)), 1),
    ]:
        out = pool_2d(x, *arguments)
        fn = pytensor.function([x], [out, pt.grad(out.sum(), x)], mode=sys.argv[1])
        if sys.argv[1] == "NUMBA":  # Compiles for any size
            fn(np.ones((1, shape[1]), "float32"))
        else:  # Starts the back end
            pool_2d(x, 2).eval({x: np.ones((2, 2), "float32")}, mode="JAX")
        value, grad = assert_takes_under(300, fn, np.ones(shape, "float32"))
        assert (value == 1).sum() == real_windows
        np.testing.assert_allclose(grad, real_windows / np.prod(shape), rtol=1e-4)
    """
    run_measured(code, backend)


@pytest.mark.parametrize("backend", ["JAX", "NUMBA"])
def test_long_rows_take_no_vast_tables(backend):
    """A row of millions of pixels takes little more memory than the arrays themselves."""
    pytest.importorskip(backend.lower())
    code = """
    def compiled(dtype, gradient=False, **arguments):
        x, like = pt.tensor3(dtype=dtype), pt.tensor3(dtype=dtype)
        out = resize(x, **arguments or dict(size=like.shape[1:]))
        outputs = [out, pullback(out, x, like)] if gradient else [out]
        fn = pytensor.function([x, like], outputs, mode=sys.argv[1])
        fn(np.ones((1, 1, 2), dtype), np.ones((1, 1, 4), dtype))
        return fn

    fn = compiled("uint8")
    like = np.empty((0, 1, 2 * 10**7), "uint8")
    for batch, width in [(0, 7), (1, 8), (1, 7)]:
        data = np.tile(np.arange(width, dtype="uint8"), (batch, 1, 1))
        [out] = assert_takes_under(300, fn, data, like)
        assert out.shape == (batch, 1, 2 * 10**7)
        for row in out[:, 0]:
            # Pixel j is first copied by output ceil(j * size / width)
            starts = -(-np.arange(1, width) * len(row) // width)
            assert np.flatnonzero(np.diff(row)).tolist() == (starts - 1).tolist()

    fn = compiled("float32", gradient=True, scale_factor=(1, 2), mode="linear")
    data, cotangent = (np.ones((1, 1, n * 10**6), "float32") for n in (5, 10))
    value, grad = assert_takes_under(300, fn, data, cotangent)
    assert (value == 1).all() and (grad == 2).all()
    """
    run_measured(code, backend)


def test_pytorch_antialiases_a_photograph_without_widening_it():
    """Shrinking 24 megapixels takes less than one float64 copy of them, 576 MB."""
    pytest.importorskip("torch")
    code = """
    x = pt.ftensor3()
    out = resize(x, size=(427, 640), mode="linear", antialias=True)
    fn = pytensor.function([x], [out], mode="PYTORCH")
    fn(np.ones((3, 4, 6), "float32"))
    [result] = assert_takes_under(576, fn, np.ones((3, 4000, 6000), "float32"))
    assert result.shape == (3, 427, 640) and (result == 1).all()
    """
    run_measured(code)


def test_numba_past_two_billion_elements_without_copying_the_batch():
    """Indices do not wrap at 2**31, and a strided batch is not made contiguous whole."""
    code = """
    planes = 2**31 // 4096**2 + 1
    # The zeros are pages that are never written, so they take no memory
    data = np.zeros((planes, 4096, 4097), "int8")[..., :4096]
    assert data.size > 2**31
    data[-1, 2048, 2048] = 7
    x = pt.tensor3(dtype="int8")
    outputs = [pool_2d(x, 3, 2048, 1), resize(x, 1 / 2048)]
    fn = pytensor.function([x], outputs, mode="NUMBA")
    fn(data[:2])
    for result in assert_takes_under(100, fn, data):
        assert result[-1].tolist() == [[0, 0], [0, 7]] and result.sum() == 7
    """
    run_measured(code)
