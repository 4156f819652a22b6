"""Tests that every public name has a complete numpydoc docstring, and that its examples run."""

import doctest
import inspect
import re
from annotationlib import Format
from copy import deepcopy
from functools import cached_property
from typing import is_protocol

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from helpers import SHORT_SAMPLING, run_short_fit

import bayes_models as bm
from bayes_models.comparison.scores import Score
from bayes_models.sampling import driver
from bayes_models.table import Table

SECTION_HEADER = re.compile(r"^(\w[\w ]*)\n-{3,}\n", re.MULTILINE)
INSTANCE_PARAMETERS = ("self", "cls")
# `Model` documents these keywords for all of its subclasses.
MODEL_KEYWORDS = ("fixed", "tied", "lapse")
# Only the readers call these methods of the column types.
INTERNAL_METHODS = {"decode_column", "encode_column", "report_surplus_labels"}


def is_defined_in_package(value):
    return getattr(value, "__module__", "").startswith("bayes_models")


def collect_exports():
    """Return the public functions and classes by their names relative to `bm`."""
    exports = {"table.Table": Table, "comparison.scores.Score": Score}
    for name in bm.__all__:
        value = getattr(bm, name)
        if inspect.ismodule(value):
            exports |= {f"{name}.{member}": getattr(value, member) for member in value.__all__}
        else:
            exports[name] = value
    # An object that two modules export is listed once, under its first name.
    names = {id(value): name for name, value in reversed(exports.items()) if callable(value)}
    return {name: exports[name] for name in sorted(names.values())}


def collect_members(exports):
    """Return the public methods and properties of the classes among `exports`.

    Each is listed under the class that introduces it. An override shares that documentation.
    Built-in tasks and models are omitted, because the context protocols document their steps.
    """
    members = {}
    exported_classes = {name: value for name, value in exports.items() if inspect.isclass(value)}
    for class_name, exported_class in exported_classes.items():
        if {bm.Task, bm.Model} & set(exported_class.__mro__[1:]):
            continue
        documented_bases = [
            base
            for base in exported_class.__mro__[1:]
            if base in exported_classes.values() or not is_defined_in_package(base)
        ]
        for name in dir(exported_class):
            is_inherited = any(hasattr(base, name) for base in documented_bases)
            if is_inherited or name.startswith("_") or name in INTERNAL_METHODS:
                continue
            member = getattr(exported_class, name)
            if inspect.isroutine(member) or isinstance(member, property):
                members[f"{class_name}.{name}"] = member
    return members


EXPORTS = collect_exports()
MEMBERS = collect_members(EXPORTS)
PROPERTIES = {
    name: member
    for name, member in MEMBERS.items()
    if isinstance(member, property | cached_property)
}
CALLABLES = EXPORTS | {name: member for name, member in MEMBERS.items() if name not in PROPERTIES}


def get_docstring(value):
    """Return the docstring that `value` itself defines; `inspect.getdoc` would inherit one."""
    return inspect.cleandoc(value.__doc__ or "")


def parse_sections(docstring):
    """Return the text of each numpydoc section of `docstring` by its title."""
    _, *parts = SECTION_HEADER.split(docstring)
    return dict(zip(parts[::2], parts[1::2], strict=True))


def parse_parameter_names(section):
    """Return the names in a Parameters `section`. One entry may list several, with commas."""
    entries = re.findall(r"^\S[^:\n]*", section, re.MULTILINE)
    return [name.strip(" *\\") for entry in entries for name in entry.split(",")]


def get_signature(value):
    """Return the signature of `value`; it is empty for a class that users do not construct."""
    if inspect.isclass(value) and (
        value is bm.Data or is_protocol(value) or issubclass(value, BaseException)
    ):
        return inspect.Signature()
    # A Numba dispatcher holds the Python function as `py_func`.
    return inspect.signature(getattr(value, "py_func", value), annotation_format=Format.STRING)


def find_docstring_errors(value, needs_examples=True):
    """Return a description of each way in which the docstring of `value` is incomplete."""
    docstring = get_docstring(value)
    if not docstring:
        return ["no docstring"]
    sections = parse_sections(docstring)
    signature = get_signature(value)
    errors = []
    expected_names = [name for name in signature.parameters if name not in INSTANCE_PARAMETERS]
    actual_names = parse_parameter_names(sections.get("Parameters", ""))
    if inspect.isclass(value) and bm.Model in value.__mro__[1:]:
        actual_names += [name for name in MODEL_KEYWORDS if name not in actual_names]
    if sorted(actual_names) != sorted(expected_names):
        errors.append(f"Parameters lists {actual_names}; expected {expected_names}")
    has_result = not inspect.isclass(value) and signature.return_annotation not in ("None", "Never")
    if has_result and not sections.keys() & {"Returns", "Yields"}:
        errors.append("no Returns section")
    if needs_examples and ">>> " not in sections.get("Examples", ""):
        errors.append("no Examples section")
    return errors


@pytest.mark.parametrize("name", CALLABLES)
def test_docstring_of_public_callable_is_complete(name):
    # A protocol's methods run only inside a model, so the protocol's example covers them.
    is_protocol_method = is_protocol(EXPORTS.get(name.rpartition(".")[0]))
    errors = find_docstring_errors(CALLABLES[name], needs_examples=not is_protocol_method)
    assert not errors, "; ".join(errors)


@pytest.mark.parametrize("name", PROPERTIES)
def test_docstring_of_public_property_exists(name):
    assert get_docstring(PROPERTIES[name])


def test_find_docstring_errors_incomplete_docstring_reports_each_omission():
    def add_values(first, second) -> int:
        """Add two values.

        Parameters
        ----------
        first, third : int
            The values.
        """

    assert find_docstring_errors(add_values) == [
        "Parameters lists ['first', 'third']; expected ['first', 'second']",
        "no Returns section",
        "no Examples section",
    ]


class OptionalOutputChecker(doctest.OutputChecker):
    """Compares an example's output only if the docstring shows one."""

    def check_output(self, expected, actual, flags):
        return not expected or super().check_output(expected, actual, flags)


@pytest.fixture(scope="module")
def example_data():
    ages = [22, 25, 28, 31, 34, 37, 62, 65, 68, 71, 74, 77]
    data = bm.examples.simulated_two_step(people=6, trials=60)
    data.subjects["age"] = ages
    return data


@pytest.fixture(scope="module")
def example_fit(example_data):
    return run_short_fit(bm.models.TwoStepHybrid(), example_data, "age_group", draws=50)


@pytest.fixture
def example_namespace(example_data, example_fit, monkeypatch, tmp_path):
    """Yield the names that examples may use, in a temporary directory and with short chains."""
    monkeypatch.chdir(tmp_path)
    for name, value in SHORT_SAMPLING.items():
        monkeypatch.setattr(driver, name, value)
    data = deepcopy(example_data)
    yield {"__name__": "__main__", "bm": bm, "np": np, "pd": pd, "data": data, "fit": example_fit}
    plt.close("all")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::bayes_models.errors.ConvergenceWarning")
@pytest.mark.parametrize(
    "name", [name for name, value in (EXPORTS | MEMBERS).items() if ">>> " in get_docstring(value)]
)
def test_docstring_examples_run_with_expected_output(name, example_namespace):
    docstring = get_docstring((EXPORTS | MEMBERS)[name])
    examples = doctest.DocTestParser().get_doctest(docstring, example_namespace, name, None, 0)
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE | doctest.FAIL_FAST
    runner = doctest.DocTestRunner(OptionalOutputChecker(), verbose=False, optionflags=flags)
    messages = []
    result = runner.run(examples, out=messages.append)
    assert not result.failed, "".join(messages)
