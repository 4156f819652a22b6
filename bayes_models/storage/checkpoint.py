"""The file from which an unfinished fit resumes. Unlike a saved fit, it is tied to one version."""

import time
import warnings
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from ..errors import DataError, DataWarning
from ..hierarchy.spec import Hierarchy
from ..kernel.frozen_source import PACKAGE_DIRECTORY, hash_source_tree
from ..posterior.assembly import sample_posterior
from ..posterior.posterior import Posterior
from ..sampling.base import SamplerOptions
from ..sampling.driver import Run
from ..sampling.ensemble import Proposals
from ..sampling.joint import Transform
from ..sampling.proposal import Proposal
from ..sampling.target import State
from ..sampling.trace import Trace
from ..sampling.transition import Metric, Tuning
from ..utils.atomic_write import validate_file_target, validate_output_directory
from ..utils.progress import Progress
from ..utils.types import Json
from .container import CHECKPOINT_KEY, parse_container, read_content, report_damage, write_container
from .fit_settings import describe_settings, find_differences, load_matching_fit
from .netcdf import save_posterior
from .rebinding import FINGERPRINT_TOLERANCE, compute_component_fingerprint

MIN_INTERVAL_SECONDS = 2.0
MAX_WRITING_SHARE = 0.05  # of a fit's time
SAMPLER_DIGEST = hash_source_tree(PACKAGE_DIRECTORY / "sampling")


def encode_tree(value: object, arrays: dict[str, tuple]) -> Any:
    """Return the nested tuples `value` as lists, having moved its arrays to `arrays`."""
    if isinstance(value, tuple | list):
        return [encode_tree(item, arrays) for item in value]
    if not isinstance(value, np.ndarray):
        return {"value": value}
    name = f"array_{len(arrays)}"
    if value.size:
        arrays[name] = (f"{name}_index", value.ravel())
    return {"name": name, "shape": value.shape}


def decode_tree(encoded: Any, arrays: xr.Dataset) -> Any:
    """Invert `encode_tree`, with lists for tuples."""
    if isinstance(encoded, list):
        return [decode_tree(item, arrays) for item in encoded]
    if "value" in encoded:
        return encoded["value"]
    if 0 in encoded["shape"]:
        return np.empty(encoded["shape"])
    return arrays[encoded["name"]].to_numpy().reshape(encoded["shape"])


def decode_run(fields: list) -> Run:
    """Return the run whose `fields` were written by `CheckpointFile.save_run`."""
    seed, tuning, states, generator_states, trace, adapted_at = fields
    (blocks, *standardization), transform, ensemble_metric, joint_metric, *schedule = tuning
    generators = [np.random.Generator(np.random.SFC64()) for _ in generator_states]
    for generator, state in zip(generators, generator_states, strict=True):
        generator.bit_generator.state = state
    return Run(
        seed,
        Tuning(
            Proposals(tuple(Proposal(*x) for x in blocks), *standardization),
            Transform(*transform),
            Metric(*ensemble_metric),
            Metric(*joint_metric),
            *schedule,
        ),
        [State(*state) for state in states],
        generators,
        Trace(dict(trace), length=trace[0][1].shape[1]),
        adapted_at,
    )


@dataclass(eq=False)
class CheckpointFile:
    """Saves the sampling of `hierarchy` with `options` to `path`, every few seconds."""

    path: Path
    hierarchy: Hierarchy
    options: SamplerOptions
    run: Run | None = None  # the run to resume
    next_write_time: float = 0.0

    @cached_property
    def settings(self) -> Json:
        """The digests of the fit's settings, which hash all of its data."""
        return describe_settings(self.hierarchy, vars(self.options))

    def save_run(self, run: Run) -> None:
        """Write `run`, unless the last write was recent. A failure does not stop the fit."""
        start_time = time.monotonic()
        if start_time < self.next_write_time:
            return
        generator_states = [generator.bit_generator.state for generator in run.generators]
        trace = [(name, run.trace[name]) for name in run.trace.arrays]
        fields = [run.seed, run.tuning, run.states, generator_states, trace, run.adapted_at]
        fingerprint = compute_component_fingerprint(self.hierarchy, run.states[0].subjects)
        arrays: dict[str, tuple] = {}
        record = {
            CHECKPOINT_KEY: SAMPLER_DIGEST,
            "settings": self.settings,
            "run": encode_tree([fingerprint, *fields], arrays),
        }
        try:
            write_container(self.path, record, {"arrays": xr.Dataset(arrays)})
        except OSError as error:
            warnings.warn(
                f"The checkpoint could not be written ({error}).", DataWarning, stacklevel=1
            )
        seconds = time.monotonic() - start_time
        self.next_write_time = start_time + max(MIN_INTERVAL_SECONDS, seconds / MAX_WRITING_SHARE)

    def restore_run(self, record: Json, arrays: xr.Dataset) -> list[str]:
        """Set `run` from a checkpoint, or return the settings in which it is another fit's."""
        if record[CHECKPOINT_KEY] != SAMPLER_DIGEST:
            return ["version of bayes-models"]
        fingerprint, *fields = decode_tree(record["run"], arrays)
        run = decode_run(fields)
        options = vars(self.options)
        if differences := find_differences(record["settings"], run.seed, self.hierarchy, options):
            return differences
        actual = compute_component_fingerprint(self.hierarchy, run.states[0].subjects)
        if not np.allclose(actual, fingerprint, equal_nan=True, **FINGERPRINT_TOLERANCE):
            return ["model"]
        self.run = run
        return []

    def read_file(self) -> tuple[Posterior | None, list[str]]:
        """Restore any run at `path`. Return any fit that it holds, and the settings that differ."""
        validate_file_target(self.path)
        validate_output_directory(self.path.parent)
        if not self.path.exists():
            return None, []
        content = read_content(self.path)
        with report_damage(self.path):
            record, groups = parse_container(content, self.path)
        if CHECKPOINT_KEY in record:
            return None, self.restore_run(record, groups["arrays"])
        return load_matching_fit(self.path, self.hierarchy, vars(self.options))


def sample_with_checkpoint(
    hierarchy: Hierarchy, options: SamplerOptions, progress: Progress, path: str | PathLike[str]
) -> Posterior:
    """Resume the fit at `path` or start it, and replace the checkpoint with the finished fit."""
    checkpoint = CheckpointFile(Path(path).expanduser(), hierarchy, options)
    saved, differences = checkpoint.read_file()
    if differences:
        raise DataError(
            f"{path} holds a fit with other settings: {', '.join(differences)}. "
            "Give another checkpoint=, or delete that file."
        )
    if saved and not saved.sampling.is_interrupted:
        return saved
    posterior = sample_posterior(hierarchy, options, progress, checkpoint)
    if not posterior.sampling.is_interrupted:
        try:
            save_posterior(posterior, checkpoint.path)
        except OSError as error:
            message = f"The finished fit could not be saved ({error}). Save it with fit.save()."
            warnings.warn(message, DataWarning, stacklevel=4)
    return posterior
