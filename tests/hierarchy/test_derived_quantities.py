"""A derived quantity is reported unless it provably depends on no free parameter."""

import numpy as np
import pytest
from scipy.special import expit

import bayes_models as bm
from bayes_models.models.parameter_set import ParameterSet

FREE = (bm.Parameter("a", prior=bm.Prior(5, 0.5)), bm.Parameter("k", "log"))


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda p: np.log(p.a), [0]),
        (lambda p: np.minimum(p.k, 1e-9), [1]),
        (lambda p: np.maximum(p.k, 1e9), [1]),
        (lambda p: p.a > 100, [0]),
        (lambda p: np.where(p.a > 100, p.k, 0), [0, 1]),
        (lambda p: np.clip(p.a, 50, 60), [0]),
        (lambda p: expit(1e3 + p.a), [0]),
        (lambda p: np.asarray(p.a).round(-3), [0]),
        (lambda p: np.vectorize(max)(p.a, 100), [0]),
        (lambda p: p.a * p.one + p.zero, [0]),
        (lambda p: 3.0, []),
        (lambda p: np.exp(p.one), []),
        (lambda p: p.zero * np.log(p.a), []),
        (lambda p: 2 + p.k * (1 - p.one) / p.a, []),
    ],
)
def test_find_dependencies_of_derived_quantity_lists_free_parameters(function, expected):
    derived = bm.Derived("quantity", function)
    quantities = ParameterSet(FREE, (derived,), {"zero": 0, "one": 1})
    assert quantities.find_dependencies(derived) == expected
    assert ("quantity" in quantities.reported_quantities) == bool(expected)
