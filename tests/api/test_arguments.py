"""Tests of the public functions' signatures and argument checks."""

import inspect
from dataclasses import fields

import pytest
from helpers import Level, Measurement

import bayes_models as bm
from bayes_models.sampling.base import SamplerOptions
from bayes_models.studies.runner import StudyOptions

DESIGN = bm.Design(Measurement, 4, trials=5)
POPULATION = {"level": (0, 1)}


@pytest.mark.parametrize(
    ("name", "options_class"),
    [
        ("fit", SamplerOptions),
        ("fit_joint", SamplerOptions),
        ("recover_parameters", StudyOptions),
        ("recover_models", StudyOptions),
        ("calibrate", StudyOptions),
        ("power", StudyOptions),
    ],
)
def test_signature_of_sampling_function_lists_every_option(name, options_class):
    parameters = list(inspect.signature(getattr(bm, name)).parameters.values())
    assert all(parameter.kind != parameter.VAR_KEYWORD for parameter in parameters)
    parameters = [parameter for parameter in parameters if parameter.name != "checkpoint"]
    # The first field of `StudyOptions` has a different default in each function.
    expected_defaults = [field.default for field in fields(options_class)[1:]]
    actual_defaults = [parameter.default for parameter in parameters[-len(expected_defaults) :]]
    assert actual_defaults == expected_defaults


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ({}, "got contrast=None, correlation=None"),
        ({"correlation": ("level", "score")}, r"got \('level', 'score'\)"),
        ({"contrast": "level", "people": []}, r"got people=\[\]"),
    ],
)
def test_power_invalid_argument_reports_value(arguments, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        bm.power(Level(), DESIGN, POPULATION, **arguments)


def test_mapping_argument_with_wrong_values_reports_types():
    with pytest.raises(TypeError, match=r"got \{'a': Level}"):
        bm.compare({"a": Level()})
    with pytest.raises(bm.ModelError, match=r"got \{'a': Level}"):
        bm.recover_models({"a": Level()}, DESIGN)
    with pytest.raises(bm.ModelError, match="got list"):
        bm.fit_joint([Level(), Level()])
