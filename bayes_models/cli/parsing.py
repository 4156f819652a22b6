"""Parsers for the values of command-line flags. Importing them loads no numerical library."""

import json
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal

import bayes_models as bm

from ..utils.messages import format_unknown_name

if TYPE_CHECKING:
    from ..utils.types import Json


def parse_pairs(arguments: Sequence[str] | None, flag: str) -> list[tuple[str, str]]:
    """Split each NAME=VALUE of `arguments`. An error message names `flag`."""
    pairs = []
    for argument in arguments or []:
        name, separator, value = argument.partition("=")
        if not separator:
            raise ValueError(f"{flag} takes NAME=VALUE; got {argument!r}.")
        pairs.append((name.strip(), value.strip()))
    return pairs


def parse_json_values(arguments: Sequence[str] | None, flag: str) -> Json:
    """Parse NAME=VALUE `arguments`. A value that is not valid JSON remains a string."""
    values = {}
    for name, text in parse_pairs(arguments, flag):
        try:
            values[name] = json.loads(text.lower() if text in ("True", "False") else text)
        except json.JSONDecodeError:
            values[name] = text
    return values


def parse_multi_values(arguments: Sequence[str] | None, flag: str) -> dict[str, list[str]]:
    """Parse NAME=VALUE `arguments` into a list of values for each name."""
    values: dict[str, list[str]] = {}
    for name, text in parse_pairs(arguments, flag):
        values.setdefault(name, []).append(text)
    return values


def parse_named_options(argument: str, flag: str) -> tuple[str, Json]:
    """Parse NAME or NAME:KEY=VALUE,KEY=VALUE into the name and its options."""
    name, _, options = argument.partition(":")
    return name.strip(), parse_json_values(options.split(",") if options else [], flag)


def parse_model(argument: str) -> bm.Model:
    """Construct the model NAME[:KEY=VALUE,...], or a mixture of several joined by "+".

    A key that is not a setting of the model fixes the parameter of that name, or ties it to the
    parameter that its value names.
    """
    components = re.split(r"\+(?=[A-Za-z])", argument)
    if len(components) > 1:
        return bm.models.Mixture(models=list(map(parse_model, components)))
    name, options = parse_named_options(argument, "--model")
    class_names = {class_name.casefold(): class_name for class_name in bm.models.__all__}
    class_name = class_names.get(re.sub("[-_]", "", name).casefold())
    if class_name is None:
        raise ValueError(format_unknown_name("model", name, bm.models.__all__))
    model_class = getattr(bm.models, class_name)
    setting_names = model_class().settings.keys() - {"fixed", "tied"}
    settings = {key: value for key, value in options.items() if key in setting_names}
    parameters = {key: value for key, value in options.items() if key not in setting_names}
    tied = {key: value for key, value in parameters.items() if str(value).isidentifier()}
    fixed = {key: value for key, value in parameters.items() if key not in tied}
    return model_class(fixed=fixed, tied=tied, **settings)


def parse_confirmations(arguments: Sequence[str] | None) -> dict[str, list[str] | Literal[True]]:
    """Parse --confirm: COLUMN=VALUE confirms that value, and COLUMN confirms every value."""
    pairs = [argument for argument in arguments or [] if "=" in argument]
    columns = [argument.strip() for argument in arguments or [] if "=" not in argument]
    return {**parse_multi_values(pairs, "--confirm"), **dict.fromkeys(columns, True)}
