"""Fitting of several models to one data set, with saved fits and a report."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Literal

from ..api.compare import compare, find_common_outcomes, report
from ..api.results import Fit
from ..data.dataset import Data
from ..errors import DataError
from ..hierarchy.binding import resolve_parameters
from ..hierarchy.builder import build_hierarchy
from ..hierarchy.spec import Hierarchy
from ..models.base import Model
from ..posterior.assembly import sample_posterior
from ..posterior.contrasts import compute_main_effects
from ..sampling.base import SamplerOptions
from ..storage.checkpoint import CheckpointFile
from ..utils.atomic_write import validate_file_target
from ..utils.messages import format_unknown_name
from ..utils.progress import Progress
from ..utils.types import Json
from .console import print_text
from .saved_fits import (
    get_checkpoint_path,
    get_fit_path,
    get_partial_path,
    load_finished_fit,
    save_with_fallback,
)

# Maps a keyword of `fit`, such as "priors", to its values by parameter name.
type ParameterOptions = Mapping[str, Mapping[str, object]]
# "keep" and "update" reuse a saved fit with the same settings. If the settings differ, "keep"
# raises an error and "update" replaces the fit. "overwrite" replaces every fit.
type ExistingFits = Literal["keep", "update", "overwrite"]


def distribute_options(
    models: Mapping[str, Model], data: Data, parameter_options: ParameterOptions
) -> dict[str, Json]:
    """Return, for each of `models`, the `parameter_options` of its free parameters."""
    free_names = {
        name: set(resolve_parameters(model, data.task, data.rows, data.subjects.index).names)
        for name, model in models.items()
    }
    all_names = set().union(*free_names.values())
    requested_names = set().union(*parameter_options.values())
    if unknown_names := requested_names - all_names:
        raise ValueError(
            format_unknown_name("free parameter", min(unknown_names), sorted(all_names))
        )
    return {
        name: {
            keyword: {key: value for key, value in options.items() if key in free_names[name]}
            for keyword, options in parameter_options.items()
        }
        for name in models
    }


def print_results(fits: dict[str, Fit]) -> None:
    """Print the ranking of `fits`, and the main results of the first."""
    if len(fits) > 1:
        print_text(f"{compare(fits, outcomes=find_common_outcomes(fits))}\n")
    first_fit = next(iter(fits.values()))
    posterior = first_fit.posterior
    tables = [
        table
        for name, (table, _) in compute_main_effects(posterior).items()
        if posterior.quantities[name].headline
    ]
    if posterior.effects.terms:
        tables.append(first_fit.effects())
    print_text("\n\n".join(map(repr, tables or [first_fit.summary()])))


def sample_and_save_fit(
    hierarchy: Hierarchy, options: SamplerOptions, title: str, path: Path
) -> Fit:
    """Sample `hierarchy` and save it at `path`, or at the partial path if it is interrupted."""
    checkpoint = CheckpointFile(get_checkpoint_path(path), hierarchy, options)
    # A checkpoint that is damaged or has other settings is replaced.
    with suppress(DataError):
        checkpoint.read_file()
    if checkpoint.run:
        print_text(f"Resuming from {checkpoint.path}.")
    with Progress(title, options.progress) as progress:
        fit = Fit(sample_posterior(hierarchy, options, progress, checkpoint))
    partial_path = get_partial_path(path)
    if fit.posterior.sampling.is_interrupted:
        save_with_fallback(fit, partial_path)
        print_text(f"The draws so far are in {partial_path}.", is_error=True)
        raise KeyboardInterrupt
    save_with_fallback(fit, path)
    partial_path.unlink(missing_ok=True)
    checkpoint.path.unlink(missing_ok=True)
    return fit


def fit_models(
    models: Mapping[str, Model],
    data: Data,
    output_directory: Path,
    *,
    parameter_options: ParameterOptions,
    population_options: Json,
    sampler_options: Json,
    existing_fits: ExistingFits,
    title: str | None,
    robustness: bool,
) -> None:
    """Validate every model, option and output path, then fit `models` and write the report."""
    print_text(f"{data}\n")
    options = SamplerOptions(**sampler_options)
    model_options = distribute_options(models, data, parameter_options)
    paths = {name: get_fit_path(output_directory, name) for name in models}
    report_path = output_directory / "report.html"
    for path in [*paths.values(), report_path]:
        validate_file_target(path)

    hierarchies = {}
    finished_fits: dict[str, Fit | None] = {}
    for name, model in models.items():
        model_options[name] |= population_options
        hierarchy = hierarchies[name] = build_hierarchy(model, data, **model_options[name])
        ignored_errors = [ValueError] if existing_fits == "update" else []
        if existing_fits != "overwrite":
            with suppress(*ignored_errors):
                finished_fits[name] = load_finished_fit(paths[name], hierarchy, sampler_options)
    is_resuming = any(path.exists() for path in paths.values())
    if existing_fits == "keep" and report_path.exists() and not is_resuming:
        raise ValueError(f"{report_path} exists. Choose another --out, or add --overwrite.")

    fits = {}
    for name, model in models.items():
        fit = finished_fits.get(name)
        if fit is None:
            print_text(f"Fitting {name} ...")
            fit = sample_and_save_fit(hierarchies[name], options, type(model).__name__, paths[name])
        else:
            print_text(f"Skipping {name}: already fitted with the same settings, in {paths[name]}.")
        print_text("\n".join([*fit.diagnostics.notes, ""]))
        fits[name] = fit
    print_results(fits)
    if robustness:
        print_text("\nWriting the report (--no-robustness skips its extra fits) ...")
    print_text(f"\nReport: {report(fits, report_path, title=title, robustness=robustness)}")
