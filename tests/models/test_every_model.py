"""Invariants that are tested for every model in `bayes_models.models.__all__`."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
import references
from helpers import run_short_fit

import bayes_models as bm
from bayes_models.hierarchy.binding import bind_model
from bayes_models.hierarchy.likelihood import LikelihoodTerm
from bayes_models.hierarchy.subject_parameters import SubjectParameters
from bayes_models.kernel.modes.batched import BatchedMode
from bayes_models.models.parameter_set import to_constrained
from bayes_models.simulation.simulator import Simulator

SUBJECT_COUNT = 6
TRIAL_COUNT = 40
VARIANTS = [
    bm.models.TwoStepHybrid(two_rates=True),
    bm.models.TwoStepHybrid(fixed={"omega": 1, "lam": 0.25}),
    bm.models.Hybrid(gain=1),
    bm.models.Hybrid(gain=1, slope=5),
    bm.models.DDM(sv=True, sz=True, contaminant=0.05),
    bm.models.DDM(sv=True, fixed={"sz": 0}),
    bm.models.Hybrid(gain=2, initial_value=30),
    bm.models.DeltaRule(initial_value=0),
]
# These designs exercise more of a task than its defaults do.
DESIGNS = {
    "dynamic": bm.examples.worthy_design(SUBJECT_COUNT // 2, TRIAL_COUNT),
    "choice_rt": bm.Design(bm.tasks.ChoiceRT(deadline=3), SUBJECT_COUNT, trials=TRIAL_COUNT),
    "bandit": bm.Design(
        bm.tasks.Bandit(payoffs=[[-5, 10], [0, 2, 3], [1]]), SUBJECT_COUNT, trials=TRIAL_COUNT
    ),
}
# A task raises an error if one of these outcomes is missing.
REQUIRED_OUTCOMES = {"dynamic": {"state", "increasing"}}
# A mixture has no model function, and is tested in test_mixture.py.
MODELS = [getattr(bm.models, name)() for name in bm.models.__all__ if name != "Mixture"] + VARIANTS
# Each of these takes several times as long to compile as a model of choices alone.
SLOW_MODELS = (bm.models.ValueDifferenceDDM, bm.models.BiasDriftDDM)
CASES = [
    pytest.param(
        (model, task),
        marks=[pytest.mark.slow] if model in VARIANTS or type(model) in SLOW_MODELS else [],
        id=f"{model.constructor_repr}-{task.name}",
    )
    for model in MODELS
    for task in model.tasks
]


@dataclass
class Case:
    model: bm.Model
    data: bm.Data
    unconstrained: np.ndarray

    @property
    def bound_model(self):
        return bind_model(self.model, self.data.task, self.data.rows)

    @property
    def constrained(self):
        return to_constrained(self.bound_model.free, self.unconstrained)

    @property
    def params(self):
        return pd.DataFrame(self.constrained, self.data.subjects.index, self.bound_model.names)

    def read_trials(self, trials):
        return bm.read(trials, self.data.task)

    def compute_reference(self, data):
        return [
            references.LOG_LIKELIHOODS[type(self.model).__name__](
                dict(self.params.loc[subject_id]) | self.model.fixed, trials, self.model, data
            )
            for subject_id, trials in data.trials.groupby("subject")
        ]


@pytest.fixture(scope="module", params=CASES)
def case(request):
    model, task = request.param
    generator = np.random.default_rng(5)
    design = DESIGNS.get(task.name, bm.Design(task, SUBJECT_COUNT, trials=TRIAL_COUNT))
    template = design.build_template(generator)
    free = bind_model(model, template.task, template.rows).free
    unconstrained = np.transpose(
        [
            generator.normal(parameter.prior.mean, 0.4 * parameter.prior.sd, SUBJECT_COUNT)
            for parameter in free
        ]
    )
    template_case = Case(model, template, unconstrained)
    return Case(model, bm.simulate(model, template, template_case.params, seed=1), unconstrained)


@pytest.fixture(scope="module")
def data_with_missing_trials(case):
    """Unequal trial counts, with each outcome missing somewhere, first and last trials included."""
    generator = np.random.default_rng(2)
    trials = case.data.trials.copy()
    trials = trials[trials["trial"] <= TRIAL_COUNT - 3 * trials["subject"].cat.codes].copy()
    task = case.data.task
    outcomes = [name for name in task.outcomes if name not in REQUIRED_OUTCOMES.get(task.name, ())]
    for name in outcomes:
        trials.loc[generator.random(len(trials)) < 0.05, name] = np.nan
    trials.loc[trials.index[[0, -1]], outcomes] = np.nan
    return case.read_trials(trials)


def test_log_likelihood_complete_data_equals_reference(case):
    actual = bm.log_likelihood(case.model, case.data, case.params)
    np.testing.assert_allclose(actual, case.compute_reference(case.data), rtol=0, atol=1e-9)


def test_log_likelihood_missed_trials_and_unequal_counts_equals_reference(
    case, data_with_missing_trials
):
    actual = bm.log_likelihood(case.model, data_with_missing_trials, case.params)
    np.testing.assert_allclose(
        actual, case.compute_reference(data_with_missing_trials), rtol=0, atol=1e-9
    )


def test_batches_equal_scalar_mode(case, data_with_missing_trials):
    rows = data_with_missing_trials.rows
    bound_model = bind_model(case.model, case.data.task, rows)
    indices = np.arange(rows.subject_count)
    term = LikelihoodTerm(bound_model, rows, slice(None), indices)
    sds = np.array([[parameter.prior.sd] for parameter in bound_model.free])
    noise = np.random.default_rng(0).normal(size=(*case.unconstrained.shape, 32))
    particles = case.unconstrained[..., None] + 0.7 * sds * noise
    expected = [term.compute_log_likelihood(x, indices) for x in np.moveaxis(particles, 2, 0)]
    # The driver alone has no scalar fallback.
    actual = term.batch_evaluator.run_driver(BatchedMode(), particles, indices)
    # A time-out's probability is 1 minus a CDF, so its log has a rounding error of about 1e-16
    # divided by that probability. The variants with `sv` reach probabilities under 1e-7.
    tolerance = 1e-7 if "sv" in bound_model.names else 1e-9
    np.testing.assert_allclose(actual, np.transpose(expected), rtol=1e-13, atol=tolerance)
    constrained = to_constrained(bound_model.free, particles[0, :, :20].T)
    trials = bound_model.evaluator.evaluate_pointwise(constrained, rows, np.zeros(20, dtype=int))
    actual = term.batch_evaluator.evaluate_trials(particles[0, :, :20], 0)
    np.testing.assert_allclose(actual.T.ravel(), trials.log_likelihood, rtol=1e-13, atol=1e-9)


@pytest.mark.slow
def test_single_precision_error_is_bounded_far_beyond_the_prior(case):
    rows = case.data.rows
    indices = np.arange(rows.subject_count)
    term = LikelihoodTerm(case.bound_model, rows, slice(None), indices)
    sds = np.array([[parameter.prior.sd] for parameter in case.bound_model.free])
    generator = np.random.default_rng(1)
    noise = generator.standard_t(3, (*case.unconstrained.shape, 1024))
    particles = case.unconstrained[..., None] + sds * noise * np.geomspace(0.1, 10, 1024)
    expected = term.compute_batches(particles, indices)
    actual = term.compute_batches(particles, indices, single_precision=True)
    deficits = expected.max(axis=1, keepdims=True) - expected
    np.testing.assert_array_less(np.abs(actual - expected), 2e-4 + 4e-5 * deficits)


def test_gradient_matches_finite_differences(case, data_with_missing_trials):
    evaluator = case.bound_model.evaluator
    free = case.bound_model.free

    def compute_log_likelihood(unconstrained):
        return evaluator.compute_log_likelihood(
            to_constrained(free, unconstrained), data_with_missing_trials.rows
        )

    values, gradients = evaluator.compute_gradient(
        case.unconstrained, data_with_missing_trials.rows
    )
    steps = 1e-6 * np.eye(len(free))
    numeric = [
        (
            compute_log_likelihood(case.unconstrained + step)
            - compute_log_likelihood(case.unconstrained - step)
        )
        / 2e-6
        for step in steps
    ]
    np.testing.assert_allclose(values, compute_log_likelihood(case.unconstrained), rtol=1e-12)
    np.testing.assert_allclose(gradients, np.transpose(numeric), rtol=1e-5, atol=1e-5)


def test_pointwise_compiled_and_interpreted_sum_to_subject_total(case, data_with_missing_trials):
    evaluator = case.bound_model.evaluator
    compiled, interpreted = (
        variant.evaluate_pointwise(case.constrained, data_with_missing_trials.rows)
        for variant in (evaluator, evaluator.to_interpreted())
    )
    totals = evaluator.compute_log_likelihood(case.constrained, data_with_missing_trials.rows)
    np.testing.assert_allclose(
        data_with_missing_trials.rows.sum_by_subject(compiled.log_likelihood), totals
    )
    np.testing.assert_allclose(compiled.log_likelihood, interpreted.log_likelihood, atol=1e-11)
    assert compiled.latents.keys() == interpreted.latents.keys()
    for name, values in compiled.latents.items():
        np.testing.assert_allclose(values, interpreted.latents[name], atol=1e-9)


def test_simulate_outcomes_log_likelihood_equals_that_of_simulated_rows(case):
    task = case.data.task
    evaluator = case.bound_model.evaluator
    rows = case.data.rows
    template = rows.with_columns(task.environment(rows, np.random.default_rng(0)))
    simulated_rows, simulated_log_likelihood = evaluator.simulate_outcomes(
        case.constrained, template, task.simulated_columns, seed=3
    )
    interpreted_rows, _ = evaluator.to_interpreted().simulate_outcomes(
        case.constrained, template, task.simulated_columns, seed=3
    )
    np.testing.assert_allclose(
        evaluator.compute_log_likelihood(case.constrained, simulated_rows), simulated_log_likelihood
    )
    np.testing.assert_allclose(simulated_rows.values, interpreted_rows.values, rtol=1e-8)


def test_gradient_on_simulated_data_has_zero_mean(case):
    """The expected gradient at the true values is 0 only if data come from that likelihood."""
    bound_model = case.bound_model
    constrained = SubjectParameters.from_single_component(case.constrained)
    simulator = Simulator(bound_model, case.data.rows)
    generator = np.random.default_rng(7)
    datasets = (simulator.simulate_rows(constrained, generator) for _ in range(400))
    gradient_sums = np.array(
        [
            bound_model.evaluator.compute_gradient(case.unconstrained, rows)[1].sum(axis=0)
            for rows in datasets
        ]
    )
    assert np.all(
        np.abs(gradient_sums.mean(axis=0))
        <= 4 * gradient_sums.std(axis=0) / np.sqrt(len(gradient_sums))
    )


def find_omitted_trials(data):
    """Return a mask of `data.rows`: with a deadline, the early RTs that have no response."""
    deadline = getattr(data.task, "deadline", None)
    if deadline is None:
        return np.zeros(len(data.rows), dtype=bool)
    trials = data.trials.iloc[data.order]
    is_early = trials["rt"] < deadline - references.EARLY_RT_MARGIN
    is_omitted = (trials[data.task.response].isna() & is_early).to_numpy()
    assert is_omitted.any()
    return is_omitted


def test_simulate_missed_trials_stay_missed(case, data_with_missing_trials):
    simulated = bm.simulate(case.model, data_with_missing_trials, case.params, seed=4)
    evaluator = case.bound_model.evaluator
    is_scored, was_scored = (
        evaluator.evaluate_pointwise(case.constrained, data.rows).outcome_counts > 0
        for data in (simulated, data_with_missing_trials)
    )
    is_omitted = find_omitted_trials(data_with_missing_trials)
    expected_rows = data_with_missing_trials.rows.select_trials(~is_omitted)
    assert not was_scored[is_omitted].any()
    np.testing.assert_array_equal(simulated.rows.starts, expected_rows.starts)
    np.testing.assert_array_equal(simulated.rows["trial"], expected_rows["trial"])
    np.testing.assert_array_equal(is_scored, was_scored[~is_omitted])
    outcome = case.data.task.outcomes[0]
    assert not np.array_equal(simulated.rows[outcome], expected_rows[outcome], equal_nan=True)


def test_log_likelihood_shuffled_rows_and_renamed_subjects_is_unchanged(case):
    names = {
        subject_id: f"p{9 - index}" for index, subject_id in enumerate(case.data.subjects.index)
    }
    trials = case.data.trials.sample(frac=1, random_state=0)
    renamed = case.read_trials(trials.assign(subject=trials["subject"].map(names)))
    actual = bm.log_likelihood(case.model, renamed, case.params.rename(index=names))
    expected = bm.log_likelihood(case.model, case.data, case.params)
    np.testing.assert_allclose(actual[list(names.values())], expected, rtol=1e-12)


def test_load_saved_fit_gives_identical_results(case, data_with_missing_trials, tmp_path):
    original = run_short_fit(case.model, data_with_missing_trials)
    original.save(tmp_path / "fit.nc")
    loaded = bm.load(tmp_path / "fit.nc")
    for query in [
        lambda fit: fit.summary(),
        lambda fit: fit.subjects(),
        lambda fit: fit.latents(draws=5),
        lambda fit: fit.check(draws=5),
        lambda fit: fit.loo("trial", repair=False).pointwise,
        lambda fit: fit.data.trials,
    ]:
        pd.testing.assert_frame_equal(query(loaded), query(original))
    if case.model not in VARIANTS:
        assert np.isfinite(loaded.waic().elpd)


def test_fit_each_estimates_are_at_least_as_likely_as_true_values(case, data_with_missing_trials):
    table = bm.fit_each(case.model, data_with_missing_trials)
    truth = bm.log_likelihood(case.model, data_with_missing_trials, case.params)
    assert (table["log_likelihood"] >= truth - 1e-6).all()
    recomputed = bm.log_likelihood(case.model, data_with_missing_trials, table.fillna(0))
    np.testing.assert_allclose(table["log_likelihood"], recomputed)
