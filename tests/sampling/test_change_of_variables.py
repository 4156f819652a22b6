"""The densities of both moves equal that of `bm.build`, and their gradients are exact."""

import numpy as np
import pytensor
import pytest
from helpers import Level, Magnitude, Measurement, simulate_measurements
from scipy import stats
from scipy.special import logsumexp

import bayes_models as bm
from bayes_models.hierarchy.builder import build_hierarchy, build_joint_hierarchy
from bayes_models.hierarchy.hyperparameters import compute_layout
from bayes_models.hierarchy.pymc_model import SUBJECT_OFFSETS, build_pymc_model
from bayes_models.sampling.ensemble import Ensemble
from bayes_models.sampling.joint import JointDensity
from bayes_models.sampling.pilot import run_pilot
from bayes_models.sampling.subject_adaptation import adapt_subjects
from bayes_models.sampling.target import Target

MEANS = np.linspace(1, 4, 6)
COVARIATES = {"site": list("aabbab"), "age": [20, 35, 41, 58, 66, 73]}


class Trend(bm.Model):
    tasks = (Measurement,)
    parameters = (bm.Parameter("level"), bm.Parameter("rate", "log"))

    def run(p, task):
        for trial in task:
            task.measure(p.level + p.rate * trial)


class ReferenceModel:
    """The prior and likelihood of the non-centred `model`, at unconstrained hyperparameters."""

    def __init__(self, model, position, layout):
        values = {x.name: position[x.indices].reshape(x.shape) for x in layout}
        point = {model.rvs_to_values[x].name: values[x.name] for x in model.free_RVs}
        names = [variable.name for variable in model.free_RVs]
        constrained = model.compile_fn(
            model.replace_rvs_by_values(model.free_RVs),
            inputs=model.value_vars,
            mode="FAST_COMPILE",
        )(point)
        self.values = dict(zip(names, constrained, strict=True))
        outputs = [model["person"], model["likelihood"]]
        self.function = pytensor.function(model.free_RVs, outputs, "FAST_COMPILE")
        offsets = self.values[SUBJECT_OFFSETS]
        subject_terms = stats.norm.logpdf(offsets).sum() + self.evaluate_outputs(offsets)[1].sum()
        self.log_hyperprior = model.compile_logp(mode="FAST_COMPILE")(point) - subject_terms
        # The parameters are an affine function of the offsets.
        self.means = self.evaluate_outputs(np.zeros_like(offsets))[0]
        units = [np.broadcast_to(unit, offsets.shape) for unit in np.eye(offsets.shape[1])]
        self.jacobian = np.stack([self.evaluate_outputs(x)[0] - self.means for x in units], axis=-1)

    def evaluate_outputs(self, offsets, component_index=None):
        """Return the parameters and log-likelihoods, keeping only `component_index` if given."""
        values = self.values | {SUBJECT_OFFSETS: np.ascontiguousarray(offsets)}
        if component_index is not None and "frequency" in values:
            frequency = values["frequency"]
            values["frequency"] = frequency * np.eye(frequency.shape[1])[component_index]
        with np.errstate(divide="ignore"):
            return self.function(*values.values())

    def compute_log_density(self, subject, component_index, columns, parameters):
        """Return the log joint density of one subject's component, `parameters` and trials."""
        jacobian = self.jacobian[subject, columns, columns]
        offsets = np.zeros_like(self.means)
        deviation = parameters - self.means[subject, columns]
        offsets[subject, columns] = np.linalg.solve(jacobian, deviation)
        log_prior = stats.norm.logpdf(offsets[subject, columns]).sum()
        log_likelihood = self.evaluate_outputs(offsets, component_index)[1][subject]
        return log_prior - np.linalg.slogdet(jacobian).logabsdet + log_likelihood


def create_reference(target, position):
    """Return the built model at `position`."""
    model = build_pymc_model(target.hierarchy)
    offsets = np.zeros(len(MEANS) * len(target.hierarchy.parameters))
    values = np.concatenate([position, offsets])
    return ReferenceModel(model, values, compute_layout(model))


def differentiate_numerically(function, point):
    steps = 1e-6 * np.eye(point.size).reshape(-1, *point.shape)
    differences = [function(point + step) - function(point - step) for step in steps]
    return np.reshape(differences, point.shape) / 2e-6


@pytest.fixture(scope="module", params=["plain", "regression", "correlated", "mixture", "joint"])
def target(request):
    data = simulate_measurements(MEANS, 5, **COVARIATES)
    if request.param == "joint":
        other = simulate_measurements(MEANS, 4, seed=1, **COVARIATES).without(["2"])
        tasks = {"a": (Magnitude(), data), "b": (Level(), other)}
        return Target(build_joint_hierarchy(tasks, "site", correlated=True))
    model, options = {
        "plain": (Trend(), {}),
        "regression": (Trend(), {"effects": {"level": "age + site"}}),
        "correlated": (Trend(), {"correlated": True}),
        "mixture": (bm.models.Mixture([Magnitude(), Trend()]), {}),
    }[request.param]
    return Target(build_hierarchy(model, data, "site", **options))


def test_joint_density_equals_built_density_with_exact_gradient(target):
    generator = np.random.default_rng(0)
    pilot = run_pilot(target, generator)
    states = [pilot.draw_state(index) for index in range(8)]
    _, transform = adapt_subjects(target, pilot.proposals, states, generator)
    components = target.hierarchy.components
    state = states[0]._replace(components=np.arange(len(MEANS)) % len(components))
    density = JointDensity(target, transform, state)
    np.testing.assert_allclose(
        density.evaluate_position(density.linear, density.offsets).payload[0].subjects,
        state.subjects,
    )

    position = JointDensity(target, transform, states[1]).linear
    position[target.spreads.start] *= -1  # A trajectory may pass through a spread of 0.
    offsets = generator.normal(size=state.subjects.shape)
    evaluation = density.evaluate_position(position, offsets)
    subjects = evaluation.payload[0].subjects
    # The transform is affine, so that unit steps give its exact Jacobian.
    shifted = [
        density.evaluate_position(position, offsets + step).payload[0].subjects - subjects
        for step in np.eye(offsets.shape[1])
    ]
    jacobians = np.stack(shifted, axis=-1)
    reference = create_reference(target, evaluation.payload[0].position)
    expected = reference.log_hyperprior - np.log(abs(position[target.spreads])).sum()
    for subject, index in enumerate(state.components):
        columns = components[index].columns
        expected += reference.compute_log_density(
            subject, index, columns, subjects[subject, columns]
        )
        expected += np.linalg.slogdet(jacobians[subject, columns, columns]).logabsdet
        # The offsets of the other components keep their standard normal density.
        expected += stats.norm.logpdf(np.delete(offsets[subject], columns)).sum()
    omitted_constant = offsets.size * stats.norm.logpdf(0)
    assert evaluation.log_density + omitted_constant == pytest.approx(expected, rel=0, abs=1e-8)

    gradients = [
        differentiate_numerically(lambda x: density.evaluate_position(x, offsets)[0], position),
        differentiate_numerically(lambda x: density.evaluate_position(position, x)[0], offsets),
    ]
    np.testing.assert_allclose(evaluation.gradient, gradients[0], rtol=1e-5, atol=1e-5)
    np.testing.assert_allclose(evaluation.payload[1], gradients[1], rtol=1e-5, atol=1e-5)


def test_ensemble_density_sums_built_density_over_particles_with_exact_gradient(target):
    generator = np.random.default_rng(1)
    position = generator.uniform(0.5, 1, target.hyperparameters.size)
    components = target.hierarchy.components
    points = generator.normal(0.5, 0.5, (len(MEANS), len(target.hierarchy.parameters), 3))
    log_ratios = np.zeros((len(MEANS), len(components), 3))
    for block in target.blocks:
        values = np.ascontiguousarray(points[:, block.columns])
        log_ratios[:, block.component_index] += block.compute_batches(
            values, target.subject_indices
        )
    ensemble = Ensemble(target, target.subject_indices, points, log_ratios)
    evaluation = ensemble.evaluate_position(position)

    reference = create_reference(target, position)
    expected = reference.log_hyperprior
    for subject, particles in enumerate(points):
        terms = [
            reference.compute_log_density(subject, index, x.columns, particle[x.columns])
            for index, x in enumerate(components)
            for particle in particles.T
        ]
        expected += logsumexp(terms)
    assert evaluation.log_density == pytest.approx(expected, rel=0, abs=1e-8)
    gradient = differentiate_numerically(lambda x: ensemble.evaluate_position(x)[0], position)
    np.testing.assert_allclose(evaluation.gradient, gradient, rtol=1e-5, atol=1e-5)
