"""Construction of a `Posterior` from PyMC's draws of a model that `build` returned."""

import warnings
from importlib.metadata import version

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr

from ..errors import ConvergenceWarning, ModelError
from ..hierarchy.coordinates import SAMPLE_DIMS
from ..hierarchy.hyperparameters import NUMPY_MODE, HyperparameterModel
from ..hierarchy.population import PopulationDraws
from ..hierarchy.pymc_model import SUBJECT_OFFSETS, build_pymc_model, find_hierarchy
from ..hierarchy.spec import Hierarchy
from ..hierarchy.subject_parameters import SubjectParameters
from ..sampling.base import SamplerOptions
from ..sampling.diagnostics import MAX_R_HAT, MAX_SUBJECT_R_HAT, compute_r_hat
from ..utils.messages import format_list
from ..utils.types import FloatArray
from .assembly import LIBRARIES, label_posterior
from .free_variables import get_constant_data
from .metadata import SamplingMetadata, describe_model
from .posterior import EXTENSION_FLAG, Posterior, compute_fingerprint

# PyMC does not record its seed. This one serves the simulations of the fit's methods.
SEED = 0
MISMATCH = "idata does not hold draws of pymc_model"


def validate_draws(model: pm.Model, base_model: pm.Model, idata: xr.DataTree) -> None:
    """Raise a ModelError unless `idata` is of `model`, which has the inputs of `base_model`."""
    if not (isinstance(idata, xr.DataTree) and "posterior" in idata.children):
        raise ModelError(f"idata must be the result of pm.sample; got a {type(idata).__name__}.")
    draws = idata["posterior"]
    if missing_names := [x.name for x in model.free_RVs if x.name not in draws]:
        raise ModelError(
            f"{MISMATCH}: it lacks {format_list(missing_names)}. Sample that model, without "
            "var_names=."
        )
    for name, labels in base_model.coords.items():
        if name in draws.coords and list(draws[name].to_numpy()) != list(labels):
            raise ModelError(f"{MISMATCH}: the labels of {name} differ.")
    sampled_data = idata.children.get("constant_data", xr.DataTree()).to_dataset()
    for name, expected in get_constant_data(base_model).items():
        actual_values = [model[name].get_value(), sampled_data.get(str(name), expected)]
        if not all(np.array_equal(actual, expected) for actual in actual_values):
            raise ModelError(
                f"{MISMATCH} as bm.build made it: {name} differs. To change the priors or the "
                "design, call bm.build again instead of pm.set_data."
            )


def stack_chains(draws: xr.DataArray) -> FloatArray:
    values = draws.transpose(*SAMPLE_DIMS, ...).to_numpy()
    return values.reshape(-1, *values.shape[2:])


def compute_positions(model: pm.Model, draws: xr.Dataset) -> FloatArray:
    """Return the unconstrained free variables of `model` in `draws`, as (draw, coordinate)."""
    blocks = []
    for variable in model.free_RVs:
        values = stack_chains(draws[variable.name])
        if transform := model.rvs_to_transforms[variable]:
            unconstrained = transform.forward(pt.constant(values), *variable.owner.inputs)
            values = unconstrained.eval(mode=NUMPY_MODE)
        blocks.append(values.reshape(len(values), -1))
    return np.hstack(blocks)


def recover_subjects(
    hierarchy: Hierarchy, population: PopulationDraws, offsets: FloatArray
) -> SubjectParameters:
    """Return the subjects at the standard normal `offsets`, and draw their mixture components."""
    group_indices = hierarchy.groups.group_indices
    values = population.compute_subject_means()
    for index, is_member in enumerate(hierarchy.groups.members.T == 1):
        values[:, is_member] += offsets[:, is_member] @ population.cholesky[:, index].mT
    if not hierarchy.is_mixture:
        return SubjectParameters.from_single_component(values)
    logits = population.log_frequency[:, group_indices]
    for index in range(len(hierarchy.components)):
        probes = SubjectParameters(values, np.full(values.shape[:2], index))
        logits[..., index] += compute_fingerprint(hierarchy, probes)
    noise = np.random.default_rng(SEED).gumbel(size=logits.shape)
    return SubjectParameters(values, np.argmax(logits + noise, axis=-1))


def warn_unconverged_additions(model: pm.Model, base_model: pm.Model, draws: xr.Dataset) -> None:
    """Warn of added free variables whose chains disagree, which a fit's diagnostics omit."""
    names = [
        variable.name
        for variable in model.free_RVs
        if variable.name not in base_model.named_vars
        and compute_r_hat(draws[variable.name].to_numpy()).max()
        > (MAX_SUBJECT_R_HAT if "subject" in draws[variable.name].dims else MAX_R_HAT)
    ]
    if names:
        message = f"The chains disagree on {format_list(names)}. Sample with more draws=."
        warnings.warn(message, ConvergenceWarning, stacklevel=4)


def import_posterior(model: pm.Model, idata: xr.DataTree) -> Posterior:
    """Return the draws `idata` of `model`, including those of any variables added to it."""
    hierarchy = find_hierarchy(model)
    base_model = build_pymc_model(hierarchy)
    validate_draws(model, base_model, idata)
    draws = idata["posterior"].to_dataset()
    draws = draws.assign_coords({dim: range(draws.sizes[dim]) for dim in SAMPLE_DIMS})
    hyperparameter_model = HyperparameterModel(hierarchy)
    positions = compute_positions(hyperparameter_model.model, draws)
    population = hyperparameter_model.compute_population(positions)
    subjects = recover_subjects(hierarchy, population, stack_chains(draws[SUBJECT_OFFSETS]))
    reported = label_posterior(hierarchy, population, subjects, draws.sizes["chain"])
    warn_unconverged_additions(model, base_model, draws)

    groups = {name: node.to_dataset() for name, node in idata.children.items()}
    statistics = groups.get("sample_stats", xr.Dataset()).assign_coords(
        {dim: draws[dim] for dim in SAMPLE_DIMS}
    )
    if "diverging" not in statistics:
        statistics["diverging"] = SAMPLE_DIMS, np.zeros(reported["person"].shape[:2], dtype=bool)
    groups = {name: groups[name] for name in ("observed_data", "constant_data") if name in groups}
    groups |= {"posterior": draws.assign(reported), "sample_stats": statistics}
    internals = xr.Dataset(
        {
            "r_hat": (("subject", "parameter"), compute_r_hat(reported["person"].to_numpy())),
            "fingerprint": (
                ("probe", "subject"),
                compute_fingerprint(hierarchy, subjects[[0, -1]]),
            ),
            "position": (("sample", "coordinate"), positions),
        }
    )
    if model.observed_RVs or len(model.potentials) > len(base_model.potentials):
        internals[EXTENSION_FLAG] = 1
    sampling = SamplingMetadata(
        sampler="pymc",
        metropolis_parameters=(),
        seed=SEED,
        tune=int(draws.attrs.get("tuning_steps", 0)),
        target_accept=0.0,
        seconds=float(draws.attrs.get("sampling_time", 0)),
        is_interrupted=False,
        restarts=(),
        extensions=(),
        versions={name: version(name) for name in LIBRARIES},
        requested_options=vars(SamplerOptions(seed=SEED)),
    )
    return Posterior(
        idata=xr.DataTree.from_dict(groups),
        data=hierarchy.data,
        groups=hierarchy.groups,
        effects=hierarchy.effects,
        model=describe_model(hierarchy),
        sampling=sampling,
        internals=internals,
        attached_hierarchy=hierarchy,
    )
