"""The comparison behind our stand-ins for upstream's test helpers. Never exported."""

import numpy as np

import pytensor
from pytensor.compile.mode import Mode


def compare_with_python(mode, array_type, inputs, outputs, values, assert_fn):
    fn = pytensor.function(inputs, outputs, mode=mode)
    result = fn(*values)
    plain = pytensor.function(inputs, outputs, mode=Mode(linker="py", optimizer=None))
    expected = plain(*values)
    if isinstance(outputs, list | tuple):
        pairs = zip(result, expected, strict=True)
    else:
        pairs = [(result, expected)]
    for ours, theirs in pairs:
        assert isinstance(ours, array_type)
        if assert_fn is None:
            np.testing.assert_allclose(ours, theirs, rtol=1e-4, strict=True)
        else:
            assert_fn(ours, theirs)
    return fn, result
