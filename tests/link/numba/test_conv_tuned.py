"""Which tuned kernel convolves under Numba, each against brute force, and the plain one."""

from itertools import cycle

import pytest

import pytensor
from tests.tensor.spatial.conv import (
    CASES,
    FIRST,
    LAST,
    LAYOUTS,
    check_non_finite_pixels,
    check_shapes,
    static_nodes,
)


numba = pytest.importorskip("numba")
from pytensor.link.numba.dispatch.spatial import conv_tuned
from tests.link.numba.shared_kernels import SHARED_KERNELS


DIRECT = ["direct", "direct", "direct kernel gradient"]
IM2COL, DEPTHWISE = ["im2col"] * 3, ["depthwise"] * 3

# The channels, the kernel's shape, the layout, the stride, and what gives the output and the
# two gradients. Each kernel is here, and either side of each of its thresholds.
LAYERS = {
    "one plane": (1, (1, 1, 3, 5), FIRST, 1, DIRECT),
    "4 outputs": (3, (4, 3, 2, 3), LAST, 1, DIRECT),
    "16 outputs": (3, (16, 3, 2, 3), LAST, 1, ["direct", "direct", "im2col"]),
    "17 outputs": (3, (17, 3, 2, 3), FIRST, 1, ["im2col", "direct", "im2col"]),
    "18 outputs": (3, (18, 3, 2, 3), FIRST, 1, IM2COL),
    "more outputs than taps": (1, (7, 1, 2, 3), FIRST, 1, IM2COL),
    "9 channels, last": (9, (2, 9, 3, 3), LAST, 1, ["im2col", "direct", "im2col"]),
    "stride 2": (4, (6, 2, 5, 5), FIRST, 2, ["direct", "im2col", "im2col"]),
    "stride 2, one output": (
        2,
        (2, 1, 5, 5),
        FIRST,
        2,
        ["direct", "im2col", DIRECT[2]],
    ),
    "stride 3": (4, (6, 2, 3, 3), LAST, 3, IM2COL),
    "1x1": (3, (3, 1, 1, 1), FIRST, 1, IM2COL),
    "mostly padding": (1, (1, 1, 1, 51), FIRST, 1, IM2COL),
    "7 channels": (7, (7, 1, 3, 3), LAST, 1, DIRECT),
    "8 channels": (8, (8, 1, 3, 3), LAST, 1, DEPTHWISE),
    "2 outputs for each": (33, (66, 1, 2, 2), LAST, 2, DEPTHWISE),
    "3 outputs for each": (8, (24, 1, 2, 2), LAST, 2, IM2COL),
}
# Vectors have 4 to 16 lanes, and are taken up to four at once
WIDTHS = [3, 7, 8, 9, 15, 16, 17, 31, 33, 63, 64, 65]


@pytest.mark.parametrize("name", LAYERS)
def test_choice_of_kernels(name):
    """Each layer reaches the kernels that it is there for."""
    channels, kernel_shape, axes, stride, expected = LAYERS[name]
    nodes = static_nodes(
        (2, channels, 7, 16), kernel_shape, axes, stride=stride, padding="same"
    )
    assert [conv_tuned.kernel_names(node) for node in nodes] == [{n} for n in expected]


def test_every_kernel_is_reached():
    """A new kernel needs a layer above."""
    reached = {name for *_, names in LAYERS.values() for name in names}
    assert reached == conv_tuned.KERNEL_NAMES


@pytest.mark.parametrize("name", LAYERS)
def test_kernels(name):
    """Each is right on rows that fill vectors, or leave some pixels over."""
    channels, kernel_shape, axes, stride, _ = LAYERS[name]
    shapes = [((2, channels, 4, width), kernel_shape) for width in WIDTHS]
    check_shapes(SHARED_KERNELS, axes, shapes, stride=stride, padding="same")


@pytest.mark.parametrize("axes", LAYOUTS)
def test_kernels_confine_nan(axes):
    """The direct kernels compute between the rows too, and none of that may count."""
    check_non_finite_pixels(SHARED_KERNELS, axes, stride=1, dilation=1)


@pytest.mark.parametrize("name, axes", [*zip(CASES, cycle([FIRST, LAST]))])
def test_against_brute_force_on_the_plain_path(name, axes):
    """Every kind of layer gives brute force's value and gradients."""
    with pytensor.config.change_flags(spatial__tuned=False):
        check_shapes(SHARED_KERNELS, axes, **CASES[name] | dict(dtype="float32"))
