from pathlib import Path

import arviz as az
import h5netcdf
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from helpers import Level, Magnitude, run_short_fit, simulate_measurements

import bayes_models as bm
from bayes_models.storage import dataframe_codec


@pytest.fixture
def fit_path(model_free, tmp_path):
    model_free.save(tmp_path / "fit.nc")
    return tmp_path / "fit.nc"


def test_save_over_source_file_round_trips_and_opens_in_arviz(fit_path, model_free):
    loaded_fit = bm.load(fit_path)
    loaded_fit.save(fit_path)
    xr.testing.assert_equal(az.from_netcdf(fit_path)["posterior"], model_free.idata["posterior"])
    assert repr(bm.load(fit_path)) == repr(model_free)
    pd.testing.assert_frame_equal(loaded_fit.data.truth, model_free.data.truth)
    assert loaded_fit.pymc_model.coords["group"] == ("younger", "older")
    assert list(fit_path.parent.iterdir()) == [fit_path]


def test_save_write_error_keeps_old_file(fit_path, hybrid, monkeypatch):
    def write_partially(path, content):
        path.write_text("half")
        raise OSError("disk full")

    expected_content = fit_path.read_bytes()
    monkeypatch.setattr(Path, "write_bytes", write_partially)
    with pytest.raises(OSError, match="disk full"):
        hybrid.save(fit_path)
    assert fit_path.read_bytes() == expected_content
    assert list(fit_path.parent.iterdir()) == [fit_path]


@pytest.mark.parametrize("proportion", [0, 0.01, 0.5, 0.999])
def test_load_truncated_file_raises_data_error(fit_path, proportion):
    content = fit_path.read_bytes()
    fit_path.write_bytes(content[: int(proportion * len(content))])
    with pytest.raises(bm.DataError, match=r"fit\.nc is truncated"):
        bm.load(fit_path)


def test_load_modified_draw_raises_data_error(fit_path, model_free):
    draw = model_free.idata["posterior"]["person"].to_numpy()[0, 0, 0, 0]
    fit_path.write_bytes(fit_path.read_bytes().replace(draw.tobytes(), (draw + 1).tobytes()))
    with pytest.raises(bm.DataError, match="damaged"):
        bm.load(fit_path)


def test_load_unsupported_format_raises_data_error(fit_path, hybrid, tmp_path):
    with h5netcdf.File(fit_path, "a") as file:
        file.attrs["bayes_models_format"] = 99
    with pytest.raises(bm.DataError, match="newer format 99"):
        bm.load(fit_path)
    hybrid.idata.to_netcdf(tmp_path / "plain.nc", engine="h5netcdf")
    with pytest.raises(bm.DataError, match="not saved by bayes-models"):
        bm.load(tmp_path / "plain.nc")


def test_load_user_model_is_optional_and_verified(tmp_path):
    fit = run_short_fit(Level(), simulate_measurements([0, 1, 2, 3], 5, site=list("aabb")), "site")
    fit.save(tmp_path / "fit.nc")
    fit_without_model = bm.load(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(fit_without_model.contrast("size"), fit.contrast("size"))
    assert "opened without its model" in fit_without_model.report(tmp_path / "page.html").read_text(
        "utf-8"
    )
    with pytest.raises(bm.ModelError, match="model=Level"):
        fit_without_model.check()
    fit_without_model.save(tmp_path / "again.nc")
    assert bm.load(tmp_path / "again.nc", model=Level()).loo().elpd == fit.loo().elpd
    with pytest.raises(bm.ModelError, match="other likelihoods"):
        bm.load(tmp_path / "fit.nc", model=Magnitude())


def test_dataframe_codec_mixed_dtypes_round_trips(tmp_path):
    table = pd.DataFrame(
        {
            "a/b é": ["x", None, "=1"],
            "when": pd.to_datetime(["2020-01-02 03:04:05", None, "2021-01-01 00:00:00"]),
            "count": pd.array([1, None, 3], dtype="Int64"),
            "flag": [True, False, True],
            "mixed": [1, "one", 2.5],
            "level": pd.Categorical([2, 1, None], [2, 1], ordered=True),
        },
        index=pd.MultiIndex.from_tuples([("a", 1), ("a", 2), ("b", 1)], names=["id", None]),
    )
    dataframe_codec.to_dataset(table).to_netcdf(tmp_path / "table.nc", engine="h5netcdf")
    actual = dataframe_codec.from_dataset(xr.load_dataset(tmp_path / "table.nc", engine="h5netcdf"))
    pd.testing.assert_frame_equal(actual, table)


def test_load_format_1_file_supports_all_results():
    """Load a short fit of simulated data. The fixture is never regenerated."""
    fit = bm.load(Path(__file__).with_name("format_1.nc"), model=bm.models.TwoStepHybrid())
    omega = fit.idata["posterior"]["group_mean"].sel(parameter="omega").mean(["chain", "draw"])
    assert fit.contrast("omega", "link")["mean"].item() == pytest.approx(np.diff(omega).item())
    assert fit.summary().shape[0] == 16
    assert len(fit.check(draws=5)) == 12
    assert len(fit.latents(draws=2)) == 120
    assert np.isfinite(fit.loo().elpd)
