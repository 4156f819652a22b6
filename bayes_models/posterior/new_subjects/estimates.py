"""The table of new subjects' estimates, with their percentiles in the fitted population."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import xarray as xr
from scipy.special import softmax

from ...hierarchy.coordinates import build_coordinates, label_draws
from ...hierarchy.population import PopulationDraws
from ...hierarchy.spec import Hierarchy
from ...hierarchy.subject_parameters import SubjectParameters
from ...sampling.diagnostics import Diagnostics, compute_r_hat
from ...table import Table
from ...utils.notes import NoteKind, make_caption, to_note
from ...utils.parallel import map_numeric_in_threads
from ...utils.progress import Progress
from ...utils.types import FloatArray, IndexArray
from ..assembly import collect_subject_variables
from ..intervals import validate_interval
from ..posterior import Posterior
from ..summaries import build_subject_table, format_interval_name
from .hierarchy import NewData, build_new_hierarchy
from .tempering import PARTICLE_COUNT, TemperedSampler

# Independent runs serve as the chains of R-hat.
RUN_COUNT = 2
PEER_COUNT = 4


class SubjectSample(NamedTuple):
    """One subject's posterior draws, and the proportion of their peers who are below each."""

    values: FloatArray  # (draw, parameter)
    components: IndexArray  # (draw,)
    ranks: FloatArray  # (draw, reported quantity)


def sample_peers(
    population: PopulationDraws,
    subject_index: int,
    draw_indices: IndexArray,
    generator: np.random.Generator,
) -> FloatArray:
    """Draw subjects with the same group and covariates, as (peer, draw, parameter)."""
    means = population.compute_subject_means([subject_index])[draw_indices, 0]
    cholesky = population.cholesky[draw_indices, population.groups.group_indices[subject_index]]
    return means + np.matvec(cholesky, generator.standard_normal((PEER_COUNT, *means.shape)))


@np.errstate(all="ignore")
def sample_subject(
    hierarchy: Hierarchy,
    population: PopulationDraws,
    subject_index: int,
    generator: np.random.Generator,
) -> SubjectSample:
    """Sample each mixture component, and keep its particles in proportion to its probability."""
    samplers = [
        TemperedSampler(population, subject_index, index, component, generator)
        for index, component in enumerate(hierarchy.components)
    ]
    runs = [sampler.sample_particles() for sampler in samplers]
    probabilities = np.ones(1)
    if hierarchy.is_mixture:
        probabilities = softmax(
            list(map(TemperedSampler.estimate_log_evidence, samplers, runs, strict=True))
        )
    quantiles = (generator.permutation(PARTICLE_COUNT) + generator.random()) / PARTICLE_COUNT
    components = np.searchsorted(probabilities.cumsum()[:-1], quantiles)
    draw_indices = np.choose(components, [particles.draw_indices for particles in runs])
    peers = sample_peers(population, subject_index, draw_indices, generator)
    values = peers[0].copy()
    for index, particles in enumerate(runs):
        is_used = components == index
        values[is_used, hierarchy.components[index].columns] = particles.points[is_used]
    own_values, peer_values = (
        np.concatenate([x, hierarchy.quantities.evaluate_derived(x)], axis=-1)
        for x in (values, peers)
    )
    ranks = np.mean(0.5 + 0.5 * np.sign(own_values - peer_values), axis=0)
    order = generator.permutation(PARTICLE_COUNT)
    return SubjectSample(values[order], components[order], ranks[order])


@dataclass(frozen=True, eq=False)
class NewSubjectPosterior(Posterior):
    """Draws of new subjects only. Its diagnostics are those of the fit that gave their prior."""

    fitted_diagnostics: Diagnostics

    @property
    def diagnostics(self) -> Diagnostics:
        return self.fitted_diagnostics


def build_new_posterior(
    posterior: Posterior, hierarchy: Hierarchy, subjects: SubjectParameters
) -> Posterior:
    """Return the draws `subjects` of the subjects of `hierarchy`, as a posterior."""
    draws = label_draws(hierarchy, collect_subject_variables(hierarchy, subjects), RUN_COUNT)
    r_hat = compute_r_hat(draws["person"].to_numpy())
    return NewSubjectPosterior(
        idata=xr.DataTree.from_dict(
            {"posterior": draws.assign_coords(build_coordinates(hierarchy))}
        ),
        data=hierarchy.data,
        groups=hierarchy.groups,
        effects=hierarchy.effects,
        model=posterior.model,
        sampling=replace(posterior.sampling, is_interrupted=False),
        internals=xr.Dataset({"r_hat": (("subject", "parameter"), r_hat)}),
        attached_hierarchy=hierarchy,
        fitted_diagnostics=posterior.diagnostics,
    )


def estimate_new_subjects(
    posterior: Posterior, new_data: NewData, interval: float, seed: int | None
) -> Table:
    """Return the table of `Fit.estimate_subjects`."""
    validate_interval(interval)
    hierarchy, warnings = build_new_hierarchy(posterior, new_data)
    population = hierarchy.make_population(posterior.population.values)
    subject_count = len(hierarchy.data.subjects)
    generators = posterior.make_generator(seed).spawn(subject_count)
    with Progress("New subjects", posterior.sampling.requested_options["progress"]) as progress:

        def sample_runs(index: int) -> list[np.ndarray]:
            progress.show_stage("sampling", index / subject_count)
            runs = [
                sample_subject(hierarchy, population, index, generators[index])
                for _ in range(RUN_COUNT)
            ]
            return list(map(np.concatenate, zip(*runs, strict=True)))

        samples = map_numeric_in_threads(sample_runs, range(subject_count))
    values, components, ranks = (np.stack(x, axis=1) for x in zip(*samples, strict=True))
    new_posterior = build_new_posterior(posterior, hierarchy, SubjectParameters(values, components))
    table = build_subject_table(new_posterior, interval)
    for index, name in enumerate(hierarchy.quantities.reported_quantities):
        is_applicable = new_posterior.get_applicable_subject_draws(name).notnull().to_numpy()
        is_applicable = is_applicable.reshape(-1, subject_count)
        total = np.sum(ranks[..., index], axis=0, where=is_applicable)
        percentiles = 100 * total / np.maximum(1, is_applicable.sum(axis=0))
        table[f"{name}_percentile"] = np.where(table[name].isna(), np.nan, percentiles)
    table.attrs["notes"] = [x for x in table.notes if to_note(x).kind != NoteKind.CAPTION]
    peers = "group and covariates" if posterior.effects.terms else "group"
    caption = make_caption(
        "Posterior means on the natural scale, with the ends of each "
        f"{format_interval_name(interval)}, and the fitted population as the prior. A percentile "
        f"is the expected percentage of people with the same {peers} whose true value is lower. "
        "Like the estimates, it is shrunk toward the typical person."
    )
    return table.add_notes(*warnings, caption)
