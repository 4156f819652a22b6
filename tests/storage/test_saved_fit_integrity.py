"""A saved fit round-trips exactly, or loading it raises an error with the correct cause."""

import dataclasses
import errno
import json
import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from contextlib import contextmanager
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
from helpers import Level, Measurement, run_short_fit, simulate_measurements
from hypothesis import given, settings
from hypothesis import strategies as st

import bayes_models as bm
from bayes_models.data.joint import JointData
from bayes_models.models.common import ALPHA, BETA
from bayes_models.posterior.caveats import describe_sampling_steps
from bayes_models.posterior.posterior import compute_fingerprint
from bayes_models.storage import codec, container
from bayes_models.storage.migration import migrate_format_1, parse_sampling_steps
from bayes_models.storage.netcdf import encode_data
from bayes_models.storage.values import decode_value, encode_value
from bayes_models.table import Table
from bayes_models.utils.atomic_write import write_atomically

RELEASED_DIRECTORY = Path(__file__).with_name("released")
resource = pytest.importorskip("resource")


@pytest.fixture(scope="module")
def effects_fit():
    return bm.load(RELEASED_DIRECTORY / "effects.nc")


@pytest.fixture(scope="module")
def fit_content(effects_fit, tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "fit.nc"
    effects_fit.save(path)
    return path.read_bytes()


@pytest.fixture
def fit_path(fit_content, tmp_path):
    (tmp_path / "fit.nc").write_bytes(fit_content)
    return tmp_path / "fit.nc"


@contextmanager
def limit_file_size(max_bytes):
    old_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, old_limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, old_limits)


def replace_fields(fit, **changes):
    return bm.Fit(dataclasses.replace(fit.posterior, **changes))


def replace_data(fit, data):
    return replace_fields(fit, data=JointData({data.task.name: data}, data.subjects))


def test_load_flipped_bit_raises_data_error(fit_path):
    content = fit_path.read_bytes()
    rng = np.random.default_rng(0)
    markers = [
        b'"sd": ',
        b'"kinds"',
        b"younger",
        container.CHECKSUM_PREFIX,
        b"bayes_models_format",
    ]
    offsets = [content.index(marker) + len(marker) - 1 for marker in markers]
    offsets += [0, len(content) - 1, *rng.integers(4096, size=100)]
    offsets += [*rng.integers(len(content), size=100)]
    for offset in sorted(set(offsets) - {container.OPEN_FLAG_OFFSET}):
        damaged_content = bytearray(content)
        damaged_content[offset] ^= 1 << rng.integers(8)
        fit_path.write_bytes(damaged_content)
        with pytest.raises(bm.DataError, match="damaged"):
            bm.load(fit_path)


def test_load_record_edited_through_hdf5_raises_data_error(fit_path):
    with h5py.File(fit_path, "r+") as file:
        record = file.attrs[container.RECORD_KEY]
        file.attrs[container.RECORD_KEY] = record.replace('"seed": 1', '"seed": 2')
    with pytest.raises(bm.DataError, match="checksum"):
        bm.load(fit_path)


@pytest.mark.slow
def test_save_user_text_with_checksum_prefix_is_preserved(effects_fit, tmp_path):
    source = container.CHECKSUM_PREFIX.decode() + "0" * 64
    data = dataclasses.replace(effects_fit.data, source=source)
    replace_data(effects_fit, data).save(tmp_path / "fit.nc")
    assert bm.load(tmp_path / "fit.nc").data.source == source


def test_load_file_locked_by_hdf5_succeeds(fit_path, effects_fit):
    code = f"import h5py\nwith h5py.File({str(fit_path)!r}, 'r+'): input('locked\\n')"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code], **pipes) as process:
        assert process.stdout.readline()
        fit_while_locked = bm.load(fit_path)
        process.communicate(b"\n")
    for fit in [fit_while_locked, bm.load(fit_path)]:
        assert fit.idata.identical(effects_fit.idata)


def test_load_without_permission_raises_permission_error(fit_path, monkeypatch):
    def deny_access(path):
        raise PermissionError(errno.EACCES, "Permission denied")

    monkeypatch.setattr(Path, "read_bytes", deny_access)
    with pytest.raises(PermissionError, match=r"locked.*fit\.nc") as raised:
        bm.load(fit_path)
    assert "damaged" not in str(raised.value)


@pytest.mark.parametrize("max_bytes", [pytest.param(0, marks=pytest.mark.slow), 5_000])
@pytest.mark.parametrize("writer", ["fit", "data"])
def test_write_beyond_file_size_limit_raises_and_keeps_old_file(
    effects_fit, tmp_path, writer, max_bytes
):
    path = tmp_path / "output"
    path.write_text("old")
    write_file = {"fit": effects_fit.save, "data": effects_fit.data.write}[writer]
    with pytest.raises(OSError, match="output") as raised, limit_file_size(max_bytes):
        write_file(path)
    assert raised.value.errno == errno.EFBIG
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize(("method_name", "suffix"), [("to_csv", ".csv"), ("to_excel", ".xlsx")])
def test_table_export_beyond_file_size_limit_keeps_old_file(tmp_path, method_name, suffix):
    path = tmp_path / f"table{suffix}"
    export_table = getattr(Table({"value": range(100)}), method_name)
    export_table(path)
    expected_content = path.read_bytes()
    with pytest.raises(OSError, match="too large"), limit_file_size(len(expected_content) // 2):
        export_table(path)
    assert path.read_bytes() == expected_content
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("name", ["table.csv", "table.csv.gz"])
def test_table_to_csv_append_mode_and_compression_round_trip(tmp_path, name):
    table = Table({"value": [1, 2]})
    table.to_csv(tmp_path / name, index=False)
    table.to_csv(tmp_path / name, index=False, header=False, mode="a")
    assert list(pd.read_csv(tmp_path / name)["value"]) == [1, 2, 1, 2]


def test_write_atomically_named_pipe_raises_and_keeps_pipe(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(OSError, match="regular file"), write_atomically(tmp_path / "pipe"):
        pass
    assert (tmp_path / "pipe").is_fifo()


def run_uniform_model(p, task):
    logits = task.table(task.n_options(), 0.0)
    for _ in task:
        task.choice(logits)


@pytest.mark.parametrize(
    ("attribute", "value", "expected_message"),
    [
        ("constants", lambda model, rows: {"initial_value": 0.01}, "other likelihoods"),
        pytest.param(
            "run", staticmethod(run_uniform_model), "other likelihoods", marks=pytest.mark.slow
        ),
        pytest.param("parameters", (ALPHA, BETA), "free parameters", marks=pytest.mark.slow),
    ],
)
def test_load_changed_built_in_model_keeps_draws_and_disables_scoring(
    monkeypatch, tmp_path, attribute, value, expected_message
):
    path = RELEASED_DIRECTORY / "delta_rule.nc"
    original_fit = bm.load(path)
    expected_contrast = original_fit.contrast("alpha")
    with monkeypatch.context() as patch:
        patch.setattr(bm.models.DeltaRule, attribute, value)
        with pytest.warns(bm.DataWarning, match=expected_message):
            fit = bm.load(path)
    pd.testing.assert_frame_equal(fit.contrast("alpha"), expected_contrast)
    assert fit.summary().equals(original_fit.summary())
    for method in (fit.loo, fit.check, fit.latents):
        with pytest.raises(bm.ModelError, match=expected_message):
            method()
    fit.save(tmp_path / "fit.nc")
    assert bm.load(tmp_path / "fit.nc").loo("trial").elpd == original_fit.loo("trial").elpd


@pytest.mark.slow
def test_load_changed_component_unused_at_fingerprint_draws_is_detected(monkeypatch, tmp_path):
    fit = bm.load(RELEASED_DIRECTORY / "mixture.nc")
    idata = fit.idata.copy(deep=True)
    # No subject uses DeltaRule, which is component 0.
    idata["posterior"]["person_strategy"].values[:] = 1
    fit = replace_fields(fit, idata=idata)
    probes = fit.posterior.subject_parameters[[0, -1]]
    fit.posterior.internals["fingerprint"].values = compute_fingerprint(
        fit.posterior.hierarchy, probes
    )
    fit.save(tmp_path / "fit.nc")
    assert bm.load(tmp_path / "fit.nc").model == fit.model
    monkeypatch.setattr(bm.models.DeltaRule, "constants", lambda model, rows: {"initial_value": 1})
    with pytest.warns(bm.DataWarning, match="other likelihoods"):
        bm.load(tmp_path / "fit.nc")


def record_attribute_reads(monkeypatch, cls):
    """Return a set that collects the attribute names read from instances of `cls`."""
    names = set()

    def get_attribute(instance, name):
        names.add(name)
        return object.__getattribute__(instance, name)

    monkeypatch.setattr(cls, "__getattribute__", get_attribute)
    return names


def test_codec_saved_dataclasses_encodes_every_field(effects_fit, monkeypatch):
    """Fail if a saved class gains a field that the codec does not write."""
    posterior = effects_fit.posterior
    effects = posterior.effects
    data_arrays = {"trials", "subjects", "rows", "order", "truth", "true_population"}
    # The snapshot is a copy of the tables, so it is not saved.
    data_arrays |= {"_snapshot"}
    (slopes,) = effects.slopes.values()
    for value, encode, array_names in [
        (posterior.model, codec.encode_model, set()),
        (posterior.sampling, codec.encode_sampling, set()),
        (ALPHA, codec.encode_parameter, set()),
        (effects, codec.encode_effects, {"design"}),
        (effects.terms[0], lambda _: codec.encode_effects(effects)["terms"][0], set()),
        (
            slopes[0],
            lambda _: next(iter(codec.encode_effects(effects)["slopes"].values()))[0],
            set(),
        ),
        (posterior.data.first_part, encode_data, data_arrays),
    ]:
        # Stored keys can differ from field names, so the test tracks which fields are read.
        with monkeypatch.context() as patch:
            read_names = record_attribute_reads(patch, type(value))
            encoded = encode(value)
        field_names = {field.name for field in dataclasses.fields(value) if field.init}
        assert field_names - array_names <= read_names
        assert len(field_names - array_names) <= len(encoded)


SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text()
KEYS = st.integers() | st.text() | st.tuples(st.integers(), st.text()) | st.just("type")
NESTED_VALUES = st.recursive(
    SCALARS,
    lambda items: st.lists(items) | st.lists(items).map(tuple) | st.dictionaries(KEYS, items),
    max_leaves=8,
)


def round_trip_value(value):
    return decode_value(json.loads(json.dumps(encode_value(value))))


@settings(max_examples=100, deadline=None, derandomize=True, database=None)
@given(NESTED_VALUES)
def test_encode_value_nested_containers_round_trip(value):
    assert repr(round_trip_value(value)) == repr(value)


@pytest.mark.parametrize(
    "value",
    [
        np.array([[0.5, np.nan], [np.inf, 2]], np.float32),
        np.array(["left", "rechts"]),
        np.array([[1, 2], [3]], object),
        np.array(["2020-01-02"], "datetime64[D]"),
        np.empty((0, 2), np.int8),
        {np.int64(1): np.float64(0.1), np.str_("a"): np.True_},
        range(1, 9, 2),
        frozenset({1, 2}),
        Path("offers.csv"),
        pd.Series([2, 3], pd.Index([1, 2], name="choice"), name="state"),
        pd.DataFrame({"amount": [1.5, 2], "label": ["a", "b"]}),
    ],
    ids=lambda value: type(value).__name__,
)
def test_encode_value_library_types_round_trip(value):
    assert repr(round_trip_value(value)) == repr(value)


def test_save_task_settings_and_read_options_round_trip(tmp_path):
    fit = bm.load(RELEASED_DIRECTORY / "delta_rule.nc")
    task = bm.tasks.Bandit(payoffs=(np.array([10, 12, 16]), (10.5, 14)))
    read_options = {"missing": {"choice": [0, "none"]}, "type": None}
    data = dataclasses.replace(fit.data, task=task, read_options=read_options)
    replace_data(fit, data).save(tmp_path / "fit.nc")
    loaded_data = bm.load(tmp_path / "fit.nc").data
    assert repr(loaded_data.task.settings) == repr(task.settings)
    assert loaded_data.read_options == read_options


class TransformedMeasurement(Measurement):
    transform: Callable | None = None


@pytest.mark.slow
def test_load_task_with_function_setting_requires_instance(tmp_path):
    task = TransformedMeasurement(transform=abs)
    data = dataclasses.replace(simulate_measurements([0, 1, 2], 5), task=task)
    run_short_fit(Level(), data).save(tmp_path / "fit.nc")
    with pytest.raises(bm.ModelError, match=r"transform.*Pass an instance"):
        bm.load(tmp_path / "fit.nc", Level(), TransformedMeasurement)
    assert bm.load(tmp_path / "fit.nc", Level(), task).data.task.transform is abs
    placeholder_task = bm.load(tmp_path / "fit.nc").data.task
    assert pickle.loads(pickle.dumps(placeholder_task)).outcomes == ["y"]


def test_parse_sampling_steps_format_1_sentences_round_trip(effects_fit):
    steps = [
        "The likelihood has spikes in t, z0, so the sampler used Hamiltonian Monte Carlo, in turn "
        "with Metropolis steps across each person's spikes.",
        "Went on to 1,500 draws a chain.",
        "Started again with target_accept 0.95, after 1,200 divergences.",
        "Started again with target_accept 0.99, after 1 divergence.",
        "Went on to 1,500 draws a chain.",
    ]
    record = codec.encode_sampling(effects_fit.posterior.sampling) | parse_sampling_steps(steps)
    sampling = codec.decode_sampling(record)
    assert sampling.sampler == "hmc_gibbs"
    assert describe_sampling_steps(sampling) == steps


def test_migrate_format_1_fixed_parameter_keeps_call_equal_to_model():
    recipe = {"name": "DeltaRule", "built_in": True, "settings": {"fixed": {"stickiness": 0}}}
    model = {"call": "DeltaRule(fixed={'stickiness': 0})", "recipes": {"": recipe}}
    migrate_format_1({"model": model, "studies": {}, "sampling": {"steps_taken": []}})
    assert (
        model["call"]
        == bm.models.DeltaRule(fixed={"stickiness": 0}, initial_value=0).constructor_repr
    )
