"""A study's output directory: a manifest of its settings, and a JSON file per replicate."""

import hashlib
import json
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from os import PathLike
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from ..errors import DataError, DataWarning
from ..hierarchy.spec import Hierarchy
from ..storage.rebinding import encode_task
from ..utils.atomic_write import write_atomically
from ..utils.messages import format_count, format_list
from ..utils.types import FloatArray, Json
from .replicate import StudyCondition

MANIFEST_FILENAME = "study.json"
RESTART_HINT = "Pass another directory as folder=, or delete this one to start again."
MANIFEST_FORMAT = 2  # A manifest of format 1 has no "format" key.
VERSION_KEYS = ("format", "version")
# These entries depend on the package's code as well as on the user's settings.
COMPUTED_KEYS = ("model code", "simulated data", "simulated truth")
PROBE_COUNT = 8


class ReplicateKey(NamedTuple):
    condition_index: int
    replicate_index: int


def hash_arrays(arrays: Iterable[FloatArray]) -> str:
    """Hash `arrays` in single precision, so that rounding differences between CPUs are ignored."""
    digest = hashlib.sha256()
    for array in arrays:
        with np.errstate(over="ignore"):
            digest.update(np.nan_to_num(array, nan=-1).astype(np.float32).tobytes())
    return digest.hexdigest()


def probe_log_likelihood(hierarchy: Hierarchy) -> FloatArray:
    """Return each component's total log-likelihood at fixed points around the prior mean.

    Unlike a hash of the compiled code, it is independent of the versions of Python and Numba.
    """
    rng = np.random.default_rng(0)
    subject_count = len(hierarchy.data.subjects)
    subject_indices = np.tile(np.arange(subject_count), PROBE_COUNT)
    shape = (len(subject_indices), len(hierarchy.parameters))
    points = rng.normal(hierarchy.get_prior_values("mean"), hierarchy.get_prior_values("sd"), shape)
    log_likelihood = np.array(
        [
            component.compute_log_likelihood(points[:, component.columns], subject_indices)
            for component in hierarchy.components
        ]
    )
    # arcsinh compresses the values, so that one improbable point cannot mask a change at others.
    return np.arcsinh(log_likelihood).reshape(-1, PROBE_COUNT, subject_count).sum(axis=-1)


def describe_conditions(conditions: Sequence[StudyCondition]) -> Json:
    """Return the manifest entries for everything in `conditions` that determines a replicate.

    The hash of one seeded simulation detects changes to the code of a user's task. That simulation
    is also run in plain Python, where an error in the model has a readable traceback.
    """
    scenarios = [condition.scenario for condition in conditions]
    hierarchies = [scenario.hierarchy for scenario in scenarios]
    bound_models = [
        term.bound_model
        for hierarchy in hierarchies
        for component in hierarchy.components
        for term in component.terms
    ]
    datasets = [
        scenario.simulate_dataset(np.random.default_rng(0), validate=True) for scenario in scenarios
    ]
    populations = [scenario.populations for scenario in scenarios if scenario.populations]
    model_reprs = [bound_model.model.constructor_repr for bound_model in bound_models]
    return {
        "format": MANIFEST_FORMAT,
        "version": ".".join(version("bayes-models").split(".")[:2]),
        "cases": [dict(condition.label) for condition in conditions],
        "models": list(dict.fromkeys(model_reprs)),
        "model code": hash_arrays(probe_log_likelihood(dataset.hierarchy) for dataset in datasets),
        "tasks": [encode_task(bound_model.task) for bound_model in bound_models],
        "covariates": hash_arrays(hierarchy.effects.design for hierarchy in hierarchies),
        "priors": hash_arrays(
            hierarchy.get_prior_values(name)
            for hierarchy in hierarchies
            for name in ("mean", "sd", "spread")
        ),
        "groups": [
            [hierarchy.groups.labels, hierarchy.groups.sizes.tolist()] for hierarchy in hierarchies
        ],
        "effects": [
            [hierarchy.effects.formulas, hierarchy.correlations.sets] for hierarchy in hierarchies
        ],
        "population": hash_arrays(
            values for population in populations for values in population.values.values()
        ),
        "simulated data": hash_arrays(
            task_block.data.rows.values
            for dataset in datasets
            for task_block in dataset.hierarchy.task_blocks
        ),
        "simulated truth": hash_arrays(
            dataset.compute_group_values("median") for dataset in datasets
        ),
    }


def write_json(path: Path, content: Json, indent: int | None = None) -> None:
    """Write `content` to `path` atomically."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(json.dumps(content, indent=indent), "utf-8")


def read_manifest(manifest_path: Path) -> Json:
    """Return the settings in `manifest_path`, or raise `DataError` if it is not a JSON object."""
    try:
        return dict(json.loads(manifest_path.read_text("utf-8")))
    except ValueError, TypeError:
        raise DataError(
            f"{manifest_path} is damaged, or is not a study manifest. {RESTART_HINT}"
        ) from None


def has_other_version(saved: Mapping[str, object], requested: Mapping[str, object]) -> bool:
    """Return whether the `saved` settings are from another minor release or manifest format."""
    return any(saved.get(key) != requested[key] for key in VERSION_KEYS)


def describe_other_version(directory: Path, saved: Mapping[str, object]) -> str:
    """Return the message for a `directory` whose `saved` settings are from another release."""
    replicate_count = len(list(directory.glob("replicates/*.json")))
    return (
        f"{directory} holds {format_count(replicate_count, 'replicate')} from another release of "
        f"bayes-models ({saved.get('version')}, study format {saved.get('format', 1)}), which may "
        "simulate or fit differently. They are unchanged, and that release can finish the study."
    )


@dataclass(frozen=True)
class CheckpointStore:
    """The completed replicates of the study that `settings` identify."""

    directory: Path
    settings: Json

    @classmethod
    def from_settings(cls, output_directory: str | PathLike | None, settings: Json) -> Self:
        """Open `output_directory`, which by default is named after a hash of `settings`."""
        text = json.dumps(settings, default=str)
        if output_directory is None:
            digest = hashlib.sha256(text.encode()).hexdigest()
            directory = Path("studies", f"{settings['study']}-{digest[:8]}")
        else:
            directory = Path(output_directory).expanduser()
        store = cls(directory, json.loads(text))
        store.validate_manifest()
        if output_directory is None and not store.manifest_path.exists():
            store.warn_of_other_versions()
        return store

    @property
    def manifest_path(self) -> Path:
        return self.directory / MANIFEST_FILENAME

    def warn_of_other_versions(self) -> None:
        """Warn of each default directory in which another release began the same study."""
        for manifest_path in self.directory.parent.glob(
            f"{self.settings['study']}-*/{MANIFEST_FILENAME}"
        ):
            try:
                saved = read_manifest(manifest_path)
            except DataError, OSError:
                continue  # An unreadable manifest of another study does not affect this one.
            user_keys = saved.keys() - {*VERSION_KEYS, *COMPUTED_KEYS}
            is_same_study = all(saved[key] == self.settings.get(key) for key in user_keys)
            if is_same_study and has_other_version(saved, self.settings):
                message = describe_other_version(manifest_path.parent, saved)
                warnings.warn(
                    f"{message} It starts again in {self.directory}.", DataWarning, stacklevel=2
                )

    def validate_manifest(self) -> None:
        """Raise `DataError` if `directory` contains a study with other settings."""
        if not self.manifest_path.exists():
            if any(self.directory.glob("replicates/*.json")):
                raise DataError(
                    f"{self.directory} has replicates but no {MANIFEST_FILENAME}. {RESTART_HINT}"
                )
            return
        saved = read_manifest(self.manifest_path)
        if "version" in saved and has_other_version(saved, self.settings):
            raise DataError(f"{describe_other_version(self.directory, saved)} {RESTART_HINT}")
        changed_keys = [
            key for key in self.settings | saved if saved.get(key) != self.settings.get(key)
        ]
        if changed_keys:
            raise DataError(
                f"{self.directory} holds a study with other settings: {format_list(changed_keys)}. "
                f"{RESTART_HINT}"
            )

    def write_manifest(self) -> None:
        """Write `settings`, unless another study was started in `directory` in the meantime."""
        self.validate_manifest()
        write_json(self.manifest_path, self.settings, indent=1)

    def get_replicate_path(self, key: ReplicateKey) -> Path:
        filename = f"{key.condition_index}-{key.replicate_index:05}.json"
        return self.directory / "replicates" / filename

    def read_replicate(self, key: ReplicateKey) -> Json | None:
        """Return the result of `key`, or None if its file is missing or is not valid JSON."""
        try:
            return json.loads(self.get_replicate_path(key).read_text("utf-8"))
        except FileNotFoundError, ValueError:
            return None

    def save_replicate(self, key: ReplicateKey, result: Json) -> None:
        write_json(self.get_replicate_path(key), result)
