from collections.abc import Callable
from typing import Any

from pytensor.graph.basic import Apply
from pytensor.link.jax.dispatch.basic import jax_funcify
from pytensor.link.jax.dispatch.spatial import as_declared, concrete, declared_dtype
from pytensor.link.jax.dispatch.spatial.sums import resample
from pytensor.tensor.resize import Resize, ResizeGrad
from pytensor.tensor.spatial.reference.namespace import Array


@jax_funcify.register(Resize)
@jax_funcify.register(ResizeGrad)
def jax_funcify_Resize(op: Resize | ResizeGrad, node: Apply, **kwargs: Any) -> Callable:
    def resize(x: Array, *size: Any) -> Array:
        samplings = op.samplings(x.shape, *concrete(size))
        x, dtype = as_declared(x, node.inputs[0]), declared_dtype(node.out)
        return resample(samplings, op.axes, dtype, x, copies=op.mode != "linear")

    return resize
