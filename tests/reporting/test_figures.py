"""Tests of the properties that all figures and displays share."""

import subprocess
import sys

import arviz as az
import matplotlib.pyplot as plt
import nbformat
import numpy as np
import pytest
from helpers import Level, run_short_fit, simulate_measurements
from IPython.core.formatters import DisplayFormatter
from matplotlib.colors import to_hex
from nbclient import NotebookClient

import bayes_models as bm
from bayes_models.plots.style import MAX_WARNING_LENGTH, PAGE_WIDTH, create_subplots, set_log_scale
from bayes_models.utils.notes import Note, NoteKind, make_convergence_warning, make_warning


@pytest.fixture(autouse=True)
def figure_cleanup():
    yield
    plt.close("all")


@pytest.mark.parametrize("group_count", [2, 8])
def test_figures_with_groups_share_styles_and_fit_page_width(group_count):
    labels = np.repeat([f"too_long_for_an_axis_{index}" for index in range(group_count)], 3)
    data = simulate_measurements(
        np.arange(3 * group_count) / 9, 10, site=labels, age=np.arange(3 * group_count) % 5
    )
    fit = run_short_fit(Level(), data, "site", effects="site + age")
    ungrouped_fits = {
        name: run_short_fit(Level(), data, seed=seed) for seed, name in enumerate("ab")
    }
    figures = [
        fit.summary().plot(),
        fit.check().plot(),
        fit.predict("level", "age").plot(),
        bm.signatures(data, "site").plot(),
        bm.compare({"a": ungrouped_fits["a"], "by site": fit}).plot(),
        bm.select_models(ungrouped_fits, "site").plot(),
    ]

    def get_line_style(line):
        return to_hex(line.get_color()), line.get_marker()

    legend_styles = []
    for figure in figures:
        legend = figure.subfigs[0].legends[0]
        texts = [text.get_text() for text in legend.get_texts()]
        legend_styles.append(
            dict(zip(texts, map(get_line_style, legend.legend_handles), strict=True))
        )
        assert set(legend_styles[-1].values()) <= {
            get_line_style(line) for axes in figure.axes for line in axes.lines
        }
        assert figure.get_figwidth() <= PAGE_WIDTH
        figure.draw_without_rendering()
        assert 0 <= legend.get_window_extent().x0 < legend.get_window_extent().x1 <= figure.bbox.x1
    assert all(styles == legend_styles[0] for styles in legend_styles)
    assert len(set(legend_styles[0].values())) == group_count


def test_summary_plot_selected_parameters_shows_symbols_units_and_interval(hybrid):
    figure = hybrid.summary(interval=0.9).plot(["omega", "stickiness"])
    assert [axes.get_ylabel() for axes in figure.axes] == ["ω", "stickiness (logits)"]
    assert "90% equal-tailed" in figure.get_supxlabel()
    with pytest.raises(bm.ModelError, match="no signature 'sty'"):
        hybrid.check().plot("sty")


def get_figure_warning(note):
    figure, _ = create_subplots(1, 1, (4, 2), "Caption.", [note])
    return figure.get_suptitle().replace("\n", " ")


def test_figure_warning_with_brief_form_shows_brief_form():
    note = Note("WARNING: high for a, b and c.", NoteKind.WARNING, "WARNING: high for 3 people.")
    assert get_figure_warning(note) == "WARNING: high for 3 people."


def test_figure_warning_with_twenty_ids_shows_first_ids():
    ids = [f"participant_{index:02} (0.50)" for index in range(20)]
    text = get_figure_warning(make_warning(f"the lapse rate is high for {', '.join(ids)}."))
    assert ids[0] in text
    assert "participant_03" not in text
    assert len(text) <= MAX_WARNING_LENGTH


def test_figure_convergence_warning_shows_full_text():
    note = make_convergence_warning("R-hat is 1.2. " * 20 + "Try more draws=.")
    assert get_figure_warning(note) == note


@pytest.mark.parametrize("name", ["plot_trace_dist", "plot_forest", "plot_rank", "plot_dist"])
def test_arviz_plot_of_idata_draws_lines(hybrid, name):
    selection = {"var_names": ["population_median"], "coords": {"quantity": ["omega"]}}
    figure = getattr(az, name)(hybrid.idata, **selection).viz["figure"].item()
    assert sum(len(axes.lines) for axes in figure.axes) >= 2


def test_arviz_trace_plot_of_sampler_statistics_draws_each_chain(hybrid):
    plot = az.plot_trace(hybrid.idata, group="sample_stats", var_names=["ensemble_accept"])
    assert len(plot.viz["figure"].item().axes[0].lines) == 4


def test_display_of_each_result_has_html_table_and_text(study, hybrid):
    results = {
        "younger": study,
        "Daw, Gershman": hybrid.model,
        "Converged": hybrid,
        "p_above": hybrid.check(),
        "elpd": hybrid.loo(),
        "elpd_diff": bm.compare({"hybrid": hybrid}),
    }
    for expected, result in results.items():
        representations, _ = DisplayFormatter().format(result)
        assert "<table" in representations["text/html"]
        assert expected in representations["text/html"]
        assert expected in representations["text/plain"]
    median = hybrid.summary().loc[("omega", "older"), "median"]
    assert f"{median:#.3g} [" in next(
        line for line in repr(hybrid).splitlines() if line.startswith("omega")
    )


def test_fit_with_defaults_in_subprocess_prints_nothing():
    code = (
        "import bayes_models as bm; data = bm.examples.simulated_intertemporal(8);"
        "assert bm.fit(bm.models.Hyperbolic(), data, seed=1).converged"
    )
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


def test_model_error_in_notebook_shows_only_user_line_and_message():
    cell = "import bayes_models as bm\nbm.models.WSLS(fixed={'p_stay_wn': 1})"
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell)])
    (error,) = NotebookClient(notebook, allow_errors=True).execute().cells[0].outputs
    assert error.traceback[0] == f"line 2: {cell.splitlines()[1]}"
    assert error.traceback[1].startswith("ModelError: There is no parameter 'p_stay_wn'. Did you")
    assert len(error.traceback) == 2


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([1.5, 40], ["2", "5", "10", "20"]),
        ([0.0002, 0.2], ["0.0003", "0.001", "0.003", "0.01", "0.03", "0.1"]),
        ([5, 2e6], ["10", "100", "1000", "10000", "100000", "$10^{6}$"]),
    ],
)
def test_set_log_scale_labels_several_plain_ticks(values, expected):
    _, axes = plt.subplots()
    axes.plot(values)
    set_log_scale(axes)
    lower, upper = axes.get_ylim()
    labels = axes.get_yticklabels(which="both")
    visible = [x.get_text() for x in labels if lower <= x.get_position()[1] <= upper]
    assert list(filter(None, visible)) == expected
