"""Tests of the diagram of a diffusion process."""

import matplotlib.pyplot as plt
import numpy as np
import pytest

import bayes_models as bm


def test_plot_diffusion_areas_match_choice_probability():
    v, a, z, t = 0.8, 2.0, 0.4, 0.5
    figure = bm.plot_diffusion(v, a, z, t, labels=("sooner", "later"))
    plt.close(figure)
    (axes,) = figure.axes
    areas = []
    for collection in axes.collections[:2]:
        x, y = collection.get_paths()[0].vertices.T
        areas.append(abs(np.trapezoid(y, x)))
    expected = np.expm1(-2 * v * a * z) / np.expm1(-2 * v * a)
    assert areas[1] / sum(areas) == pytest.approx(expected, abs=0.01)
    assert (
        figure.subfigs[0].legends[0].get_texts()[0].get_text() == f"v = 0.8: {expected:.0%} later"
    )
    for line in axes.lines:
        np.testing.assert_allclose(line.get_xydata()[0], [t, a * z])
        assert 0 <= line.get_ydata().min() <= line.get_ydata().max() <= a


@pytest.mark.parametrize("settings", [{"v": []}, {"v": np.nan}, {"a": 0}, {"z": 1}, {"t": -1}])
def test_plot_diffusion_invalid_parameter_raises_value_error(settings):
    with pytest.raises(ValueError, match="plot_diffusion requires"):
        bm.plot_diffusion(**{"v": 1, "a": 2} | settings)
