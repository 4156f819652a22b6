"""Conversion of a branch on a mask into lane-wise selections, in Numba's typed SSA form.

Each side of the branch runs if any lane takes it. Its writes to tables are masked, and `select`
merges the two sides' variables where they join. A branch whose sides have other effects, such as
scoring an outcome or leaving a loop, stays as it is, and raises `DivergentBranch` at run time if
its lanes disagree.
"""

import copy
import operator
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import count
from types import FunctionType
from typing import Any

from numba.core import ir, ir_utils, types

from .numba_types.batch import LaneType, Mask, has_any_lane, infer_selection_type, select
from .numba_types.context import ContextType, ParametersType
from .numba_types.state_array import StateArrayType
from .snapshot import get_instructions, iter_code_objects

type Blocks = dict[int, ir.Block]

IMMUTABLE_TYPES = (
    LaneType,
    ParametersType,
    types.Number,
    types.Boolean,
    types.StringLiteral,
    types.UnicodeType,
    types.NoneType,
    types.RangeType,
)
# These methods of `task` do nothing, or raise an error, when a batch is evaluated.
INACTIVE_METHODS = ("record", "write", "random")
STORE_OPCODES = ("STORE_SUBSCR", "STORE_SLICE", "STORE_ATTR")


def find_reachable(blocks: Blocks, start: int, barrier: int | None = None) -> set[int]:
    """Return the labels that `start` reaches without entering the block `barrier`."""
    labels = set()
    pending = [start]
    while pending:
        if (label := pending.pop()) not in labels and label != barrier:
            labels.add(label)
            pending += blocks[label].terminator.get_targets()
    return labels


def iter_phis(block: ir.Block) -> Iterator[ir.Assign]:
    for statement in block.find_insts(ir.Assign):
        if isinstance(statement.value, ir.Expr) and statement.value.op == "phi":
            yield statement


def get_incoming(phi: ir.Assign) -> dict[int, Any]:
    """Return the variable that `phi` takes from each predecessor that defines one."""
    pairs = zip(phi.value.incoming_blocks, phi.value.incoming_values, strict=True)
    return {label: value for label, value in pairs if value is not ir.UNDEFINED}


def set_incoming(phi: ir.Assign, incoming: Mapping[int, Any]) -> None:
    phi.value.incoming_blocks = list(incoming)
    phi.value.incoming_values = list(incoming.values())


def append_value(block: ir.Block, value: Any) -> ir.Var:
    """Assign `value` to a new variable at the end of `block`."""
    variable = block.scope.redefine("$lanes", block.loc)
    block.append(ir.Assign(value, variable, block.loc))
    return variable


def append_call(block: ir.Block, function: Callable, *arguments: ir.Var) -> ir.Var:
    callee = append_value(block, ir.Global(function.__name__, function, block.loc))
    return append_value(block, ir.Expr.call(callee, list(arguments), (), block.loc))


def append_phi(block: ir.Block, incoming: Mapping[int, Any]) -> ir.Var:
    variable = append_value(block, ir.Expr.phi(block.loc))
    set_incoming(block.body[-1], incoming)
    return variable


def merge_returns(blocks: Blocks) -> bool:
    """Give the function one block that returns. Return whether it had several."""
    labels = [label for label, block in blocks.items() if isinstance(block.terminator, ir.Return)]
    if len(labels) < 2:
        return False
    exit_label = max(blocks) + 1
    exit_block = ir.Block(blocks[labels[0]].scope, blocks[labels[0]].loc)
    result = append_phi(exit_block, {label: blocks[label].terminator.value for label in labels})
    result = append_value(exit_block, ir.Expr.cast(result, exit_block.loc))
    exit_block.append(ir.Return(result, exit_block.loc))
    for label in labels:
        blocks[label].body[-1] = ir.Jump(exit_label, exit_block.loc)
    blocks[exit_label] = exit_block
    return True


def remove_unreachable(blocks: Blocks) -> None:
    """Delete unreachable blocks, and give each phi one operand for each remaining predecessor."""
    for label in blocks.keys() - find_reachable(blocks, min(blocks)):
        del blocks[label]
    for label, block in blocks.items():
        predecessors = [x for x in blocks if label in blocks[x].terminator.get_targets()]
        for phi in iter_phis(block):
            incoming = get_incoming(phi)
            set_incoming(phi, {x: incoming.get(x, ir.UNDEFINED) for x in predecessors})


def is_immutable(numba_type: types.Type) -> bool:
    if isinstance(numba_type, types.BaseTuple):
        return all(map(is_immutable, numba_type))
    if isinstance(numba_type, types.Array):
        return not numba_type.mutable
    return isinstance(numba_type, IMMUTABLE_TYPES)


def can_store(function: object, methods: Mapping[str, FunctionType], visited: set) -> bool:
    """Return whether `function`, or anything that it refers to, assigns an element or attribute."""
    if not isinstance(function, FunctionType) or function in visited:
        return False
    visited.add(function)
    references = [cell.cell_contents for cell in function.__closure__ or ()]
    for code_object in iter_code_objects(function.__code__):
        if any(x.opname in STORE_OPCODES for x in get_instructions(code_object)):
            return True
        names = [name for name in code_object.co_names if name not in INACTIVE_METHODS]
        references += [function.__globals__.get(name) for name in names]
        references += [methods.get(name) for name in names]
        # A helper can also be an attribute of a module.
        references += [getattr(x, name, None) for x in references for name in names]
    return any(can_store(reference, methods, visited) for reference in references)


def is_pure_call(call: ir.Expr, typemap: Mapping[str, types.Type]) -> bool:
    callee_type = typemap[call.func.name]
    function = getattr(callee_type, "typing_key", None)
    argument_types = [typemap[x.name] for x in call.list_vars() if x.name != call.func.name]
    if isinstance(callee_type, types.BoundFunction):
        argument_types.append(callee_type.this)
    mutable_types = [x for x in argument_types if not is_immutable(x)]
    if not mutable_types:
        return True
    if not all(isinstance(x, ContextType | StateArrayType) for x in mutable_types):
        return False
    sources = [x.source for x in mutable_types if isinstance(x, ContextType)]
    methods = sources[0].methods if sources else {}
    if isinstance(callee_type, types.BoundFunction):
        name = callee_type.typing_key[1]
        if name in INACTIVE_METHODS:
            return True
        function = methods.get(name)
    return function is len or (
        isinstance(function, FunctionType) and not can_store(function, methods, set())
    )


def can_be_masked(statement: ir.Stmt, typemap: Mapping[str, types.Type]) -> bool:
    """Return whether `statement` has no effect but on a variable or an element of a table."""
    match statement:
        case ir.SetItem() | ir.StaticSetItem():
            return isinstance(typemap[statement.target.name], StateArrayType)
        case ir.Assign(value=ir.Expr(op="call")):
            return is_pure_call(statement.value, typemap)
        case ir.Assign(value=ir.Expr(op="inplace_binop")):
            return is_immutable(typemap[statement.value.lhs.name])
    return isinstance(statement, ir.Assign | ir.Terminator)


@dataclass
class MaskBranch:
    """The branch at the end of block `label`, and the blocks between it and `join_label`."""

    blocks: Blocks
    typemap: Mapping[str, types.Type]
    label: int
    join_label: int

    def __post_init__(self) -> None:
        self.branch = self.blocks[self.label].terminator
        self.new_labels = count(max(self.blocks) + 1)
        self.region = {
            label
            for target in self.branch.get_targets()
            for label in find_reachable(self.blocks, target, self.join_label)
        }
        self.phis = list(iter_phis(self.blocks[self.join_label]))

    def list_definitions(self, labels: set[int]) -> list[str]:
        return [x.target.name for y in sorted(labels) for x in self.blocks[y].find_insts(ir.Assign)]

    def list_merged_variables(self, phi: ir.Assign) -> list[ir.Var]:
        """Return the distinct variables that reach `phi` from either side."""
        labels = self.region | {self.label}
        return list({x.name: x for y, x in get_incoming(phi).items() if y in labels}.values())

    def is_uniform(self, phi: ir.Assign) -> bool:
        """Return whether both sides give `phi` the same variable, defined before the branch."""
        names = [variable.name for variable in self.list_merged_variables(phi)]
        return len(names) < 2 and not set(names) & set(self.list_definitions(self.region))

    def is_convertible(self) -> bool:
        if self.label in self.region:
            return False
        mask_type = self.typemap[self.branch.cond.name]
        merged_types = [
            self.typemap[phi.target.name] for phi in self.phis if not self.is_uniform(phi)
        ]
        outer_names = {
            variable.name
            for label in self.blocks.keys() - self.region
            for statement in self.blocks[label].body
            if not any(statement is phi for phi in self.phis)
            for variable in statement.list_vars()
        }
        return (
            all(infer_selection_type(mask_type, x, x) is not None for x in merged_types)
            and outer_names.isdisjoint(self.list_definitions(self.region))
            and all(
                can_be_masked(x, self.typemap) for y in self.region for x in self.blocks[y].body
            )
        )

    def add_block(self) -> tuple[int, ir.Block]:
        label = next(self.new_labels)
        self.blocks[label] = ir.Block(self.blocks[self.label].scope, self.branch.loc)
        return label, self.blocks[label]

    def append_side(
        self, guard_label: int, entry_label: int, mask: ir.Var
    ) -> tuple[int, list[ir.Var | None]]:
        """End block `guard_label` with a masked copy of the side that starts at `entry_label`.

        Return the label of the block that follows it, and the side's operand for each phi.
        """
        guard = self.blocks[guard_label]
        side = find_reachable(self.blocks, entry_label, self.join_label)
        copy_labels = {label: self.add_block()[0] for label in sorted(side)}
        exit_label, exit_block = self.add_block()
        targets = copy_labels | {self.join_label: exit_label}
        predecessors = copy_labels | {self.label: guard_label}
        if entry_label != self.join_label:
            is_taken = append_call(guard, has_any_lane, mask)
            guard.append(ir.Branch(is_taken, targets[entry_label], exit_label, guard.loc))
        else:
            guard.append(ir.Jump(exit_label, guard.loc))
        variables = {
            name: guard.scope.redefine("$lanes", guard.loc) for name in self.list_definitions(side)
        }

        def map_incoming(phi: ir.Assign, is_entry: bool) -> dict[int, ir.Var]:
            return {
                predecessors[label]: variables.get(variable.name, variable)
                for label, variable in get_incoming(phi).items()
                if label in side or (label == self.label and is_entry)
            }

        for label, copy_label in copy_labels.items():
            block = self.blocks[copy_label]
            phis = list(iter_phis(self.blocks[label]))
            for original in self.blocks[label].body:
                statement = copy.deepcopy(original, {id(guard.scope): guard.scope})
                ir_utils.replace_vars_stmt(statement, variables)
                if any(original is phi for phi in phis):
                    set_incoming(statement, map_incoming(original, label == entry_label))
                elif isinstance(statement, ir.SetItem | ir.StaticSetItem):
                    is_static = isinstance(statement, ir.StaticSetItem)
                    index = statement.index_var if is_static else statement.index
                    element = ir.Expr.getitem(statement.target, index, statement.loc)
                    previous = append_value(block, element)
                    statement.value = append_call(block, select, mask, statement.value, previous)
                elif isinstance(statement, ir.Jump):
                    statement.target = targets[statement.target]
                elif isinstance(statement, ir.Branch):
                    statement.truebr = targets[statement.truebr]
                    statement.falsebr = targets[statement.falsebr]
                block.append(statement)
        operands = [map_incoming(phi, entry_label == self.join_label) for phi in self.phis]
        return exit_label, [append_phi(exit_block, x) if x else None for x in operands]

    def convert(self) -> None:
        mask = self.branch.cond
        self.blocks[self.label].body.pop()
        label, true_values = self.append_side(self.label, self.branch.truebr, mask)
        inverse = append_call(self.blocks[label], operator.not_, mask)
        label, false_values = self.append_side(label, self.branch.falsebr, inverse)
        block = self.blocks[label]
        for phi, if_true, if_false in zip(self.phis, true_values, false_values, strict=True):
            if self.is_uniform(phi):
                merged = next(iter(self.list_merged_variables(phi)), ir.UNDEFINED)
            else:
                merged = append_call(block, select, mask, if_true or if_false, if_false or if_true)
            set_incoming(phi, get_incoming(phi) | {label: merged})
        block.append(ir.Jump(self.join_label, block.loc))
        remove_unreachable(self.blocks)


def find_join(blocks: Blocks, label: int) -> int | None:
    """Return the first block after `label` that every path to the return passes through."""
    exit_labels = {x for x, block in blocks.items() if isinstance(block.terminator, ir.Return)}
    regions = {x: find_reachable(blocks, label, x) for x in find_reachable(blocks, label) - {label}}
    joins = [x for x in sorted(regions) if exit_labels.isdisjoint(regions[x])]
    return min(joins, key=lambda x: len(regions[x]), default=None)


def convert_next_branch(function_ir: ir.FunctionIR, typemap: Mapping[str, types.Type]) -> bool:
    """Convert the innermost convertible branch on a mask, and return whether anything changed.

    A change invalidates `typemap`, and may turn other conditions into masks.
    """
    blocks = function_ir.blocks
    labels = [
        label
        for label, block in blocks.items()
        if isinstance(block.terminator, ir.Branch)
        and isinstance(typemap[block.terminator.cond.name], Mask)
    ]
    if not labels:
        return False
    if merge_returns(blocks):
        return True
    joins = {label: find_join(blocks, label) for label in labels}
    branches = [MaskBranch(blocks, typemap, x, y) for x, y in joins.items() if y is not None]
    for branch in sorted(branches, key=lambda branch: len(branch.region)):
        if branch.is_convertible():
            branch.convert()
            return True
    return False
