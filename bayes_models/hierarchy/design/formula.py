"""A formula parser that never evaluates a user's text.

Formulaic evaluates its input as Python. It therefore receives only generated aliases for columns
and levels, a few functions, small numbers and operators. Any other token is an error.
"""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from formulaic import Formula, ModelSpec, model_matrix
from formulaic.errors import FormulaicError

from ...errors import DataError, ModelError
from ...utils.labels import normalize_header, normalize_label, to_categorical
from ...utils.messages import format_list, format_unknown_name
from ...utils.types import IndexArray

FUNCTIONS = ("bs", "cr", "poly", "log", "sqrt", "exp")
CONTEXT = {"sqrt": np.sqrt}  # the functions that formulaic does not define
MAX_FORMULA_LENGTH = 1000
MAX_CROSSINGS = 6

# A number is centred, unless it is the argument of a function. C() makes a column a category.
type Usage = Literal["centred", "raw", "category"]
type Term = tuple[str, ...]  # a product of factors


class ColumnUsage(NamedTuple):
    """The column for which an alias stands, and how the formula uses it."""

    column: str
    usage: Usage
    reference: str | None = None  # the level of a category with which the others are compared


@dataclass(frozen=True)
class ParsedFormula:
    """A formula whose columns are replaced by the aliases x0, x1, ..."""

    text: str
    terms: tuple[Term, ...]  # without the intercept
    aliases: dict[str, ColumnUsage]

    def list_aliases(self, factors: Iterable[str]) -> list[str]:
        """Return the distinct aliases in `factors`."""
        return list(dict.fromkeys(re.findall(r"\bx\d+\b", " ".join(factors))))

    def list_columns(self, factors: Iterable[str]) -> list[str]:
        """Return the column of each distinct alias in `factors`."""
        return [self.aliases[alias].column for alias in self.list_aliases(factors)]

    def format_term(self, label: str, levels: Mapping[str, list[str]]) -> str:
        """Return formulaic's column `label` with the original column names and `levels`."""

        def format_alias(match: re.Match[str]) -> str:
            alias, treatment_prefix, level_index = match.groups()
            name = self.aliases[alias].column
            if level_index is None:
                return name
            level = levels[alias][int(level_index)]
            if treatment_prefix:
                return f"{name}: {level} - {levels[alias][0]}"
            return f"{name} = {level}"

        label = label.replace(", constraints='center'", "").replace(":", " × ")
        return re.sub(r"\b(x\d+)(?:\[(T\.)?L(\d+)\])?", format_alias, label)


def make_formula_error(text: object, reason: str) -> ModelError:
    """Return the error that rejects the formula `text` for `reason`."""
    return ModelError(f"In the formula {text!r:.80}: {reason}")


def compile_token_pattern(columns: Collection[str]) -> re.Pattern[str]:
    """Return a pattern that matches one allowed token, preferring the longest of `columns`."""
    unquoted = [name for name in columns if re.fullmatch(r"[^\W\d][\w .]*", name)]
    name = "|".join(
        [r"`[^`]+`", *map(re.escape, sorted(unquoted, key=len, reverse=True)), r"[^\W\d]\w*"]
    )
    # These are the spellings of a reference level in Bambi, patsy, formulaic and R.
    reference = (
        r",\s*(?P<coding>(?:Treatment|contr\.treatment)\(\s*)?(?:(?:reference|ref|base)\s*=\s*)?"
        r"""(?P<reference>"[^"]*"|'[^']*'|-?\d+(?:\.\d+)?|True|False)\s*(?(coding)\)\s*)"""
    )
    return re.compile(
        rf"\s*(?:(?:C|T|relevel)\(\s*(?P<category>{name})\s*(?:{reference})?\)"
        rf"|(?P<call>{'|'.join(FUNCTIONS)})\s*\("
        rf"|(?P<keyword>(?:df|degree)\s*=)|(?P<column>{name})(?!\w)"
        r"|(?P<number>\d{1,2}(?:\.\d{1,6})?(?![\w.]))|(?P<operator>[-+:/(),]|\*(?!\s*\*)))\s*"
    )


def tokenize_formula(
    text: str, columns: Collection[str]
) -> tuple[list[str], dict[str, ColumnUsage]]:
    """Return the tokens of `text` with aliases in place of `columns`, and the aliases."""
    pattern = compile_token_pattern(columns)
    aliases: dict[ColumnUsage, str] = {}
    tokens = []
    call_stack: list[str] = []  # the function of each open parenthesis, or ""
    remainder = text.strip().removeprefix("~").strip()
    while remainder:
        if remainder.startswith("|"):
            raise make_formula_error(
                text,
                "a term such as (1|subject) is not allowed. Each subject already has an "
                "intercept, and a slope for each column that changes between trials, so write "
                "stim for stim + (stim|subject). Other random effects are not supported.",
            )
        if not (match := pattern.match(remainder)):
            raise make_formula_error(
                text,
                f"{remainder[:20]!r} is not allowed. Use columns (in `backticks` if they hold "
                f"punctuation), + * : and {format_list([*FUNCTIONS, 'C'])}. Each subject already "
                "has an intercept and slopes.",
            )
        token = match["category"] or match[match.lastindex or 0]
        remainder = remainder[match.end() :]
        if match["category"] or match["column"]:
            if remainder.startswith("(") and token in ("C", "T", "S", "relevel"):
                raise make_formula_error(
                    text,
                    'write a factor as C(column), or as C(column, Treatment("level")) to choose '
                    "its reference level. Other codings are not supported; contrast() gives the "
                    "difference between any two levels.",
                )
            if remainder.startswith("("):
                reason = format_unknown_name("function", token, [*FUNCTIONS, "C"])
                raise make_formula_error(text, reason)
            usage: Usage = "raw" if any(call_stack) else "centred"
            if match["category"]:
                usage = "category"
            reference = match["reference"] and match["reference"].strip("'\"")
            column_usage = ColumnUsage(find_column(token, columns), usage, reference)
            token = aliases.setdefault(column_usage, f"x{len(aliases)}")
        elif match.lastgroup == "call":
            call_stack.append(token)
            token += "("
        elif token == "(":
            call_stack.append("")
        elif token == ")" and call_stack:
            # Without the constraint, a natural spline would span the intercept.
            token = ", constraints='center')" if call_stack.pop() == "cr" else token
        tokens.append(token)
    return tokens, {alias: column_usage for column_usage, alias in aliases.items()}


def parse_formula(text: str, columns: Collection[str]) -> ParsedFormula:
    """Parse the formula `text`, which may refer to `columns`."""
    if not isinstance(text, str) or len(text) > MAX_FORMULA_LENGTH:
        raise make_formula_error(
            text,
            f'write it as text of at most {MAX_FORMULA_LENGTH} characters, such as "age + memory".',
        )
    tokens, aliases = tokenize_formula(text, columns)
    if sum(map(tokens.count, "*/")) > MAX_CROSSINGS or tokens.count("(") > MAX_CROSSINGS:
        reason = f"it may have at most {MAX_CROSSINGS} crossings and brackets."
        raise make_formula_error(text, reason)
    try:
        terms = [tuple(x.expr for x in term.factors) for term in Formula(" ".join(tokens))]
    except FormulaicError, SyntaxError, ValueError:
        reason = "it is not well formed. Check its brackets and operators."
        raise make_formula_error(text, reason) from None
    return ParsedFormula(text, tuple(term for term in terms if term != ("1",)), aliases)


def find_column(name: str, columns: Collection[str], keyword: str = "effects=") -> str:
    """Return the one of `columns` that equals `name`, exactly or after normalisation."""
    name = str(name).strip("`")
    if name in columns:
        return name
    matches = [x for x in columns if normalize_header(x) == normalize_header(name)]
    if len(matches) != 1:
        raise DataError(f"{keyword}: {format_unknown_name('column', name, columns)}")
    return matches[0]


def split_left_side(text: object) -> tuple[list[str], object]:
    """Return the names before the tilde of the formula `text`, if any, and the rest of it."""
    if isinstance(text, str) and (match := re.fullmatch(r"([^~`'\"]+)~(.*)", text.strip(), re.S)):
        return [name.strip() for name in match[1].split("+")], match[2].strip()
    return [], text


def find_level(value: object, levels: Sequence[str], column: str) -> int:
    """Return the index of `value` among the `levels` of `column`."""
    labels = [normalize_label(level) for level in levels]
    if normalize_label(value) not in labels:
        raise DataError(format_unknown_name(f"level of {column} called", value, levels))
    return labels.index(normalize_label(value))


def find_levels(column: pd.Series, levels: Sequence[str]) -> IndexArray:
    """Return the index of each label of `column` among `levels`, or -1 if it is missing."""
    labels = to_categorical(column)
    indices = [find_level(label, levels, str(column.name)) for label in labels.categories]
    return np.array([*indices, -1])[labels.codes]


def to_factor(column: pd.Series, reference: str | None) -> pd.Categorical:
    """Return `column` as a categorical whose first level is `reference`, if that is given."""
    factor = to_categorical(column)
    levels = list(factor.categories)
    if reference is not None:
        levels.insert(0, levels.pop(find_level(reference, levels, str(column.name))))
    return factor.reorder_categories(levels)


def encode_levels(levels: pd.Categorical) -> pd.Categorical:
    """Return `levels` with the aliases L0, L1, ... as categories."""
    return levels.rename_categories([f"L{code}" for code in range(len(levels.categories))])


def evaluate_formula(
    parsed: ParsedFormula, spec: str | ModelSpec, frame: pd.DataFrame
) -> pd.DataFrame:
    """Return the design matrix of `spec` on `frame`, whose columns are aliases of `parsed`."""
    try:
        with np.errstate(all="ignore"):
            return model_matrix(spec, frame, context=CONTEXT, na_action="ignore")
    except (FormulaicError, ValueError, TypeError) as error:
        reason = parsed.format_term(str(error.__cause__ or error).replace(":", ";"), {})
        raise ModelError(f"The formula {parsed.text!r} cannot be evaluated ({reason}).") from None
