"""Tests of the keywords `lapse` and `tied`, and of `Guessing`."""

import math

import numpy as np
import pandas as pd
import pytest
from helpers import Level, run_short_fit, simulate_measurements
from scipy.special import softmax

import bayes_models as bm
from bayes_models.cli.parsing import parse_model
from bayes_models.hierarchy.binding import bind_model
from bayes_models.hierarchy.builder import build_hierarchy
from bayes_models.hierarchy.likelihood import LikelihoodTerm
from bayes_models.kernel.batch_evaluator import DOUBLE_MODE
from bayes_models.models import DDM, Guessing, Hyperbolic, Mixture, TwoStepHybrid
from bayes_models.models.parameter_set import to_constrained

TWO_STEP_VALUES = dict(alpha=0.4, lam=0.6, omega=0.7, beta1=5.0, beta2=3.0, stickiness=0.3)


class Menu(bm.Task):
    """A choice among three options, one of which is sometimes unavailable, then a yes or no."""

    ordered = False
    columns = (bm.Number("is_closed"), bm.Choice("dish", options=3), bm.Choice("dessert"))

    def design(self, rows, people, generator):
        return {"is_closed": generator.integers(2, size=len(rows))}


class Taste(bm.Model):
    tasks = (Menu,)
    parameters = (bm.Parameter("first"), bm.Parameter("second"))

    def run(p, task):
        logits = task.table(3, 0.0)
        for _ in task:
            logits[0] = p.first
            logits[1] = -math.inf if task.read("is_closed") == 1 else p.second
            task.choose_among("dish", logits)
            task.choose("dessert", p.second)


def compute_menu_probabilities(is_closed, first, second, lapse):
    """Return the probabilities of each dish and of each answer, with a row for each trial."""
    is_open = np.array([[1, 1, 1], [1, 0, 1]])[is_closed.astype(int)]
    weights = np.exp([first, second, 0]) * is_open
    dish = weights / weights.sum(axis=1, keepdims=True)
    dish = (1 - lapse) * dish + lapse * is_open / is_open.sum(axis=1, keepdims=True)
    dessert = (1 - lapse) * softmax([0, second]) + lapse / 2
    return dish, np.tile(dessert, (len(dish), 1))


def assert_gradient_matches_finite_differences(bound_model, rows):
    means, sds = np.transpose([(x.prior.mean, x.prior.sd) for x in bound_model.free])
    points = np.random.default_rng(0).normal(means, sds / 2, (rows.subject_count, len(means)))
    evaluator = bound_model.evaluator

    def evaluate_points(shift):
        constrained = to_constrained(bound_model.free, points + shift)
        return evaluator.compute_log_likelihood(constrained, rows)

    values, gradients = evaluator.compute_gradient(points, rows)
    numeric = [(evaluate_points(x) - evaluate_points(-x)) / 2e-6 for x in 1e-6 * np.eye(len(means))]
    np.testing.assert_allclose(values, evaluate_points(0), rtol=1e-12)
    np.testing.assert_allclose(gradients, np.transpose(numeric), rtol=1e-5, atol=1e-5)


def assert_batches_match_scalars(bound_model, rows):
    indices = np.arange(rows.subject_count)
    term = LikelihoodTerm(bound_model, rows, slice(None), indices)
    particles = np.random.default_rng(0).normal(size=(len(indices), len(bound_model.free), 16))
    expected = [term.compute_log_likelihood(x, indices) for x in np.moveaxis(particles, 2, 0)]
    # `compute_batches` would replace the NaN of a failed batch by the scalar result.
    batched = term.batch_evaluator.run_driver(DOUBLE_MODE, particles, indices)
    np.testing.assert_allclose(batched, np.transpose(expected), rtol=1e-10)
    single = term.compute_batches(particles, indices, single_precision=True)
    np.testing.assert_allclose(single, batched, rtol=1e-5)


@pytest.fixture(scope="module")
def menu_data():
    population = {"first": 2.0, "second": -1.0, "lapse": 0.3}
    return bm.simulate(Taste(lapse=True), bm.Design(Menu(), 4, trials=2000), population, seed=1)


@pytest.mark.parametrize(
    ("first", "second", "lapse"), [(2, -1, 0.3), (0.5, 1, 0), (-1, 3, 1), (300, -300, 0.01)]
)
def test_lapse_user_model_equals_closed_form(menu_data, first, second, lapse):
    rows = menu_data.rows
    dish, dessert = compute_menu_probabilities(rows["is_closed"], first, second, lapse)
    trials = np.arange(len(rows))
    chosen = dish[trials, rows["dish"].astype(int)] * dessert[trials, rows["dessert"].astype(int)]
    params = {"first": first, "second": second, "lapse": lapse}
    actual = bm.log_likelihood(Taste(lapse=True), menu_data, params)
    np.testing.assert_allclose(actual, rows.sum_by_subject(np.log(chosen)), rtol=1e-12)


def test_lapse_simulation_has_expected_proportions_and_skips_unavailable_option(menu_data):
    rows = menu_data.rows
    dish, dessert = compute_menu_probabilities(np.array([0, 1]), 2, -1, 0.3)
    for is_closed in (0, 1):
        counts = np.bincount(rows["dish"][rows["is_closed"] == is_closed].astype(int))
        np.testing.assert_allclose(counts / counts.sum(), dish[is_closed], atol=0.02)
    assert counts[1] == 0
    assert rows["dessert"].mean() == pytest.approx(dessert[0, 1], abs=0.015)


@pytest.mark.slow
def test_lapse_gradient_and_batches_match_scalar_mode(menu_data):
    rows = menu_data.rows.select_trials(menu_data.rows.position < 50)
    bound_model = bind_model(Taste(lapse=True), Menu(), rows)
    assert_gradient_matches_finite_differences(bound_model, rows)
    assert_batches_match_scalars(bound_model, rows)


def test_lapse_number_fixes_rate(menu_data):
    params = {"first": 1, "second": 0}
    expected = bm.log_likelihood(Taste(lapse=True), menu_data, params | {"lapse": 0.2})
    for model in (Taste(lapse=0.2), Taste(lapse=True, fixed={"lapse": 0.2})):
        np.testing.assert_array_equal(bm.log_likelihood(model, menu_data, params), expected)
        assert model.priors.loc["lapse", "group mean"] == "fixed at 0.2"


@pytest.mark.slow
@pytest.mark.parametrize("name", ["TwoStepHybrid", "TwoStepDecay", "Hybrid", "WSLS", "Hyperbolic"])
def test_lapse_built_in_model_mixes_each_choice_probability_with_uniform(name):
    model_class = getattr(bm.models, name)
    design = bm.Design(model_class.tasks[0], 3, trials=30)
    template = design.build_template(np.random.default_rng(0))
    plain = bind_model(model_class(), template.task, template.rows)
    data = bm.simulate(
        model_class(), design, dict(zip(plain.names, plain.prior_medians, strict=True)), seed=1
    )
    rows = data.rows
    if "choice2" in rows.names:  # This leaves one choice on alternate trials.
        rows = rows.with_columns({"choice2": np.where(rows.position % 2, np.nan, rows["choice2"])})
    values = np.tile(plain.prior_medians, (3, 1))
    expected = plain.evaluator.to_interpreted().evaluate_pointwise(values, rows)
    evaluator = bind_model(model_class(lapse=0.2), data.task, rows).evaluator
    actual = evaluator.to_interpreted().evaluate_pointwise(values, rows)
    option_count = rows["n_options"] if "n_options" in rows.names else 2
    mixed = 0.8 * np.exp(expected.log_likelihood) + 0.2 / option_count
    has_one_choice = expected.outcome_counts == 1
    np.testing.assert_allclose(actual.log_likelihood[has_one_choice], np.log(mixed)[has_one_choice])
    np.testing.assert_array_equal(actual.outcome_counts, expected.outcome_counts)
    for latent, expected_values in expected.latents.items():
        np.testing.assert_allclose(actual.latents[latent], expected_values, atol=1e-9)


@pytest.mark.parametrize(
    "tied",
    [
        {"beta2": "beta1"},
        pytest.param({"beta1": "beta2", "alpha": "omega"}, marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_tied_equals_untied_model_at_equal_values(study, tied):
    values = TWO_STEP_VALUES | {name: TWO_STEP_VALUES[source] for name, source in tied.items()}
    bound_model = bind_model(TwoStepHybrid(tied=tied), study.task, study.rows)
    constrained = np.array([[values[name] for name in bound_model.names]])
    actual = bound_model.evaluator.to_interpreted().compute_log_likelihood(
        constrained, study.rows, [0]
    )
    assert set(bound_model.names) == values.keys() - tied.keys()
    assert actual == pytest.approx(bm.log_likelihood(TwoStepHybrid(), study, values).iloc[0])


@pytest.mark.slow
def test_tied_narrow_parameter_with_later_source_has_full_gradient(study):
    """The learner's tables carry the derivatives of the first four parameters only."""
    model = TwoStepHybrid(two_rates=True, lapse=True, tied={"alpha2": "lapse", "beta1": "beta2"})
    bound_model = bind_model(model, study.task, study.rows)
    assert_gradient_matches_finite_differences(bound_model, study.rows)
    assert_batches_match_scalars(bound_model, study.rows)


@pytest.mark.slow
def test_tied_and_lapse_follow_trial_level_effects(menu_data):
    data = bm.read(menu_data.trials.groupby("subject").head(50), Menu())
    model = Taste(lapse=True, tied={"first": "second"})
    hierarchy = build_hierarchy(model, data, effects={"second": "is_closed", "lapse": "is_closed"})
    (block,) = hierarchy.task_blocks
    rows = block.data.rows
    trials = block.bound_model.evaluator.evaluate_pointwise(np.tile([1, 0.5, 2, 1], (4, 1)), rows)
    for index in range(20):
        value = 1 + 2 * rows["design"][index]
        lapse = 1 / (1 + np.exp(-rows["design[1]"][index]))
        dish, dessert = compute_menu_probabilities(rows["is_closed"][[index]], value, value, lapse)
        expected = dish[0, int(rows["dish"][index])] * dessert[0, int(rows["dessert"][index])]
        assert trials.log_likelihood[index] == pytest.approx(np.log(expected))


def test_tied_to_fixed_parameter_is_fixed(menu_data):
    model = Taste(lapse=True, tied={"second": "first"}, fixed={"first": 0.5})
    expected = bm.log_likelihood(Taste(lapse=0.1), menu_data, {"first": 0.5, "second": 0.5})
    np.testing.assert_array_equal(bm.log_likelihood(model, menu_data, {"lapse": 0.1}), expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lapse": 1}, "True to estimate the rate"),
        ({"lapse": "yes"}, "got 'yes'"),
        ({"lapse": math.nan}, "got nan"),
        ({"lapse": 0.1, "fixed": {"lapse": 0.2}}, "contradicts"),
        ({"fixed": {"lapse": 0.2}}, "no parameter 'lapse'"),
        ({"tied": ["beta2", "beta1"]}, "maps a parameter"),
        ({"tied": {"beta2": "beta"}}, "no parameter 'beta'"),
        ({"tied": {"beta2": "alpha"}}, "ranges differ"),
        ({"tied": {"alpha": "lam", "lam": "omega"}}, "itself tied"),
        ({"tied": {"beta2": "beta1"}, "fixed": {"beta2": 1}}, "both fixed= and tied="),
    ],
)
def test_invalid_option_raises(options, message):
    with pytest.raises(bm.ModelError, match=message):
        TwoStepHybrid(**options)


def test_lapse_without_choices_raises(menu_data):
    class Scored(Taste):
        def run(p, task):
            for _ in task:
                task.score(-p.first * p.second)

    with pytest.raises(bm.ModelError, match="contaminant"):
        DDM(lapse=True)
    with pytest.raises(bm.ModelError, match="no choice column"):
        bm.fit(Level(lapse=True), simulate_measurements([0, 1], 5))
    with pytest.raises(bm.ModelError, match="would have no effect"):
        bm.fit(Scored(lapse=True), menu_data)
    with pytest.raises(bm.ModelError, match="also uses task"):
        bm.fit(Mixture([Guessing(), Scored()]), menu_data)


def test_own_setting_with_keyword_name_keeps_its_meaning(menu_data):
    class OwnSettings(Taste):
        lapse: float = 0.05
        tied: bool = True

    assert bind_model(OwnSettings(), Menu(), menu_data.rows).fixed_values == {}
    with pytest.raises(bm.ModelError, match="annotate it"):
        type("OwnAttribute", (Taste,), {"lapse": 0.05})


def test_mixture_passes_options_to_its_components():
    components = {"a": TwoStepHybrid(), "b": TwoStepHybrid(), "c": Guessing()}
    mixture = Mixture(components, lapse=True, tied={"a.beta2": "a.beta1"}, fixed={"b.lapse": 0.1})
    assert mixture.strategies == {
        "a": TwoStepHybrid(lapse=True, tied={"beta2": "beta1"}),
        "b": TwoStepHybrid(lapse=True, fixed={"lapse": 0.1}),
        "c": Guessing(),
    }
    assert mixture.tasks == TwoStepHybrid.tasks
    with pytest.raises(bm.ModelError, match="different models"):
        Mixture(components, tied={"a.beta2": "b.beta1"})


def test_parse_model_reads_lapse_and_ties():
    expected = TwoStepHybrid(lapse=True, tied={"beta2": "beta1"}, fixed={"lam": 1})
    model = parse_model("TwoStepHybrid:lapse=true,beta2=beta1,lam=1+Guessing")
    assert model == Mixture([expected, Guessing()])


def test_guessing_on_user_task_is_uniform_over_available_options(menu_data):
    params = pd.DataFrame(
        {"first": 0, "second": 0, "strategy": "Guessing"}, menu_data.subjects.index
    )
    actual = bm.log_likelihood(Mixture([Taste(), Guessing()]), menu_data, params)
    expected = -menu_data.rows.sum_by_subject(np.log(2 * (3 - menu_data.rows["is_closed"])))
    np.testing.assert_allclose(actual, expected)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "combination_count"),
    [("two_step", 4), ("intertemporal", 2), (bm.tasks.Bandit(payoffs=[[0], [1], [2]]), 3)],
)
def test_guessing_alone_simulates_complete_uniform_trials(task, combination_count):
    data = bm.simulate(Guessing(), bm.Design(task, 2, trials=50), {}, seed=1)
    assert data.trials.drop(columns="rt", errors="ignore").notna().all(axis=None)
    actual = bm.log_likelihood(Guessing(), data, {})
    np.testing.assert_allclose(actual, -50 * np.log(combination_count))
    with pytest.raises(bm.ModelError, match="no parameters to fit"):
        bm.fit(Guessing(), data)


@pytest.mark.slow
def test_mixture_with_guessing_finds_guessers_and_survives_saving(tmp_path):
    model = Mixture([Hyperbolic(lapse=0.01), Guessing()])
    population = {"k": (0.02, 0.5), "beta": (1, 0.2), "strategy": [0.7, 0.3]}
    data = bm.simulate(model, bm.Design("intertemporal", 20, trials=100), population, seed=1)
    fit = run_short_fit(model, data, draws=300, tune=200)
    is_guesser = data.truth["strategy"] == "Guessing"
    subjects = fit.subjects()
    assert ((subjects["share_Guessing"] > 0.5) == is_guesser).all()
    expected_share = (is_guesser.sum() + 1) / 22
    assert float(fit.draws("share_Guessing").mean()) == pytest.approx(expected_share, abs=0.03)
    fit.save(tmp_path / "fit.nc")
    loaded = bm.load(tmp_path / "fit.nc")
    assert loaded.model == model
    pd.testing.assert_frame_equal(loaded.check(draws=5), fit.check(draws=5))
    guesser_elpd = loaded.loo(repair=False).by_person[is_guesser]
    np.testing.assert_allclose(guesser_elpd, np.log(is_guesser.sum() / 21 / 2**100), atol=0.15)
