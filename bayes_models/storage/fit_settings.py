"""Recognition of a fit that a file already holds, by digests of everything that determines it."""

import hashlib
import json
import warnings
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from ..errors import DataWarning, ModelError
from ..hierarchy.spec import Hierarchy
from ..posterior.metadata import describe_model, to_model_config
from ..posterior.posterior import Posterior
from ..utils.types import Json
from .dataframe_codec import to_dataset, to_json_value
from .netcdf import load_posterior
from .rebinding import encode_task
from .values import encode_value

# `cores` is absent because it does not change the draws.
SAMPLER_OPTIONS = ("draws", "tune", "chains", "target_accept")


def compute_digest(value: object) -> str:
    """Hash `value`, which may contain arrays and data frames."""

    def encode_item(item: object) -> object:
        if isinstance(item, pd.DataFrame):
            dataset = to_dataset(item)
            return [dataset.attrs, *(x.to_numpy() for x in dataset.values())]
        if isinstance(item, np.ndarray):
            # Arithmetic can change the sign bit of a NaN.
            values = np.where(np.isnan(item), np.nan, item).astype(float)
            return hashlib.sha256(values.tobytes()).hexdigest()
        return to_json_value(item)

    return hashlib.sha256(json.dumps(value, default=encode_item).encode()).hexdigest()


def describe_settings(hierarchy: Hierarchy, sampler_options: Mapping[str, object]) -> Json:
    """Return a digest of each setting of a fit but its seed and its model's code, by name."""
    model = describe_model(hierarchy)
    data = [
        [encode_task(x.task), x.rows.names, x.rows.values, x.trials, x.subjects]
        for x in hierarchy.data.parts.values()
    ]
    settings = {
        "model": encode_value(list(model.model_configs.values())),
        "data": data,
        "group": hierarchy.groups.columns,
        "priors": [hierarchy.get_prior_values(x) for x in ("mean", "sd", "spread")],
        "effects": hierarchy.effects.formulas,
        "correlated": [model.correlated, hierarchy.correlations.by_group],
    } | {name: sampler_options[name] for name in SAMPLER_OPTIONS}
    return {name: compute_digest(value) for name, value in settings.items()}


def find_differences(
    saved: Json, saved_seed: int, hierarchy: Hierarchy, sampler_options: Mapping[str, object]
) -> list[str]:
    """Return the names of the settings in which `saved` differs from the requested fit."""
    requested = describe_settings(hierarchy, sampler_options)
    names = [name for name in requested if saved.get(name) != requested[name]]
    if names and names[0] in ("model", "data"):  # The other differences may follow from this one.
        return names[:1]
    return names if sampler_options["seed"] in (None, saved_seed) else [*names, "seed"]


def load_matching_fit(
    path: Path, hierarchy: Hierarchy, sampler_options: Mapping[str, object]
) -> tuple[Posterior | None, list[str]]:
    """Return the fit at `path`, and the settings in which it differs from the requested one."""
    # The file supplies the built-in models and tasks, so that their settings can be compared.
    models: dict = {
        label: None if to_model_config(x.model)["built_in"] else x.model
        for label, x in hierarchy.bound_models.items()
    }
    tasks: dict = {
        label: None if encode_task(data.task)["built_in"] else data.task
        for label, data in hierarchy.data.parts.items()
    }
    arguments = [x if hierarchy.data.is_joint else next(iter(x.values())) for x in (models, tasks)]
    try:
        with warnings.catch_warnings(action="ignore", category=DataWarning):
            saved = load_posterior(path, *arguments)
    except ModelError:
        return None, ["model"]
    if saved.attached_hierarchy is None:
        return None, ["model"]
    settings = describe_settings(saved.hierarchy, saved.sampling.requested_options)
    return saved, find_differences(settings, saved.sampling.seed, hierarchy, sampler_options)
