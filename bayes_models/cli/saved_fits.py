"""Reuse and saving of the fits in an output directory."""

import re
import tempfile
from collections.abc import Mapping
from pathlib import Path

from ..api.results import Fit
from ..hierarchy.spec import Hierarchy
from ..storage.fit_settings import load_matching_fit
from .console import print_text


def get_fit_path(output_directory: Path, model_name: str) -> Path:
    """Return the path of the fit of `model_name`, with unsafe characters replaced."""
    return output_directory / (re.sub(r"[^\w.-]+", "_", model_name) + ".nc")


def get_partial_path(fit_path: Path) -> Path:
    """Return the path for the draws of an interrupted run of the fit at `fit_path`."""
    return fit_path.with_suffix(".partial.nc")


def get_checkpoint_path(fit_path: Path) -> Path:
    """Return the path from which an unfinished run of the fit at `fit_path` resumes."""
    return fit_path.with_suffix(".checkpoint.nc")


def load_finished_fit(
    path: Path, hierarchy: Hierarchy, sampler_options: Mapping[str, object]
) -> Fit | None:
    """Return the requested fit if `path` holds it, and None if `path` holds no finished fit.

    Raise ValueError if `path` holds anything else.
    """
    if not path.exists():
        return None
    hint = "Choose another --out, or add --overwrite."
    try:
        saved, differences = load_matching_fit(path, hierarchy, sampler_options)
    except ValueError as error:
        raise ValueError(f"{path} exists and cannot be reused: {error} {hint}") from error
    if saved and saved.sampling.is_interrupted:
        return None
    if differences or not saved:
        raise ValueError(
            f"{path} holds a fit with other settings: {', '.join(differences)}. {hint}"
        )
    return Fit(saved)


def save_with_fallback(fit: Fit, path: Path) -> None:
    """Save `fit` at `path`. On failure, save a temporary copy or print a summary; raise OSError."""
    try:
        fit.save(path)
    except KeyboardInterrupt:
        save_with_fallback(fit, path)
        raise
    except OSError as error:
        message = f"The fit could not be saved ({error})."
        try:
            fallback_path = Path(tempfile.mkdtemp(prefix="bayes-models-"), path.name)
            fit.save(fallback_path)
        except OSError as fallback_error:
            print_text(f"{fit.summary().to_string()}\n" + "\n".join(fit.diagnostics.notes))
            raise OSError(
                f"{message} Nor could a temporary copy ({fallback_error}), so its draws are lost "
                f"and its summary is printed. --seed {fit.posterior.sampling.seed} repeats it."
            ) from error
        raise OSError(
            f"{message} It is in {fallback_path} instead: move it to {path}, then run again."
        ) from error
