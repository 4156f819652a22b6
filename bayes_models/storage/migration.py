"""Conversion of the record of an earlier format to the current one."""

import re

from ..utils.types import Json
from .values import encode_value

# This matches the constructor call of a format 1 DeltaRule, whose only setting was `fixed`.
DELTA_RULE_CALL = re.compile(r"\bDeltaRule\((fixed=\{[^}]*\})?\)")
# Format 1 stores the steps of sampling as these sentences.
METROPOLIS_STEP = re.compile(r"The likelihood has spikes in (.+), so the sampler used .+")
RESTART_STEP = re.compile(r"Started again with target_accept ([\d.]+), after ([\d,]+) .+")
EXTENSION_STEP = re.compile(r"Went on to ([\d,]+) draws a chain\.")


def set_initial_value(config: Json) -> bool:
    """Set `initial_value` to 0 in each built-in DeltaRule of `config`, and return True if any."""
    if config["name"] == "DeltaRule" and config["built_in"]:
        config["settings"]["initial_value"] = 0
        return True
    components = config["settings"].get("models", {}) if config["name"] == "Mixture" else {}
    is_changed = [set_initial_value(component) for component in components.values()]
    return any(is_changed)


def format_delta_rule_call(match: re.Match[str]) -> str:
    fixed_argument = f"{match[1]}, " if match[1] else ""
    return f"DeltaRule({fixed_argument}initial_value=0)"


def classify_note(text: str) -> Json:
    """Return a format 1 note, which is plain text, with the kind that its wording shows."""
    if text.startswith("Excluded "):
        return {
            "text": text,
            "kind": "exclusion",
            "brief": text.removeprefix("Excluded "),
            "heading": "",
        }
    kind = "simulated" if text == "These data are simulated." else "info"
    return {"text": text, "kind": kind, "brief": text, "heading": ""}


def parse_sampling_steps(steps: list[str]) -> Json:
    """Return the sampler, restarts and extensions that the format 1 sentences `steps` describe."""
    fields: Json = {
        "sampler": "nuts",
        "metropolis_parameters": [],
        "restarts": [],
        "extensions": [],
    }
    for step in steps:
        if match := METROPOLIS_STEP.fullmatch(step):
            fields["sampler"] = "hmc_gibbs"
            fields["metropolis_parameters"] = match[1].split(", ")
        elif match := RESTART_STEP.fullmatch(step):
            divergence_count = int(match[2].replace(",", ""))
            restart = {"target_accept": float(match[1]), "divergences": divergence_count}
            fields["restarts"].append(restart)
        elif match := EXTENSION_STEP.fullmatch(step):
            draw_count = int(match[1].replace(",", ""))
            fields["extensions"].append({"run": len(fields["restarts"]), "draws": draw_count})
    return fields


def label_single_task(record: Json) -> None:
    """Replace the empty label, which format 1 gives a single task, by the task's name."""
    if "" not in record["studies"]:
        return
    label = record["studies"][""]["task"]["name"]
    for by_label in (record["studies"], record["model"]["recipes"], record["effects"]["slopes"]):
        if "" in by_label:
            by_label[label] = by_label.pop("")


def migrate_format_1(record: Json) -> None:
    """Convert `record` to format 2, in place."""
    label_single_task(record)
    model = record["model"]
    is_changed = [set_initial_value(config) for config in model["recipes"].values()]
    if any(is_changed):
        model["call"] = DELTA_RULE_CALL.sub(format_delta_rule_call, model["call"])
    model["recipes"] = encode_value(model["recipes"])
    record["sampling"] |= parse_sampling_steps(record["sampling"].pop("steps_taken"))
    for task_record in record["studies"].values():
        task_record["task"]["settings"] = encode_value(task_record["task"]["settings"])
        task_record["notes"] = list(map(classify_note, task_record["notes"]))
        task_record["read_options"] = encode_value({})
        task_record["undirected"] = encode_value({})
