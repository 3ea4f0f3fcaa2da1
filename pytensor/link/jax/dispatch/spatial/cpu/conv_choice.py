"""Which kernel convolves a layer on a CPU. `bench.sweep` checks that none loses to "lax".

XLA's own convolution (0.10 to 0.12) is good there at dense layers, and wherever the kernel is
large beside the output. It is very slow with groups or few channels, and transposes what a
matrix product need not.
"""

from math import prod

from pytensor.link.jax.dispatch.spatial import conv_elementwise
from pytensor.link.jax.dispatch.spatial.conv_shifts import (
    Shifts,
    input_area,
    output_area,
    tap_count,
)
from pytensor.link.jax.dispatch.spatial.cpu import conv_products
from pytensor.tensor.spatial.conv_geometry import (
    IMAGE,
    OUTPUT,
    Layer,
    is_depthwise,
    is_dilated,
    is_identity,
    is_padded,
)


KERNEL_NAMES = {"elementwise", "products", "phases", "lax"}

# A network's first layer has so few. Its shifts cost less than XLA's transposes of its output.
FEW_CHANNELS = 4
# The shortest row that fills a vector
VECTOR = 8


def _is_disjoint(layer: Layer) -> bool:
    return all(along.taps <= along.stride for along in (layer.rows, layer.cols))


def _suits_elementwise(layer: Layer) -> bool:
    """Each output reads its pixels anew, so a group must have few, and fewer without vectors."""
    taken, made = layer.channels // layer.groups, layer.outputs // layer.groups
    if not (
        Shifts(layer, conv_elementwise.MAX_GROWTH).are_slices or is_depthwise(layer)
    ):
        return False
    if taken > (16 if layer.groups > 1 else FEW_CHANNELS):
        return False
    along_rows = layer.cols.stride == 1 and layer.cols.output_length >= VECTOR
    if along_rows or conv_elementwise.prefers_channels_last(layer):
        return made <= (8 if taken <= FEW_CHANNELS else 4)
    return made <= 4 and made * tap_count(layer) <= 128 and taken <= output_area(layer)


def _dense_suits_products(layer: Layer, most_taps: int) -> bool:
    """A network's first layer, or one of at most 2x2 windows that do not overlap."""
    if layer.channels > FEW_CHANNELS:
        return tap_count(layer) <= 4 and _is_disjoint(layer)
    is_small = tap_count(layer) <= most_taps
    return is_small and layer.outputs >= 4 and not layer.channels_last


def _is_one_product(layer: Layer) -> bool:
    """Whether XLA makes a 1x1 layer a product of matrices, or an elementwise one that it fuses."""
    if tap_count(layer) > 1:
        return False
    if is_depthwise(layer):
        keeps_each_pixel = is_identity(layer.rows) and is_identity(layer.cols)
        return layer.channels_last or keeps_each_pixel
    return layer.channels_last and layer.groups == 1


def _interleaves_slowly(layer: Layer) -> bool:
    """Whether interleaving the phases can cost more than XLA's products with zeros."""
    has_short_vectors = layer.channels_last and layer.channels <= FEW_CHANNELS
    # XLA (0.12) is slow at a few phases in a row, unless they number a power of two
    is_power_of_two = layer.cols.stride.bit_count() == 1
    return has_short_vectors or (layer.cols.stride < 16 and not is_power_of_two)


def _for_output(layer: Layer, is_double: bool) -> str:
    made, taps, area = (
        layer.outputs // layer.groups,
        tap_count(layer),
        output_area(layer),
    )
    # XLA would have to take these groups in turn, and transpose them for that
    if is_double and conv_elementwise.prefers_channels_last(layer):
        return "elementwise"
    if _is_one_product(layer):
        return "lax"
    # The others would transpose what they never read
    if layer.channels_last and 4 * taps * area < input_area(layer):
        return "lax"
    if taps == 1 and not is_depthwise(layer):
        return "products"
    if _suits_elementwise(layer):
        return "elementwise"
    has_room = taps <= conv_products.taps_at_once(layer)
    are_slices = Shifts(layer, conv_products.MAX_GROWTH).are_slices
    if not (has_room and are_slices and area >= 2 * max(made, 16)):
        return "lax"
    if layer.groups > 1:
        return "products" if made >= 4 and taps <= 49 else "lax"
    return "products" if _dense_suits_products(layer, 16) else "lax"


def _for_image(layer: Layer) -> str:
    axes = layer.rows, layer.cols
    is_strided = any(a.stride > 1 for a in axes)
    is_small_and_dense = layer.groups == 1 and 1 < layer.outputs <= 32
    if is_strided and is_small_and_dense and _interleaves_slowly(layer):
        return "lax"
    # No two phases are alike with both a stride and a dilation
    if any(a.stride > 1 and a.dilation > 1 for a in axes):
        return "phases" if prod(min(a.stride, a.taps) for a in axes) <= 16 else "lax"
    if layer.groups > 1 or _is_disjoint(layer):
        return "phases"
    # XLA makes short work of a dense layer of short strides, or of very few outputs
    spread = prod((a.output_length - 1) * a.stride + 1 for a in axes)
    is_short = 1 < prod(a.stride for a in axes) <= 4 and not is_depthwise(layer)
    return "lax" if is_short or spread < tap_count(layer) else "phases"


def _for_kernel(layer: Layer) -> str:
    if is_depthwise(layer) and layer.groups * tap_count(layer) > 1:
        return "elementwise"
    if layer.groups > 1 or tap_count(layer) == 1 or _dense_suits_products(layer, 49):
        return "products"
    return "lax"


def kernel_name(result: int, layer: Layer, is_double: bool = False) -> str:
    """Which of `KERNEL_NAMES` gives ``result``. The "phases" are outputs, and choose again."""
    if result == OUTPUT:
        return _for_output(layer, is_double)
    return _for_image(layer) if result == IMAGE else _for_kernel(layer)


def has_wide_groups(layer: Layer) -> bool:
    """Whether "lax" is faster as a dense convolution for each group."""
    return min(layer.channels, layer.outputs) >= 32 * layer.groups


def writes_padding(layer: Layer) -> bool:
    """Whether "lax" pads a dilated layer first, as plain does. That can halve its time.

    It does not pay where the copy would be most of the work and of the memory, or for
    groups that are too small to be matrix products.
    """
    taken, made = layer.channels // layer.groups, layer.outputs // layer.groups
    if layer.groups > 1 and taken * made <= (16 if made == 1 else 4):
        return False
    pays = tap_count(layer) > 9 or taken < 4 * made
    return is_dilated(layer) and is_padded(layer) and pays
