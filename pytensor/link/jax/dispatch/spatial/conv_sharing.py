"""A convolution over leading axes that one of its three arrays lacks, and so shares.

`jax.vmap` over kernels makes an axis that the image lacks. It is then as if the layer had more
outputs. Likewise, an axis that the output lacks is as if it had more channels.
"""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from pytensor.link.jax.dispatch import conv
from pytensor.link.jax.dispatch.spatial.slicing import reshape_axis
from pytensor.tensor.spatial.conv_geometry import IMAGE, KERNEL, OPERANDS, Layer


def merge(x: Array, axis: int, groups: int) -> Array:
    """Merge the first axis into each of the groups that lie along ``axis``."""
    by_group = reshape_axis(x, axis, axis, (groups, x.shape[axis] // groups))
    merged = (x.shape[0] * x.shape[axis],)
    return reshape_axis(jnp.moveaxis(by_group, 0, axis - 1), axis - 2, axis, merged)


def unmerge(x: Array, axis: int, groups: int, count: int) -> Array:
    """The inverse of `merge`, for a first axis of length ``count``."""
    by_group = jnp.moveaxis(
        reshape_axis(x, axis, axis, (groups, count, -1)), axis - 1, 0
    )
    return reshape_axis(by_group, axis - 1, axis, (x.shape[axis] // count,))


def _as_one_layer(
    convolve: Callable[..., Array],
    sharer: int,
    result: int,
    layer: Layer,
    *operands: Array,
) -> Array:
    """The first axis joins the outputs if the image lacks it, and otherwise the channels."""
    arrays = dict(zip(OPERANDS[result], operands, strict=True))
    [count] = {x.shape[0] for role, x in arrays.items() if role != sharer}
    if sharer == IMAGE:
        wider, in_kernel = (
            layer._replace(outputs=count * layer.outputs),
            (-4, layer.groups),
        )
    else:
        wider, in_kernel = layer._replace(channels=count * layer.channels), (-3, 1)

    def place(role: int) -> tuple[int, int]:
        """The axis that it joins, and the number of groups along that."""
        return in_kernel if role == KERNEL else (conv.channel_axis(layer), layer.groups)

    merged = (
        x if role == sharer else merge(x, *place(role)) for role, x in arrays.items()
    )
    out = convolve(result, wider, *merged)
    return out if result == sharer else unmerge(out, *place(result), count)


def convolve_sharing(
    convolve: Callable[..., Array],
    merged: tuple[int, ...],
    sharers: tuple[int, ...],
    result: int,
    layer: Layer,
    *operands: Array,
) -> Array:
    """``convolve``, given the array that lacks each leading axis. A result that does is a sum.

    An axis makes the layer wider if its sharer is among ``merged``, and otherwise is mapped.
    """
    if not sharers:
        return convolve(result, layer, *operands)
    sharer, inner = sharers[0], partial(convolve_sharing, convolve, merged, sharers[1:])
    if sharer in merged:
        return _as_one_layer(inner, sharer, result, layer, *operands)
    dims = [None if role == sharer else 0 for role in OPERANDS[result]]
    members: Array = jax.vmap(partial(inner, result, layer), dims)(*operands)
    return members.sum(0) if sharer == result else members
