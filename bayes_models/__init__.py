"""Hierarchical Bayesian cognitive models for comparing age groups."""

import lazy_loader

from .utils.cache_errors import explain_unwritable_cache as _explain_unwritable_cache

# Names load on first use, from the list in __init__.pyi, so that `--help` need not import PyMC.
_load_attribute, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__getattr__ = _explain_unwritable_cache()(_load_attribute)
