"""Saving and loading of a fit as one netCDF file. docs/saved-fits.md describes the format."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from ..data.dataset import Data
from ..data.groups import Groups
from ..data.joint import JointData
from ..errors import DataError
from ..kernel.trial_matrix import TrialMatrix
from ..models.base import Model
from ..posterior.posterior import Posterior
from ..tasks.base import Task
from ..utils.notes import to_note
from ..utils.types import Json
from .codec import (
    decode_effects,
    decode_model,
    decode_note,
    decode_sampling,
    encode_effects,
    encode_model,
    encode_note,
    encode_sampling,
)
from .container import CHECKPOINT_KEY, parse_container, read_content, report_damage, write_container
from .dataframe_codec import from_dataset, to_dataset
from .rebinding import (
    COMPONENT_FINGERPRINT,
    ByLabel,
    attach_models,
    compute_component_fingerprint,
    create_user_models,
    decode_task,
    encode_task,
    index_by_label,
)
from .values import decode_value, encode_value

TABLE_PREFIX = "table_"


def encode_data(data: Data) -> Json:
    return {
        "task": encode_task(data.task),
        "source": data.source,
        "notes": [encode_note(to_note(note)) for note in data.notes],
        "columns": list(data.rows.names),
        "read_options": encode_value(data.read_options),
        "undirected": encode_value(data.rows.undirected),
    }


def encode_tables(tables: Mapping[str, pd.DataFrame | None]) -> dict[str, xr.Dataset]:
    return {
        TABLE_PREFIX + name: to_dataset(table)
        for name, table in tables.items()
        if table is not None
    }


def encode_data_arrays(data: Data, task_index: int) -> dict[str, xr.Dataset]:
    coded_trials = {
        "values": (("column", "row"), data.rows.values),
        "order": ("row", data.order),
        "starts": ("boundary", data.rows.starts),
    }
    tables = {
        f"trials_{task_index}": data.trials,
        f"subjects_{task_index}": data.subjects,
        f"truth_{task_index}": data.truth,
        f"true_population_{task_index}": data.true_population,
    }
    return {f"coded_trials_{task_index}": xr.Dataset(coded_trials), **encode_tables(tables)}


def decode_data(
    encoded: Json,
    task: Task,
    coded_trials: xr.Dataset,
    tables: Mapping[str, pd.DataFrame],
    task_index: int,
) -> Data:
    trial_matrix = TrialMatrix(
        names=tuple(encoded["columns"]),
        values=coded_trials["values"].to_numpy(),
        starts=coded_trials["starts"].to_numpy(),
        undirected=decode_value(encoded["undirected"]),
    )
    return Data(
        task=task,
        trials=tables[f"trials_{task_index}"],
        subjects=tables[f"subjects_{task_index}"],
        rows=trial_matrix,
        order=coded_trials["order"].to_numpy(),
        source=encoded["source"],
        notes=tuple(map(decode_note, encoded["notes"])),
        truth=tables.get(f"truth_{task_index}"),
        true_population=tables.get(f"true_population_{task_index}"),
        read_options=decode_value(encoded["read_options"]),
    )


def encode_internals(posterior: Posterior) -> xr.Dataset:
    internals = posterior.internals.assign(group=("subject", posterior.groups.group_indices))
    if posterior.effects.terms:
        internals["design"] = ("subject", "term"), posterior.effects.design
    if (
        posterior.attached_hierarchy is not None
        and len(posterior.attached_hierarchy.components) > 1
    ):
        last_draw = posterior.get_stacked_draws("person")[-1]
        values = compute_component_fingerprint(posterior.attached_hierarchy, last_draw)
        internals[COMPONENT_FINGERPRINT] = ("component", "subject"), values
    return internals


def save_posterior(posterior: Posterior, path: str | PathLike) -> None:
    """Write the draws, data and metadata of `posterior` to `path`."""
    data_by_label = posterior.data.parts
    record = {
        "model": encode_model(posterior.model),
        "sampling": encode_sampling(posterior.sampling),
        "effects": encode_effects(posterior.effects),
        "studies": {label: encode_data(data) for label, data in data_by_label.items()},
    }
    groups = {name: node.to_dataset() for name, node in posterior.idata.children.items()}
    groups["internals"] = encode_internals(posterior)
    groups |= encode_tables(
        {"groups": posterior.groups.levels, "subjects": posterior.data.subjects}
    )
    for task_index, data in enumerate(data_by_label.values()):
        groups |= encode_data_arrays(data, task_index)
    write_container(path, record, groups)


def decode_posterior(
    record: Json, groups: dict[str, xr.Dataset], tasks: Mapping[str, Task]
) -> Posterior:
    """Remove the groups that are not ArviZ's from `groups`, and return a fit without its model."""
    tables = {
        name.removeprefix(TABLE_PREFIX): from_dataset(groups.pop(name))
        for name in list(groups)
        if name.startswith(TABLE_PREFIX)
    }
    data_by_label = {}
    for task_index, (label, encoded) in enumerate(record["studies"].items()):
        coded_trials = groups.pop(f"coded_trials_{task_index}")
        data_by_label[label] = decode_data(encoded, tasks[label], coded_trials, tables, task_index)
    internals = groups.pop("internals")
    return Posterior(
        idata=xr.DataTree.from_dict(groups),
        data=JointData(data_by_label, tables["subjects"]),
        groups=Groups(tables["groups"], internals["group"].to_numpy()),
        effects=decode_effects(record["effects"], np.asarray(internals.get("design", []))),
        model=decode_model(record["model"]),
        sampling=decode_sampling(record["sampling"]),
        internals=internals.drop_vars(["group", "design"], errors="ignore"),
        attached_hierarchy=None,
    )


def load_posterior(
    path: str | PathLike, model: ByLabel[Model | type[Model]], task: ByLabel[Task | type[Task]]
) -> Posterior:
    """Read the fit at `path`. `model` and `task` supply any user-defined classes."""
    path = Path(path).expanduser()
    content = read_content(path)
    with report_damage(path):
        record, groups = parse_container(content, path)
        if CHECKPOINT_KEY in record:
            raise DataError(
                f"{path} is the checkpoint of an unfinished fit. Repeat the call or the command "
                "that made it, to resume."
            )
        task_records = record["studies"]
        model_configs = decode_value(record["model"]["recipes"])
        user_models = create_user_models(model, model_configs)
        user_tasks: dict[str, Task | type[Task]] = index_by_label(task, list(task_records), "task")
        tasks = {
            label: decode_task(task_record["task"], user_models.get(label), user_tasks.get(label))
            for label, task_record in task_records.items()
        }
        posterior = decode_posterior(record, groups, tasks)
    return attach_models(posterior, user_models)
