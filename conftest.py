"""The settings under which upstream runs its tests. They must precede the imports."""

import os


os.environ["PYTENSOR_FLAGS"] = (
    f"{os.environ.get('PYTENSOR_FLAGS', '')},on_opt_error=raise,on_shape_error=raise"
)
os.environ["NUMBA_BOUNDSCHECK"] = "1"
