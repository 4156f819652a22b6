"""Conversion of nested data, from MATLAB, R or JSON, to one table.

A node is a dict (a structure), a list (a cell array or an array of structures), an array, a
DataFrame, an `UnreadableObject` or a scalar. Each node yields fields, which are named vectors and
scalars. The fields that have one value per trial become the table's columns.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from ..errors import DataError
from ..utils.messages import format_list, format_unknown_name
from .elements import are_numbered_elements, concatenate_elements, find_only_id
from .fields import (
    Field,
    FieldPath,
    build_table,
    format_path,
    get_key,
    get_last_name,
    is_in_table,
    is_practice,
)
from .headers import apply_header
from .limits import validate_shape
from .request import FileTable, TableRequest, number_rows

MAX_MATRIX_COLUMNS = 50
SAMPLE_ELEMENT_COUNT = 8


@dataclass(frozen=True)
class UnreadableObject:
    """A value that the file's library cannot decode."""

    description: str
    remedy: str


def is_empty_node(node: object) -> bool:
    if isinstance(node, dict):
        return all(map(is_empty_node, node.values()))
    if isinstance(node, np.ndarray | pd.DataFrame):
        return not node.size
    return node is None or (isinstance(node, list | str) and not node)


def count_elements(node: object) -> int | None:
    """Return the length of a list or a vector, and None for any other `node`."""
    is_sequence = isinstance(node, list) or (isinstance(node, np.ndarray) and node.ndim == 1)
    return len(node) if is_sequence else None  # type: ignore[arg-type]


def convert_cells(cells: list) -> pd.Series:
    """Return `cells` as a column, in which a container with several values becomes text."""

    def convert_cell(cell: Any) -> object:
        if not isinstance(cell, list | dict | np.ndarray | pd.DataFrame | UnreadableObject):
            return cell
        if is_empty_node(cell) or isinstance(cell, UnreadableObject):
            return None
        if count_elements(cell) == 1:
            return convert_cell(cell[0])
        return str(cell.tolist() if isinstance(cell, np.ndarray) else cell)

    if not set(map(type, cells)) <= {str, int, float, bool, type(None)}:
        cells = list(map(convert_cell, cells))
    return pd.Series(cells, dtype=object).infer_objects()


@dataclass
class TableFinder:
    """The search for the table of `request` in the nodes of the file `file_name`."""

    request: TableRequest
    file_name: str
    notes: list[str] = field(default_factory=list)
    unreadable_objects: dict[str, UnreadableObject] = field(default_factory=dict)
    parents: dict[str, Field] = field(default_factory=dict)  # This has a field of each container.

    def iter_fields(self, path: FieldPath, node: Any, has_id: bool) -> Iterator[Field]:
        """Yield the fields of `node`. `has_id` is True if an outer container names the subject."""
        parent = path[:-1]
        name = get_last_name(path)
        if isinstance(node, UnreadableObject):
            self.unreadable_objects[name] = node
        elif isinstance(node, pd.DataFrame):
            for header, column in node.items():
                yield Field(path, str(header), column.array, path)
        elif isinstance(node, dict):
            yield from self.iter_structure_fields(path, node, has_id)
        elif isinstance(node, list):
            yield from self.iter_list_fields(path, node, has_id)
        elif isinstance(node, np.ndarray) and node.ndim == 2:
            yield from self.iter_matrix_fields(path, node, has_id)
        elif np.ndim(node) < 2 and not is_empty_node(node):
            yield Field(parent, name, node)

    def iter_matrix_fields(
        self, path: FieldPath, matrix: np.ndarray, has_id: bool
    ) -> Iterator[Field]:
        """Yield each column of `matrix`. By default the column choice(:, 1) is named choice1."""
        name = get_last_name(path)
        header = self.request.header
        if header is None and matrix.dtype == object:
            first_row = [cell if isinstance(cell, str) else "" for cell in matrix[0]]
            if self.request.table_keys & set(map(get_key, first_row)):
                header = first_row
                matrix = matrix[1:]
        if header is not None and len(header) in matrix.shape:
            table = pd.DataFrame(matrix if matrix.shape[1] == len(header) else matrix.T)
            if matrix.dtype == object:
                table = table.apply(lambda column: convert_cells(column.tolist()))
            table = apply_header(table, header, self.request.header_keys, self.file_name)
            yield from self.iter_fields(path, table, has_id)
            return
        if get_key(name) in self.request.outcome_keys:
            self.unreadable_objects[name] = UnreadableObject(
                f"a {matrix.shape[0]} by {matrix.shape[1]} matrix whose axis of trials is unknown",
                "Save a vector `subject` beside it, with one ID for each row or column.",
            )
        columns = matrix.T if matrix.shape[0] >= matrix.shape[1] else matrix
        for index, column in enumerate(columns[:MAX_MATRIX_COLUMNS]):
            values = convert_cells(column.tolist()).array if matrix.dtype == object else column
            yield Field(path[:-1], f"{name}{index + 1}", values)

    def iter_list_fields(self, path: FieldPath, elements: list, has_id: bool) -> Iterator[Field]:
        if len(elements) == 1:
            yield from self.iter_fields(path, elements[0], has_id)
        elif self.has_tables(path, elements):
            by_position = dict(enumerate(elements, 1))
            table = self.stack_elements(path, get_last_name(path), by_position, has_id)
            yield from self.iter_fields(path, table, has_id)
        elif elements:
            yield from self.iter_record_fields(path, elements, None)

    def iter_record_fields(
        self, path: FieldPath, cells: list, table_path: FieldPath | None
    ) -> Iterator[Field]:
        """Yield the columns of `cells`, a list with one scalar, vector or dict per trial."""
        parent = path[:-1]
        name = get_last_name(path)
        cell_types = set(map(type, cells))
        if dict in cell_types:
            records = [cell if isinstance(cell, dict) else {} for cell in cells]
            names = dict.fromkeys(chain.from_iterable(records))
            validate_shape(len(records), len(names), self.file_name)
            for key in names:
                column = [record.get(key) for record in records]
                records_path = path if table_path is None else table_path
                yield from self.iter_record_fields((*path, key), column, records_path)
            cells = [None if isinstance(cell, dict) else cell for cell in cells]
            if all(cell is None for cell in cells):
                return
        if UnreadableObject in cell_types:
            unreadable = next(cell for cell in cells if isinstance(cell, UnreadableObject))
            self.unreadable_objects[name] = unreadable
            return
        if cell_types & {list, np.ndarray}:
            lengths = {count_elements(cell) for cell in cells if not is_empty_node(cell)}
            width = lengths.pop() if len(lengths) == 1 else None
            if width and 1 < width <= MAX_MATRIX_COLUMNS:
                rows = [[None] * width if is_empty_node(cell) else cell for cell in cells]
                if self.request.header is not None and len(self.request.header) == width:
                    yield from self.iter_matrix_fields(path, np.array(rows, dtype=object), False)
                    return
                for index in range(width):
                    values = convert_cells([row[index] for row in rows]).array
                    yield Field(parent, f"{name}{index + 1}", values, table_path)
        yield Field(parent, name, convert_cells(cells).array, table_path)

    def iter_structure_fields(self, path: FieldPath, node: dict, has_id: bool) -> Iterator[Field]:
        node = self.split_subject_matrices(node)
        # A variable such as choice{i} has one element for each subject or block.
        list_names = [
            name
            for name, child in node.items()
            if isinstance(child, list) and len(child) > 1 and self.has_tables((*path, name), child)
        ]
        lengths = {len(node[name]) for name in list_names}
        if len(lengths) == 1:
            (length,) = lengths
            names = [name for name, child in node.items() if count_elements(child) == length]
            elements = {
                index + 1: {name: node[name][index] for name in names} for index in range(length)
            }
            node = {name: child for name, child in node.items() if name not in names}
            has_id = has_id or self.has_scalar_id(node)
            stack_path = (*path, list_names[0]) if len(list_names) == 1 else path
            table = self.stack_elements(path, get_last_name(stack_path), elements, has_id)
            yield from self.iter_fields(stack_path, table, has_id)
        elif named_elements := self.find_named_elements(path, node):
            node = {name: child for name, child in node.items() if name not in named_elements}
            has_id = has_id or self.has_scalar_id(node)
            table = self.stack_elements(path, get_last_name(path), named_elements, has_id)
            yield from self.iter_fields(path, table, has_id)
        has_id = has_id or self.has_scalar_id(node)
        for name, child in node.items():
            yield from self.iter_fields((*path, name), child, has_id)

    def split_subject_matrices(self, node: dict) -> dict:
        """Split each matrix of trials into a list of vectors, if a vector of IDs gives the axis."""
        id_counts = {
            count_elements(child)
            for name, child in node.items()
            if get_key(name) in self.request.subject_keys
        }
        matrices = {
            name: child
            for name, child in node.items()
            if isinstance(child, np.ndarray) and child.ndim == 2
        }
        shapes = {
            matrix.shape
            for name, matrix in matrices.items()
            if get_key(name) in self.request.outcome_keys
        }
        if len(shapes) != 1:
            return node
        (shape,) = shapes
        axes = [axis for axis in (0, 1) if shape[axis] in id_counts]
        if len(axes) != 1:
            return node
        return node | {
            name: list(matrix.T if axes[0] else matrix)
            for name, matrix in matrices.items()
            if matrix.shape == shape
        }

    def has_scalar_id(self, node: dict) -> bool:
        """Return whether `node`, or a structure in it, has a scalar that names the subject."""
        return any(
            self.has_scalar_id(child)
            if isinstance(child, dict)
            else np.isscalar(child) and get_key(name) in self.request.subject_keys
            for name, child in node.items()
        )

    def score_fields(self, fields: list[Field]) -> int:
        """Return a score that is positive if `fields` hold a table, and negative for one trial."""
        vector_keys = {get_key(item.name) for item in fields if (item.length or 0) > 1}
        scalar_keys = {get_key(item.name) for item in fields if item.length is None}
        return len(vector_keys & self.request.table_keys) - len(
            (scalar_keys - vector_keys) & self.request.outcome_keys
        )

    def has_tables(self, path: FieldPath, elements: list) -> bool:
        """Return whether each of `elements` is a table of trials, and not a single trial."""
        step = max(1, len(elements) // SAMPLE_ELEMENT_COUNT)
        containers = [
            element
            for element in chain(elements[::step], elements[1::step] if step > 1 else [])
            if isinstance(element, dict | list | np.ndarray | pd.DataFrame)
        ]
        finder = TableFinder(self.request, self.file_name)
        scores = [
            finder.score_fields(list(finder.iter_fields(path, element, has_id=False)))
            for element in containers
        ]
        self.unreadable_objects |= finder.unreadable_objects
        return sum(scores) > 0

    def find_named_elements(self, path: FieldPath, node: dict) -> dict:
        """Return the children of `node` if they are the tables of named subjects or sessions."""
        children = {
            name: child
            for name, child in node.items()
            if isinstance(child, dict | list | pd.DataFrame) or np.ndim(child) == 2
        }
        if len(children) < 2 or self.request.table_name in children:
            return {}
        tables = {
            name: child
            for name, child in children.items()
            if self.has_tables((*path, name), [child])
        }
        subject_ids = [find_only_id(table, self.request) for table in tables.values()]
        is_stack = None not in subject_ids and (
            are_numbered_elements(tables)
            or get_key(get_last_name(path)) in self.request.subject_keys | self.request.session_keys
            or ("" not in subject_ids and len(set(subject_ids)) == len(tables))
        )
        return tables if is_stack and len(tables) > 1 else {}

    def stack_elements(
        self, path: FieldPath, name: str, elements: Mapping[Any, object], has_id: bool
    ) -> pd.DataFrame:
        """Concatenate the tables of `elements`, which are at `path` in the container `name`."""
        tables = {}
        for key, element in elements.items():
            fields = list(self.iter_fields(path, element, has_id))
            if any(get_key(item.name) in self.request.table_keys for item in fields):
                tables[key] = self.assemble_table(fields)
        if skipped_keys := [key for key in elements if key not in tables]:
            self.notes.append(
                f"In {self.file_name}, these elements of {name} have no trials: "
                f"{format_list(skipped_keys)}."
            )
        return concatenate_elements(tables, name, has_id, self.request, self.file_name, self.notes)

    def assemble_table(self, fields: list[Field]) -> pd.DataFrame:
        """Build the table of `fields`, and record the containers that they come from."""
        self.parents |= {format_path(item.parent): item for item in fields}
        return build_table(fields, self.request, self.file_name, self.notes)


def find_table(node: object, request: TableRequest, file_name: str, is_log: bool) -> FileTable:
    """Return the table of `request` in `node`, the contents of the file `file_name`."""
    finder = TableFinder(request, file_name)
    fields = list(finder.iter_fields((), node, has_id=False))
    frame = finder.assemble_table(fields)
    keys = set(map(get_key, frame))
    for name, unreadable in finder.unreadable_objects.items():
        is_requested = get_key(name) in request.header_keys - keys or name == request.table_name
        if is_requested:
            raise DataError(
                f"{file_name}: {name!r} is {unreadable.description}. {unreadable.remedy}"
            )
    if finder.unreadable_objects:
        objects = finder.unreadable_objects.items()
        descriptions = format_list(f"{name!r} is {item.description}" for name, item in objects)
        if not any(
            get_key(item.name) in request.table_keys and not is_practice(item.parent)
            for item in fields
        ):
            remedies = " ".join(dict.fromkeys(item.remedy for _, item in objects))
            raise DataError(
                f"{file_name} has no table of the requested columns in what can be read of it "
                f"({format_list(item.full_name for item in fields) or 'nothing'}), and "
                f"{descriptions}. {remedies}"
            )
        finder.notes.append(f"Not read: {format_list(finder.unreadable_objects)}.")
    table_name = request.table_name
    if table_name and not any(is_in_table(item, table_name) for item in finder.parents.values()):
        raise DataError(f"{file_name}: {format_unknown_name('table', table_name, finder.parents)}")
    return FileTable(number_rows(frame), is_log, finder.notes)
