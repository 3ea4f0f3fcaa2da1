"""What the Ops that work on the height and width of an array have in common.

Numba compiles the module-level functions of `size`, `windows`, `taps` and `scales` that
take only numbers and tuples, so those keep to its subset of Python.
"""

from pytensor.tensor.spatial.size import OutputSize, SpatialOp


__all__ = ["OutputSize", "SpatialOp"]
