"""Which of the paddings of `convolve2d` are replaced by their inner graphs."""

from pytensor.compile.mode import optdb
from pytensor.graph.basic import Apply, Constant
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.rewriting.basic import dfs_rewriter, node_rewriter
from pytensor.graph.traversal import graph_inputs
from pytensor.tensor.basic import as_tensor_variable
from pytensor.tensor.pad import Pad
from pytensor.tensor.rewriting.ofg import inline_ofg_node
from pytensor.tensor.signal.conv import Surround, surround


@node_rewriter([Surround])
def keep_surround_whole(fgraph: FunctionGraph, node: Apply) -> list | None:
    """Inlined, it would write to a new array, which is not sharded as the image is."""
    if not node.op.is_inline:
        return None
    image, widths, fill = map(as_tensor_variable, node.inputs)
    return [surround(image, widths, fill, inline=False)]


@node_rewriter([Pad])
def inline_pad_of_constant(fgraph: FunctionGraph, node: Apply) -> list | None:
    """Folding it whole would compile its inner graph, and so wait for g++ or Numba."""
    if 0 in node.inputs[0].type.shape:  # The whole Op says why that cannot be padded
        return None
    is_constant = all(isinstance(x, Constant) for x in graph_inputs(node.inputs))
    if is_constant and node.op.pad_mode in ("wrap", "symmetric"):
        return inline_ofg_node(node)
    return None


# Both come before `inline_ofg_expansion`, and before any constant is folded
optdb.register(
    "jax_keep_surround_whole", dfs_rewriter(keep_surround_whole), "jax", position=-0.02
)
optdb.register(
    "inline_pad_of_constant",
    dfs_rewriter(inline_pad_of_constant),
    "jax",
    "numba",
    position=-0.02,
)
