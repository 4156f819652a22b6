"""Study results, against closed forms for normal subject parameters with normal noise."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from helpers import Level, Measurement, run_short_fit, simulate_measurements
from scipy import stats

import bayes_models as bm
from bayes_models.studies.calibration import compute_uniformity_pvalue
from bayes_models.studies.power import CorrelationEffect, run_welch_test
from bayes_models.studies.scenario import build_scenario_from_fit, build_scenario_from_spec

POWER_POPULATION = {"level": {"younger": (0, 1), "older": (-0.9, 1)}}
POWER_GROUP_SIZES = [8, 30]
POWER_TRIAL_COUNT = 4


class InconsistentLevel(Level):
    """A model whose simulator disagrees with its likelihood."""

    def run(p, task):
        for _ in task:
            task.measure(0.5 * p.level if task.simulating else p.level)


class Trend(bm.Model):
    tasks = (Measurement,)
    parameters = (bm.Parameter("level"), bm.Parameter("slope"))

    def run(p, task):
        for trial in task:
            task.measure(p.level + p.slope * (trial - 2))


@pytest.fixture
def options(tmp_path):
    with ThreadPoolExecutor(1) as executor:
        sampler_options = {"draws": 250, "tune": 80, "chains": 1, "target_accept": 0.85}
        yield sampler_options | {"folder": tmp_path, "executor": executor}


def compute_subject_means(data):
    return data.rows.average_by_subject(data.rows["y"])


def test_parameter_recovery_of_normal_model_matches_closed_form(options):
    design = bm.Design(Measurement, 100, trials=3)
    table = bm.recover_parameters(Level(), design, {"level": (1, 0.5)}, replicates=8, **options)
    subject_row = table.loc["person", "level", "everyone"]
    posterior_variance = 1 / (3 + 1 / 0.5**2)
    expected_correlation = np.sqrt(1 - posterior_variance / 0.5**2)
    assert subject_row["rmse"] == pytest.approx(np.sqrt(posterior_variance), rel=0.1)
    assert subject_row["correlation"] == pytest.approx(expected_correlation, abs=0.07)
    assert subject_row["coverage"] == pytest.approx(0.95, abs=0.05)
    assert (table["bias"].abs() < 4 * table["bias_mcse"]).all()
    assert table.loc["group median", "size", "everyone"]["truth"] == pytest.approx(np.e, rel=1e-3)
    assert table.loc["group spread", "level", "everyone"]["truth"] == 0.5
    assert len(table.plot().axes) == 2


def test_scenario_from_fit_uses_its_posterior_and_design(options):
    ages = np.linspace(20, 80, 30)
    data = simulate_measurements(0.05 * (ages - 50), 20, age=ages)
    fit = run_short_fit(Level(), data, effects="age", draws=100, tune=100)
    dataset = build_scenario_from_fit(fit.posterior).simulate_dataset(np.random.default_rng(0))
    simulated_means = compute_subject_means(dataset.hierarchy.data.first_part)
    assert np.polyfit(ages, simulated_means, 1)[0] == pytest.approx(0.05, abs=0.015)
    assert not np.allclose(simulated_means, compute_subject_means(data), atol=0.05)
    table = bm.recover_parameters(fit, replicates=2, **options)
    assert table.loc["person", "level", "everyone"]["correlation"] > 0.95
    assert "a fit that has not converged" in repr(table)


def test_scenario_with_observed_data_parses_and_validates_population():
    data = simulate_measurements([0, 1, 2], 3)
    scenario = build_scenario_from_spec({"task": (Level(), data, {"level": (2, 0.5)})}, None)
    assert scenario.populations.values["group_mean"].item() == 2
    assert scenario.populations.values["group_spread"].item() == 0.5
    with pytest.raises(bm.ModelError, match="Did you mean 'level'"):
        build_scenario_from_spec({"task": (Level(), data, {"levl": (2, 0.5)})}, None)


def test_used_parameters_of_mixture_follow_subject_component():
    model = bm.models.Mixture([bm.models.WSLS(), bm.models.Baseline()])
    population = bm.examples.WSLS_POPULATION | bm.examples.BASELINE_POPULATION
    population |= {"strategy": {"younger": [1, 0], "older": [0, 1]}}
    design = bm.examples.worthy_design(2, 10)
    scenario = build_scenario_from_spec({"task": (model, design, population)}, None)
    is_used = scenario.simulate_dataset(np.random.default_rng(0)).find_used_parameters()
    # The columns are p_stay_win, p_shift_loss and three biases. Two options need only one bias.
    expected = [[1, 1, 0, 0, 0], [1, 1, 0, 0, 0], [0, 0, 1, 0, 0], [0, 0, 1, 1, 1]]
    assert is_used.astype(int).tolist() == expected


def test_model_recovery_of_distinct_models_returns_identity_matrix(options):
    models = {
        "level": (Level(), {"level": (0, 1)}),
        "slope": (Trend(fixed={"level": 0}), {"slope": (0, 1)}),
    }
    table = bm.recover_models(models, bm.Design(Measurement, 15, trials=5), replicates=2, **options)
    assert table.to_numpy().tolist() == [[1, 0], [0, 1]]
    assert len(table.plot().axes) == 1


def test_uniformity_pvalue_is_uniform_under_null_and_small_otherwise():
    rng = np.random.default_rng(1)
    null_pvalues = compute_uniformity_pvalue(rng.random((2000, 30)))
    assert stats.kstest(null_pvalues, "uniform").pvalue > 0.001
    nonuniform_ranks = [rng.beta(*shape, 100) for shape in [(2, 1), (3, 3), (0.4, 0.4)]]
    assert compute_uniformity_pvalue(np.array(nonuniform_ranks)).max() < 0.001


@pytest.mark.slow
@pytest.mark.parametrize(("model", "is_correct"), [(Level(), True), (InconsistentLevel(), False)])
def test_calibration_passes_only_for_correct_model(options, model, is_correct):
    # At the default level, a correct model fails for 5% of seeds.
    design = bm.Design(Measurement, 8, trials=4)
    table = bm.calibrate(model, design, replicates=50, level=0.001, **options)
    assert table.passed == is_correct
    assert ("calibration fails for" in repr(table)) != is_correct
    assert len(table.plot().axes) == len(table) == 4


def test_welch_interval_for_two_groups_matches_scipy():
    rng = np.random.default_rng(0)
    samples = [rng.normal(0, 1, 7), rng.normal(1, 3, 12)]
    statistics = pd.DataFrame(
        [pd.Series(sample).agg(["mean", "var", "count"]) for sample in samples]
    )
    actual = run_welch_test(statistics, np.array([[-1.0, 1.0]]), 0.9).iloc[0]
    expected = stats.ttest_ind(*samples[::-1], equal_var=False).confidence_interval(0.9)
    np.testing.assert_allclose(actual[["lower", "upper"]], expected)


def make_power_design(group_size):
    group_sizes = {"younger": group_size, "older": group_size}
    return bm.Design(Measurement, group_sizes, trials=POWER_TRIAL_COUNT)


def compute_t_test_power(group_size):
    """Return the analytic power and interval width of the t-test for `POWER_POPULATION`."""
    degrees_of_freedom = 2 * group_size - 2
    standard_error = np.sqrt((1 + 1 / POWER_TRIAL_COUNT) * 2 / group_size)
    critical_value = stats.t.ppf(0.975, degrees_of_freedom)
    power = stats.nct.sf(critical_value, degrees_of_freedom, 0.9 / standard_error)
    return power, 2 * critical_value * standard_error


def simulate_t_test_power(group_size, seeds):
    """Return the proportion of data sets, one per seed, in which SciPy detects the effect."""
    sources = {"task": (Level(), make_power_design(group_size), POWER_POPULATION)}
    scenario = build_scenario_from_spec(sources, "age_group")
    datasets = [scenario.simulate_dataset(np.random.default_rng(seed)) for seed in seeds]
    means = np.array(
        [compute_subject_means(dataset.hierarchy.data.first_part) for dataset in datasets]
    )
    result = stats.ttest_ind(means[:, :group_size], means[:, group_size:], axis=1, equal_var=False)
    return np.mean(result.confidence_interval(0.95).low > 0)


@pytest.mark.slow
@pytest.mark.parametrize("group_size", POWER_GROUP_SIZES)
def test_simulated_datasets_give_analytic_t_test_power(group_size):
    expected, _ = compute_t_test_power(group_size)
    assert simulate_t_test_power(group_size, range(2000)) == pytest.approx(expected, abs=0.035)


@pytest.mark.slow
def test_power_on_same_datasets_matches_t_test(options):
    """Pairing on the study's data sets removes the Monte Carlo error of 30 replicates."""
    arguments = {"contrast": "level", "people": POWER_GROUP_SIZES, "replicates": 30, "seed": 0}
    table = bm.power(Level(), make_power_design(2), POWER_POPULATION, **arguments, **options)
    for (_, method, subject_count, _), row in table.iterrows():
        group_size = subject_count // 2
        condition_index = POWER_GROUP_SIZES.index(group_size)
        seeds = [(0, condition_index, replicate_index) for replicate_index in range(30)]
        paired_power = simulate_t_test_power(group_size, seeds)
        # The posterior interval may disagree with the t-test on 3 of the 30 data sets.
        tolerance = 3.5 / 30 if method == "hierarchical" else 1e-12
        assert row["power"] == pytest.approx(paired_power, abs=tolerance)
        power, width = compute_t_test_power(group_size)
        assert abs(row["power"] - power) < 3 * np.sqrt(power * (1 - power) / 30)
        assert row["width"] == pytest.approx(width, rel=0.15)
        assert row["truth"] == pytest.approx(-0.9)
    assert len(table) == 4
    assert len(table.plot().axes) == 2


@pytest.mark.parametrize("second_name", [pytest.param("slope", marks=pytest.mark.slow), "score"])
def test_power_with_correlation_simulates_and_recovers_it(options, second_name):
    design = bm.Design(Measurement, {"younger": 150, "older": 150}, trials=5)
    population = {"level": {"younger": (0, 0.5), "older": (2, 0.5)}, "slope": (0, 0.5)}
    effect = CorrelationEffect("level", second_name, 0.6)
    scenario = effect.build_scenario({"task": (Trend(), design, population)}, "age_group", None)
    datasets = [scenario.simulate_dataset(np.random.default_rng(seed)) for seed in range(20)]
    subject_parameters = np.array([dataset.subject_parameters.values for dataset in datasets])
    level = subject_parameters[..., 0] - np.repeat([0, 2], 150)
    if second_name == "slope":
        second_values = subject_parameters[..., 1]
        second_reliability = 0.25 / (0.25 + 1 / 10)
    else:
        second_values = scenario.hierarchy.data.subjects["score"]
        second_reliability = 1
    correlation = np.corrcoef(level.ravel(), np.resize(second_values, level.size))[0, 1]
    assert level.std() == pytest.approx(0.5, abs=0.02)
    assert correlation == pytest.approx(0.6, abs=0.03)

    arguments = {"correlation": ("level", second_name, 0.6), "replicates": 3}
    table = bm.power(Trend(), design, population, **arguments, **options)
    # Estimation error attenuates the correlation of the per-subject estimates by this factor.
    attenuation = np.sqrt(0.25 / (0.25 + 1 / 5) * second_reliability)
    np.testing.assert_allclose(table["estimate"], [0.6, 0.6 * attenuation], atol=0.11)
    assert (table["power"] == 1).all()


@pytest.mark.slow
def test_power_with_correlation_across_tasks_recovers_it(options):
    models = {"first": Level(), "second": Trend(fixed={"level": 0})}
    designs = {"first": bm.Design(Measurement, 80, trials=9), "second": bm.Design(Measurement, 80)}
    populations = {"first": {"level": (0, 1)}, "second": {"slope": (0, 1)}}
    arguments = {"correlation": ("first.level", "slope", -0.7), "trials": 9, "replicates": 2}
    table = bm.power(models, designs, populations, **arguments, **options)
    np.testing.assert_allclose(table["estimate"], -0.7, atol=0.17)
