"""What the dispatches of the spatial Ops share. Their kernels are in this package."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax import Array

from pytensor.graph.basic import Variable
from pytensor.link.jax.dispatch.basic import jax_funcify
from pytensor.tensor.spatial import OutputSize


def declared_dtype(variable: Variable) -> str:
    return jax.dtypes.canonicalize_dtype(variable.type.dtype).name


def as_declared(x: Array, variable: Variable) -> Array:
    """Under JAX, a float32 variable made from a scalar or a sum can hold float64."""
    return x.astype(declared_dtype(variable))


def concrete(lengths: Sequence[Any]) -> list[Any]:
    try:
        return [np.asarray(length).tolist() for length in lengths]
    except jax.errors.TracerArrayConversionError as error:
        raise NotImplementedError(
            "JAX needs size before it runs, so it cannot depend on the values in an "
            "array. Compute it from shapes, constants and scalar integer inputs."
        ) from error


@jax_funcify.register(OutputSize)
def jax_funcify_OutputSize(op: OutputSize, **kwargs: Any) -> Callable:
    def output_size(*lengths: Any) -> tuple:
        return op.op.output_size(concrete(lengths))

    return output_size
