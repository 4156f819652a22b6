"""Construction of a `Posterior` from the sampler's unlabelled draws."""

import time
from importlib.metadata import version

import numpy as np
import xarray as xr

from ..hierarchy.coordinates import SAMPLE_DIMS, label_draws
from ..hierarchy.population import PopulationDraws
from ..hierarchy.population_moments import compute_group_moments
from ..hierarchy.spec import Hierarchy
from ..hierarchy.subject_parameters import SubjectParameters
from ..sampling.base import SamplerOptions
from ..sampling.driver import Checkpoint, SamplingResult, sample_hierarchy
from ..utils.progress import Progress
from .metadata import SamplingMetadata, describe_model
from .posterior import Posterior, compute_fingerprint

LIBRARIES = ("bayes-models", "pymc", "pytensor", "arviz", "numba", "numpy")


def collect_subject_variables(
    hierarchy: Hierarchy, subjects: SubjectParameters
) -> dict[str, np.ndarray]:
    """Return the draws `subjects` and their derived quantities, by the name of the variable."""
    values: dict[str, np.ndarray] = {"person": subjects.values}
    derived = hierarchy.quantities.evaluate_derived(subjects.values)
    if hierarchy.is_mixture:
        values["person_strategy"] = subjects.component
        indicators = np.eye(len(hierarchy.components))[subjects.component]
        derived = np.concatenate([derived, indicators], axis=-1)
    if derived.size:
        values["person_derived"] = derived
    return values


def label_posterior(
    hierarchy: Hierarchy, population: PopulationDraws, subjects: SubjectParameters, chain_count: int
) -> xr.Dataset:
    """Return the draws of `chain_count` concatenated chains, with their derived quantities."""
    values = {
        "population_median": compute_group_moments(hierarchy.quantities, population, "median"),
        "population_mean": compute_group_moments(hierarchy.quantities, population, "mean"),
        **population.values,
        **collect_subject_variables(hierarchy, subjects),
    }
    return label_draws(hierarchy, values, chain_count)


def build_inference_data(hierarchy: Hierarchy, result: SamplingResult) -> xr.DataTree:
    """Return the draws of `result` with their derived quantities, and the sampler statistics."""
    chain_count = len(result.statistics["diverging"])
    draws = label_posterior(hierarchy, result.population, result.subjects, chain_count)
    statistics = xr.Dataset(
        {name: (SAMPLE_DIMS, array) for name, array in result.statistics.items()},
        {name: draws[name] for name in SAMPLE_DIMS},
    )
    return xr.DataTree.from_dict({"posterior": draws, "sample_stats": statistics})


def build_posterior(
    hierarchy: Hierarchy, result: SamplingResult, options: SamplerOptions, start_time: float
) -> Posterior:
    """Assemble `result`, whose sampling with `options` began at `start_time` of `perf_counter`."""
    idata = build_inference_data(hierarchy, result)
    fingerprint = compute_fingerprint(hierarchy, result.subjects[[0, -1]])
    internals = xr.Dataset(
        {
            "r_hat": (("subject", "parameter"), result.subject_r_hat),
            "fingerprint": (("probe", "subject"), fingerprint),
            "position": (("sample", "coordinate"), result.hyperparameter_positions),
        }
    )
    names = hierarchy.quantities.names
    sampling = SamplingMetadata(
        sampler="ensemble",
        metropolis_parameters=tuple(names[column] for column in hierarchy.metropolis_columns),
        seed=result.seed,
        tune=result.tune,
        target_accept=result.target_accept,
        seconds=time.perf_counter() - start_time,
        is_interrupted=result.is_interrupted,
        restarts=(),
        extensions=(),
        versions={name: version(name) for name in LIBRARIES},
        requested_options=vars(options) | {"seed": result.seed},
    )
    return Posterior(
        idata=idata,
        data=hierarchy.data,
        groups=hierarchy.groups,
        effects=hierarchy.effects,
        model=describe_model(hierarchy),
        sampling=sampling,
        internals=internals,
        attached_hierarchy=hierarchy,
    )


def sample_posterior(
    hierarchy: Hierarchy,
    options: SamplerOptions,
    progress: Progress,
    checkpoint: Checkpoint | None = None,
) -> Posterior:
    """Sample `hierarchy` with `options`, and assemble the draws."""
    start_time = time.perf_counter()
    result = sample_hierarchy(hierarchy, options, progress, checkpoint)
    return build_posterior(hierarchy, result, options, start_time)


def refit_posterior(posterior: Posterior, hierarchy: Hierarchy, title: str) -> Posterior:
    """Sample `hierarchy` with the options of `posterior`, under the progress bar `title`."""
    posterior.validate_unextended()
    options = SamplerOptions(**posterior.sampling.requested_options)
    with Progress(title, options.progress) as progress:
        refit = sample_posterior(hierarchy, options, progress)
    if refit.sampling.is_interrupted:
        raise KeyboardInterrupt
    return refit
