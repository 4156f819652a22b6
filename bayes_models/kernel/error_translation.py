"""Translation of a failure in a model function into a `ModelError` with its source line."""

import inspect
import re
import traceback
from collections.abc import Iterable
from pathlib import Path
from types import FrameType

from numba.core.errors import NumbaError

from ..errors import ModelError
from .checked_compiler import CheckFailure
from .frozen_source import FrozenSource
from .locations import PACKAGE_DIRECTORY, Location, format_location, is_user_code
from .snapshot import get_instructions, iter_code_objects

COMPILATION_HINT = (
    "Inside a model use numbers, loops, `if`, plain helper functions and the functions of `math`. "
    "Keep anything that depends on a parameter in a variable or a task.table, not in a list or an "
    "array, and do not pass it to float() or int()."
)


def make_located_error(locations: list[Location], message: str) -> ModelError:
    """Return an error with `message` at the last of `locations`, preferring user code."""
    if not locations:
        return ModelError(message)
    user_locations = [
        location
        for location in locations
        if not Path(location.filename).is_relative_to(PACKAGE_DIRECTORY)
    ]
    return ModelError(format_location(*(user_locations or locations)[-1]) + message)


def list_model_lines(
    source: FrozenSource, frames: Iterable[tuple[FrameType, int]]
) -> list[Location]:
    """Return the location of each frame that executes one of the model's functions."""
    code_objects = {
        code_object
        for function in source.functions
        for code_object in iter_code_objects(function.__code__)
    }
    return [
        Location(frame.f_code.co_filename, line)
        for frame, line in frames
        if frame.f_code in code_objects
    ]


def list_stack_lines(source: FrozenSource) -> list[Location]:
    """Return the user's lines on the current call stack, outermost first."""
    frames = traceback.walk_stack(inspect.currentframe())
    user_frames = [(frame, line) for frame, line in frames if is_user_code(frame.f_code)]
    return list_model_lines(source, reversed(user_frames))


def list_first_lines(source: FrozenSource) -> list[Location]:
    """Return the first line of each of the user's functions, with the model function last."""
    codes = [function.__code__ for function in reversed(source.user_functions)]
    return [Location(code.co_filename, code.co_firstlineno) for code in codes]


def find_lines(source: FrozenSource, *names: str) -> list[Location]:
    """Return the user's lines that have one of `names` as a string, attribute or global.

    The first occurrence is last, because `make_located_error` reports the last location.
    """
    return [
        Location(code_object.co_filename, instruction.line_number or code_object.co_firstlineno)
        for function in source.user_functions
        for code_object in iter_code_objects(function.__code__)
        for instruction in get_instructions(code_object)
        if instruction.opname in ("LOAD_CONST", "LOAD_ATTR", "LOAD_GLOBAL")
        and instruction.argval in names
    ][::-1]


def make_stack_error(source: FrozenSource, message: str) -> ModelError:
    """Return an error with `message` at the user's innermost line on the current call stack."""
    return make_located_error(list_stack_lines(source), message)


def translate_check_failure(source: FrozenSource, failure: CheckFailure) -> ModelError:
    message, function_index, line_offset = failure.args
    code = source.functions[function_index].__code__
    return make_located_error(
        [Location(code.co_filename, code.co_firstlineno + line_offset)], message
    )


def translate_python_error(source: FrozenSource, error: Exception) -> ModelError:
    locations = list_model_lines(source, traceback.walk_tb(error.__traceback__))
    prefix = "" if isinstance(error, ModelError) else f"{type(error).__name__}: "
    return make_located_error(locations, f"{prefix}{error}")


def translate_numba_error(source: FrozenSource, error: NumbaError) -> ModelError:
    numba_message = re.sub(r"\x1b\[[0-9;]*m", "", str(error))
    filenames = {function.__code__.co_filename for function in source.functions}
    # Numba reports the innermost call first, as "During: ... at FILE (LINE)".
    reported_locations = re.findall(r" at (.+?) \((\d+)\)", numba_message)
    locations = [
        Location(name, int(line))
        for name, line in reversed(reported_locations)
        if name in filenames
    ]
    causes = re.findall(
        r"^\s*((?:Unknown attribute|Untyped global|Cannot unify|Use of unsupported|There is no|"
        r"Invalid use|Cannot infer).*?)(?: of type .*|, defined at .*)?$",
        numba_message,
        flags=re.MULTILINE,
    )
    cause = f" ({causes[0][:160]})" if causes else ""
    locations = locations or list_first_lines(source)
    return make_located_error(locations, f"This cannot be compiled{cause}. {COMPILATION_HINT}")
