"""The Numba pipeline of a model's functions, which specializes each to its evaluation mode."""

from numba.core import ir, ir_utils
from numba.core.compiler import CompilerBase, DefaultPassBuilder, StateDict
from numba.core.compiler_machinery import FunctionPass, PassManager, register_pass
from numba.core.typed_passes import NopythonTypeInference
from numba.core.untyped_passes import InlineClosureLikes

from .if_conversion import convert_next_branch, remove_unreachable
from .locations import is_user_code
from .numba_types.batch import Batch
from .numba_types.context import ContextType
from .numba_types.dual import Dual


def list_disabled_attributes(numba_type: object, is_user_function: bool) -> tuple[str, ...]:
    """Return the flags that are always false, and the method that does nothing, in a mode."""
    number_type = numba_type.number_type if isinstance(numba_type, ContextType) else None
    if isinstance(number_type, Batch):
        return "simulating", "recording", "record"
    # Pruning can leave a user's variable without a type, and only batches have a fallback.
    if isinstance(number_type, Dual) and not is_user_function:
        return "simulating", "recording", "record", "_is_pointwise"
    return ()


@register_pass(mutates_CFG=True, analysis_only=False)
class PruneDisabledCode(FunctionPass):
    """Prune the branches on flags of `task` that the mode disables, and drop `task.record`.

    The code of simulations and latent values is then neither typed nor compiled.
    """

    _name = "bayes_models_prune_disabled_code"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: StateDict) -> bool:
        function_ir = state.func_ir

        def get_definition(variable: ir.Var) -> object:
            return ir_utils.guard(ir_utils.get_definition, function_ir, variable)

        def get_disabled_attribute(variable: ir.Var) -> str | None:
            """Return the attribute of `task` that `variable` holds, if the mode disables it."""
            match get_definition(variable):
                case ir.Expr(op="getattr") as access:
                    owner = get_definition(access.value)
                    owner_type = state.args[owner.index] if isinstance(owner, ir.Arg) else None
                    names = list_disabled_attributes(owner_type, is_user_code(state.func_id.code))
                    return access.attr if access.attr in names else None
            return None

        for block in function_ir.blocks.values():
            for statement in block.find_insts(ir.Assign):
                match statement.value:
                    case ir.Expr(op="call") as call if get_disabled_attribute(call.func):
                        statement.value = ir.Const(None, statement.loc)
            if isinstance(branch := block.terminator, ir.Branch):
                match get_definition(branch.cond):
                    case ir.Expr(op="call") as call if any(map(get_disabled_attribute, call.args)):
                        block.body[-1] = ir.Jump(branch.falsebr, branch.loc)
        remove_unreachable(function_ir.blocks)
        return True


@register_pass(mutates_CFG=True, analysis_only=False)
class LaneTypeInference(NopythonTypeInference):
    """Infer types, and convert branches on masks until none can be converted."""

    _name = "bayes_models_lane_type_inference"

    def run_pass(self, state: StateDict) -> bool:
        declared_type = state.return_type
        super().run_pass(state)
        while convert_next_branch(state.func_ir, state.typemap):
            state.return_type = declared_type
            super().run_pass(state)
        return True


def replace_pass(pipeline: PassManager, original: type, replacement: type) -> None:
    pipeline.passes = [
        (replacement if compiler_pass is original else compiler_pass, description)
        for compiler_pass, description in pipeline.passes
    ]


class ModelCompiler(CompilerBase):
    def build_pipeline(self) -> PassManager:
        pipeline = DefaultPassBuilder.define_nopython_pipeline(self.state)
        replace_pass(pipeline, NopythonTypeInference, LaneTypeInference)
        pipeline.add_pass_after(PruneDisabledCode, InlineClosureLikes)
        return pipeline

    def define_pipelines(self) -> list[PassManager]:
        pipeline = self.build_pipeline()
        pipeline.finalize()
        return [pipeline]
