"""Case tables, brute-force references and checks that every back end's tests share."""

from pkgutil import iter_modules

import pytest


# By itself pytest explains a failed assertion only in files named test_*.py
pytest.register_assert_rewrite(
    *(module.name for module in iter_modules(__path__, f"{__name__}."))
)
