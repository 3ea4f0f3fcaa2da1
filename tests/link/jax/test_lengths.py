import pickle
import warnings

import numpy as np
import pytest

import pytensor
import pytensor.tensor as pt
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.mode import Mode
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op
from pytensor.graph.utils import MethodNotDefined
from pytensor.tensor.type_other import NoneTypeT
from tests.link.jax.test_basic import compare_jax_and_py


jax = pytest.importorskip("jax")

from jax import export

from pytensor.link.jax.dispatch import jax_funcify


pytestmark = pytest.mark.filterwarnings("error:Split node")

DATA = np.arange(30, dtype=pytensor.config.floatX).reshape(5, 6)


@pytest.fixture(autouse=True)
def python_inner_graphs():
    """Spare the reference from compiling its inner graphs with Numba."""
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        yield


def scan(*args, **kwargs):
    return pytensor.scan(*args, return_updates=False, **kwargs)


def plain(inputs, outputs):
    return pytensor.function(inputs, outputs, mode=Mode("py", None))


def through_inner_graph(x):
    y = x.type()
    return OpFromGraph([y], [pt.minimum(y.shape[0], 3), y.sum()])(x)[0]


LENGTHS = {
    "minimum": lambda x: pt.minimum(x.shape[0], 3),
    "reduction": lambda x: x.shape.max() - 2,
    "vector": lambda x: (2 * x.shape - 7)[::-1][1],
    "float": lambda x: pt.ceil(pt.sqrt(x.size / 2)).astype("int32"),
    "table": lambda x: pt.constant([4, 3, 2])[x.shape[0] % 3],
    "count": lambda x: (pt.arange(x.shape[1]) > 2).sum(),
    "nonzero": lambda x: (pt.arange(x.shape[1]) % 2).nonzero()[0][1],
    "ifelse": lambda x: pytensor.ifelse(x.shape[0] > 2, x.shape[1] // 2, x.shape[0]),
    "inner graph": through_inner_graph,
    "scan": lambda x: scan(lambda n: n - 1, None, [x.shape[1]], n_steps=3)[-1],
}

USES = {
    "alloc": lambda x, n: pt.full((n, 2), x[0, 1]),
    "arange": lambda x, n: [pt.arange(n, 100 * n, n), pt.arange(0, 1, 1 / (n + 1))],
    "eye": lambda x, n: [pt.eye(n, n + 1), pt.tri(n), pt.bartlett(n)],
    "grid": lambda x, n: [*pt.mgrid[:n, 1:n], pt.linspace(0, 1, n)],
    "reshape": lambda x, n: [x.reshape((n, -1)), x.reshape(x.shape[::-1] + 0 * n)],
    "slice": lambda x, n: [
        x[:n, n::-n],
        x[n:].set(1),
        x[[0, 2], :n],
        x[[0], n:].inc(1),
    ],
    "mask": lambda x, n: x[pt.arange(x.shape[0]) < n],
    "repeat": lambda x, n: [pt.repeat(x[:n], pt.arange(n), 0), pt.tile(x, (n, 1))],
    "split": lambda x, n: pt.split(x, pt.stack([n, n]) + np.array([-1, 1]), axis=1),
    "pad": lambda x, n: pt.pad(x, n, mode="edge"),
    "ravel": lambda x, n: pt.ravel_multi_index(([1], [2]), (n, n), mode="clip"),
    "specify_shape": lambda x, n: pt.specify_shape(x, (None, 2 * n)),
    "steps": lambda x, n: scan(lambda y: [y + 1, y.sum()], None, [x, None], n_steps=n),
    "inner graph": lambda x, n: OpFromGraph([m := n.type()], [pt.arange(m) * m])(n),
    "branch": lambda x, n: pytensor.ifelse(x[0, 0] < n, x[:n] * 2, x[-n:]),
}


@pytest.mark.parametrize("name", LENGTHS)
def test_any_function_of_shapes_is_a_length(name):
    """Whichever Ops compute a length, it can be a shape."""
    x = pt.matrix()
    n = LENGTHS[name](x)
    compare_jax_and_py([x], [pt.arange(n), x[:n]], [DATA])


@pytest.mark.slow
@pytest.mark.parametrize("name", USES)
def test_every_static_input_takes_a_computed_length(name):
    """One case for each kind of input that JAX cannot trace."""
    x = pt.matrix()
    compare_jax_and_py([x], USES[name](x, pt.minimum(x.shape[0], 3)), [DATA])


def test_random_size():
    """The size of a draw, and the population of a choice, may be computed."""
    x = pt.matrix()
    n = x.shape.min()
    rng = pytensor.shared(np.random.default_rng(0))
    draws = [
        pt.random.normal(size=2 * x.shape - 1, rng=rng),
        pt.random.permutation(n, rng=rng),
        pt.random.choice(n, size=(n - 1,), replace=False, rng=rng),
    ]
    with pytest.warns(UserWarning, match="RandomType SharedVariables"):
        normal, order, choice = pytensor.function([x], draws, mode="JAX")(DATA)
    assert normal.shape == (9, 11)
    assert sorted(order) == [0, 1, 2, 3, 4]
    assert len(set(choice.tolist()) & {0, 1, 2, 3, 4}) == 4


def test_length_fused_with_data():
    """Fusion puts a length and a function of data into one node."""
    x = pt.matrix()
    n = pt.minimum(x.shape[0], 3) + 1
    outputs = [pt.arange(n), pt.exp(x[0, 1] / n)]
    fn = pytensor.function([x], outputs, mode=Mode("jax", "fast_run"))
    for value, expected in zip(fn(DATA), [range(4), np.exp(0.25)], strict=True):
        np.testing.assert_allclose(value, expected, rtol=1e-6)


def test_long_chain_of_lengths():
    """The depth of a graph is not bounded by Python's stack."""
    x = pt.matrix()
    n = x.shape[0]
    for _ in range(1100):
        n = n + np.int64(1)
    fn = pytensor.function([x], pt.arange(n), mode=Mode("jax", None))
    assert len(fn(DATA)) == 1105


def test_scalar_input_becomes_static():
    """Its other uses keep JAX's arithmetic, where an unused branch cannot raise."""
    n, k = pt.iscalars("nk")
    guarded = pt.switch(n >= 2, 6 // (n - 1) + k ** (n - 2), 0)
    outputs = [pt.arange(2 * n), guarded, n[...].set(7), n]
    fn = pytensor.function([n, k], outputs, mode="JAX")
    for value, expected in [(1, 0), (4, 11)]:
        result = fn(value, 3)
        assert [r.tolist() for r in result] == [[*range(2 * value)], expected, 7, value]
        assert result[-1].dtype == "int32"


def test_index_stays_traced():
    """An input that decides no shape is not made static, so `vmap` can map it."""
    x, i = pt.matrix(), pt.lscalar()
    fn = pytensor.function([x, i], x[i + 1, : x.shape.min()], mode="JAX")
    [rows] = jax.vmap(fn.vm.jit_fn, (None, 0))(DATA, np.arange(2))
    np.testing.assert_array_equal(rows, DATA[1:3, :5])


@pytest.mark.slow
def test_lengths_passed_into_nested_scans():
    """A non-sequence can be a shape in the loop, and be indexed by its counter too."""
    x = pt.matrix()

    def step(i, row, sizes):
        parts = scan(lambda v, n: v * pt.arange(n), [row], non_sequences=[sizes[0]])
        return parts[: sizes[1]] ** 2 * sizes[i % 2]

    sizes = pt.stack([x.shape[0] - 2, x.shape[1] - 2])
    out = scan(step, [pt.arange(x.shape[0]), x], non_sequences=[sizes])
    compare_jax_and_py([x], out, [DATA])


@pytest.mark.slow
def test_reflect_pad_gradient():
    """It holds a scan whose number of steps comes from the lengths."""
    x = pt.vector()
    out = pt.pad(x, 2, mode="reflect")
    compare_jax_and_py([x], pt.grad((out**2).sum(), x), [DATA[0]])


@pytest.mark.slow
def test_graph_still_serves_other_linkers():
    """Compiling for JAX leaves the user's inner graphs as they were."""
    x, n = pt.matrix(), pt.lscalar()
    head = OpFromGraph([x, n], [x[: pt.minimum(n, 2)]])
    out = scan(lambda row, x, n: head(x, n) + row, [x], non_sequences=[x, n])
    value = pytensor.function([x, n], out, mode="JAX")(DATA, 3)
    np.testing.assert_array_equal(value, DATA[:, None] + DATA[:2])
    out, x, n = pickle.loads(pickle.dumps((out, x, n)))
    grad = plain([x, n], pt.grad(out.sum(), x))(DATA, 3)
    np.testing.assert_array_equal(grad[:, 0], [7, 7, 2, 2, 2])


def test_symbolic_batch():
    """Under `jax.export`, one symbolic length does not spoil the known ones."""
    x = pt.tensor3()
    size = 2 * x.shape[-2:] - 1
    joined = pt.concatenate([x, 2 * x], axis=1)
    outputs = [
        pt.broadcast_to(x.sum(), (x.shape[0] + 1, size[0], size.max())),
        x[: x.shape[0] - 1].reshape((-1, x.shape[1:].prod())),
        pt.grad((joined**2).sum(), x),
    ]
    fn = pytensor.function([x], outputs, mode="JAX")
    spec = jax.ShapeDtypeStruct(export.symbolic_shape("b + 1, 2, 3"), x.dtype)
    exported = export.export(fn.vm.jit_fn)(spec)
    data = DATA.reshape(5, 2, 3)
    for ours, theirs in zip(
        exported.call(data), plain([x], outputs)(data), strict=True
    ):
        np.testing.assert_array_equal(ours, theirs)


class Head(Op):
    static_inputs = slice(1, None)

    def make_node(self, x, n):
        return Apply(self, [x, n], [x.type()])

    def perform(self, node, inputs, outputs):
        x, n = inputs
        if n > len(x):
            raise ValueError("Too short")
        outputs[0][0] = x[:n]


@jax_funcify.register(Head)
def jax_funcify_Head(op, **kwargs):
    return lambda x, n: x[: int(n)]


def test_op_declares_static_inputs():
    """An Op that the rewrite does not list names its own."""
    x = pt.matrix()
    compare_jax_and_py([x], Head()(x, x.shape.max() // 2), [DATA])


def test_error_in_a_length_reaches_the_caller():
    """What `perform` raises while JAX traces is not wrapped in another type."""
    x = pt.matrix()
    n = Head()(pt.arange(x.shape[0]), x.shape[1]).sum()
    with pytest.raises(ValueError, match="Too short"):
        pytensor.function([x], pt.zeros(n), mode="JAX")(DATA)


def test_length_from_data_is_refused():
    """It is refused when the function is compiled, by the dispatch's own check."""
    x = pt.matrix()
    with pytest.raises(NotImplementedError, match=r"jax\.numpy\.arange"):
        pytensor.function([x], pt.arange(x.argmax() + x.shape[0]), mode="JAX")


def test_size_that_is_none_at_the_call():
    """A draw's size may be an input that is no tensor."""
    x, n, size = pt.matrix(), pt.lscalar(), NoneTypeT()()
    rng = pytensor.shared(np.random.default_rng(0))
    out = pt.random.normal(x, 1e-9, size=size, rng=rng).reshape((n, -1))
    with pytest.warns(UserWarning, match="RandomType SharedVariables"):
        fn = pytensor.function([x, n, size], out, mode="JAX")
    np.testing.assert_allclose(fn(DATA, 3, None), DATA.reshape(3, 10), atol=1e-6)


class Misdeclared(Head):
    static_inputs = "n"


@pytest.mark.parametrize("inner", [False, True])
def test_failure_at_one_node_spares_the_rest(inner, caplog):
    """It is reported as any rewrite's failure is, and the node is left as it was."""
    x, n = pt.matrix(), pt.lscalar()
    out = Misdeclared()(x, x.shape[0]).reshape((n, -1))
    out = OpFromGraph([x, n], [out])(x, n) if inner else out
    with pytensor.config.change_flags(on_opt_error="warn"):
        fn = pytensor.function([x, n], out, mode="JAX")
    np.testing.assert_array_equal(fn(DATA, 3), DATA.reshape(3, 10))
    assert "Misdeclared" in caplog.text


class JAXOnlyHalf(Op):
    divisor = 2

    def __init__(self, error):
        self.error = error

    def make_node(self, n):
        return Apply(self, [n], [n.type()])

    def perform(self, node, inputs, outputs):
        if self.error:
            raise self.error


@jax_funcify.register(JAXOnlyHalf)
def jax_funcify_JAXOnlyHalf(op, node, **kwargs):
    return lambda n: n // node.op.divisor


@pytest.mark.parametrize(
    "error", [NotImplementedError, MethodNotDefined, RuntimeError, ImportError, None]
)
def test_length_from_an_op_without_perform(error):
    """Its JAX dispatch computes the length, whether `perform` raises or does nothing."""
    x = pt.matrix()
    n = JAXOnlyHalf(error)(x.shape[1])
    fn = pytensor.function([x], [pt.alloc(x[0, 1], n), x[: pt.minimum(n, 4)]], "JAX")
    assert [out.tolist() for out in fn(DATA)] == [[1, 1, 1], DATA[:3].tolist()]


def root_if_positive(x, n):
    return pytensor.ifelse(x.min() > 0, pt.sqrt(x)[:n].sum(), (x * 2).sum() + n)


BRANCHES = {
    "plain": root_if_positive,
    "nested": lambda x, n: pytensor.ifelse(x[0] < 9, root_if_positive(x, n), x[1] * n),
    "in scan": lambda x, n: scan(
        lambda y, n: y + root_if_positive(y, n), None, [x], [n], n_steps=2
    ).sum(),
}


@pytest.mark.parametrize("name", BRANCHES)
@pytest.mark.parametrize("from_input", [False, True])
def test_length_leaves_a_branch_as_lazy_as_a_constant_does(name, from_input):
    """Computing the untaken root would put NaN in the gradient."""
    x, k = pt.vector(), pt.lscalar()

    def value_and_grad(n):
        out = BRANCHES[name](x, n)
        fn = pytensor.function([x, k], out, mode="JAX", on_unused_input="ignore")
        return jax.value_and_grad(lambda x: fn.vm.jit_fn(x, 2)[0])

    ours = value_and_grad(k if from_input else x.shape[0] - 1)
    theirs = value_and_grad(pt.constant(2, dtype="int64"))
    for data in (-np.ones(3, x.dtype), DATA[0, 1:4]):
        np.testing.assert_allclose(np.hstack(ours(data)), np.hstack(theirs(data)))


def test_length_is_a_shape_in_one_branch_and_a_number_in_the_other():
    """As a number it keeps JAX's arithmetic, so the untaken division cannot raise."""
    x = pt.matrix()
    n = x.shape[0] - 5
    out = pytensor.ifelse(x[0, 0] < 1, x[n:].sum(), (x * (6 // n)).sum())
    assert pytensor.function([x], out, mode="JAX")(DATA) == DATA.sum()


def test_length_keeps_its_dtype_in_a_branch():
    """Both branches must give the same dtype, and one only passes the length on."""
    x = pt.matrix()
    n = pt.minimum(x.shape[0], 3).astype("int32")
    out = pytensor.ifelse(x[0, 0] > 0, pt.arange(n, dtype="int32").max(), n)
    compare_jax_and_py([x], out, [DATA])


RECOMPILING = {
    "slice": lambda x, i: x[i * 2 : (i + 1) * 2],
    "set": lambda x, i: x[i:].set(0),
    "roll": lambda x, i: pt.roll(x, i, 0),
    "tril": lambda x, i: pt.tril(x, i),
    "scan": lambda x, i: scan(lambda y: y + 1, None, [x], n_steps=20)[i],
}


def warnings_by_call(fn, calls):
    counts = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for args in calls:
            fn(*args)
            counts.append(len(caught))
    return counts, " ".join(str(warning.message) for warning in caught)


@pytest.mark.parametrize("name", RECOMPILING)
def test_warns_once_of_an_input_that_keeps_recompiling(name):
    """Only distinct values count, and only the input that varies is named."""
    x, step, width = pt.matrix(), pt.lscalar("step"), pt.lscalar("width")
    outputs = [RECOMPILING[name](x, step), pt.arange(width)]
    fn = pytensor.function([x, width, step], outputs, mode="JAX")
    steps = [0, 1, 2, 3, 4, 0, 1, 5, 6]
    counts, text = warnings_by_call(fn, [(DATA, 2, i) for i in steps])
    assert counts == [0, 0, 0, 0, 0, 0, 0, 1, 1]
    assert "step" in text and "width" not in text
    assert "data[i * b + pt.arange(b)]" in text


def test_warns_of_a_shared_counter():
    """A shared variable is an input too."""
    x, i = pt.matrix(), pytensor.shared(0, name="counter")
    fn = pytensor.function([x], x[i : i + 1], updates={i: i + 1}, mode="JAX")
    counts, text = warnings_by_call(fn, [(DATA,)] * 7)
    assert counts[-1] == 1 and "counter" in text


def test_no_warning_for_a_plain_shape_or_for_the_suggested_form():
    """An entry of a shape plainly needs a program for each value. An index needs one."""
    x, n, i = pt.vector(), pt.lscalar(), pt.lscalar()
    steps = scan(lambda y: y + 1, None, [x], n_steps=20)
    outputs = [x.reshape((n, -1)), x[i * 2 + pt.arange(2)], steps[[i]]]
    fn = pytensor.function([x, n, i], outputs, mode="JAX")
    calls = [(DATA.ravel(), n, n // 3) for n in (1, 2, 3, 5, 6, 10, 15, 30)]
    assert warnings_by_call(fn, calls)[1] == ""


def test_lengths_need_no_recent_jax(monkeypatch):
    """Older releases have neither of these attributes after ``import jax``."""
    x = pt.matrix()
    fn = pytensor.function([x], pt.arange(x.shape.max()), mode="JAX")
    for name in ("export", "tree"):
        monkeypatch.delattr(jax, name, raising=False)
    assert len(fn(DATA)) == 6


def test_size_from_shared_variables():
    """A vector is refused with advice, and what it advises follows a new value."""
    x, sizes = pt.matrix(), np.array([12, 16])
    out = pt.resize_2d(x, size=pytensor.shared(sizes, shape=(2,)))
    with pytest.raises(NotImplementedError, match="two integer scalars"):
        out.eval({x: DATA}, mode="JAX")

    height, width, other = map(pytensor.shared, [*sizes, np.zeros(sizes)])
    outputs = [pt.resize_2d(x, size=size) for size in [(height, width), other.shape]]
    fn = pytensor.function([x], outputs, mode="JAX")
    assert [y.shape for y in fn(DATA)] == [(12, 16), (12, 16)]
    height.set_value(3)
    other.set_value(np.zeros((2, 7)))
    assert [y.shape for y in fn(DATA)] == [(3, 16), (2, 7)]
