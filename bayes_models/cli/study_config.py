"""Simulation studies that are configured by a TOML file of keyword arguments."""

import inspect
import tomllib
from collections.abc import Callable, Mapping
from pathlib import Path

from ..api.arguments import describe_argument
from ..api.fit import load
from ..api.recovery import recover_models, recover_parameters
from ..api.results import Fit
from ..api.studies import calibrate, power
from ..errors import DataError
from ..models.base import Model
from ..readers.parsing import detect_decimal_mark, parse_untyped_column
from ..readers.sources import load_table
from ..simulation.design import Design
from ..table import Table
from ..tasks import resolve_task
from ..utils.messages import format_unknown_name
from ..utils.types import Json

STUDY_FUNCTIONS: dict[str, Callable[..., Table]] = {
    "recovery": recover_parameters,
    "model-recovery": recover_models,
    "calibration": calibrate,
    "power": power,
}
# The command line supplies these arguments, so the file must not.
COMMAND_LINE_OPTIONS = {"folder", "executor", "workers"}


def validate_section(section: object, name: str, required_keys: list[str]) -> Json:
    """Return a copy of the TOML table `section`, which must have the `required_keys`."""
    if not (isinstance(section, Mapping) and set(required_keys) <= section.keys()):
        raise DataError(
            f"[{name}] must be a table with {' and '.join(required_keys)}; "
            f"got {describe_argument(section)}."
        )
    return dict(section)


def parse_design(section: object, directory: Path) -> Design:
    """Construct the [design] `section`. A subject file's path is relative to `directory`."""
    task_settings = validate_section(section, "design", ["task", "people"])
    task = task_settings.pop("task")
    subjects = task_settings.pop("people")
    trial_count = task_settings.pop("trials", None)
    if isinstance(subjects, str):
        column_names = ["subject", "age_group"]
        raw_table = load_table(directory / subjects, column_names, "people")
        raw_table = raw_table.with_canonical_names(column_names, {}, {})
        decimal = detect_decimal_mark(raw_table)
        subjects = raw_table.frame.apply(lambda column: parse_untyped_column(column, decimal, ()))
    return Design(resolve_task(task, task_settings), subjects, trials=trial_count)


def parse_arguments(settings: Json, directory: Path, parse_model: Callable[[str], Model]) -> Json:
    """Return `settings` with models, fits and the design constructed from their descriptions."""

    def resolve_model(value: object) -> Model | Fit:
        text = str(value)
        return load(directory / text) if text.endswith(".nc") else parse_model(text)

    def parse_candidate(name: str, value: object) -> Model | Fit | tuple[Model | Fit, Json]:
        if isinstance(value, str):
            return resolve_model(value)
        section = validate_section(value, f"models.{name}", ["model", "population"])
        return resolve_model(section["model"]), section["population"]

    arguments = dict(settings)
    if "model" in settings:
        arguments["model"] = resolve_model(settings["model"])
    if "models" in settings:
        candidates = dict(settings["models"])
        arguments["models"] = {name: parse_candidate(name, candidates[name]) for name in candidates}
    if "design" in settings:
        arguments["design"] = parse_design(settings["design"], directory)
    return arguments


def run_study_file(path: Path, parse_model: Callable[[str], Model], **run_options: object) -> Table:
    """Run the study that the file at `path` configures. Paths in the file are relative to it."""
    try:
        settings = tomllib.loads(path.read_text("utf-8-sig"))
        study_name = str(settings.pop("study", ""))
        if study_name not in STUDY_FUNCTIONS:
            raise DataError(format_unknown_name("study", study_name, STUDY_FUNCTIONS))
        run_study = STUDY_FUNCTIONS[study_name]
        allowed_names = inspect.signature(run_study).parameters.keys() - COMMAND_LINE_OPTIONS
        if unknown_names := settings.keys() - allowed_names:
            raise DataError(
                format_unknown_name("setting", min(unknown_names), sorted(allowed_names))
            )
        return run_study(**parse_arguments(settings, path.parent, parse_model), **run_options)
    except (ValueError, TypeError) as error:  # A TypeError comes from a value of the wrong type.
        raise DataError(f"{path.name}: {error}") from None
