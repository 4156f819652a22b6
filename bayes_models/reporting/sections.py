"""The content of the HTML report: tables, with the figures that their `plot` methods draw."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import pandas as pd

from ..models.parameters import Parameter
from ..plots.estimates import plot_contrast
from ..plots.style import get_short_warning
from ..posterior.contrasts import ContrastResult
from ..posterior.intervals import find_interval_sign
from ..table import Table, format_interval, get_warnings
from ..utils.notes import NoteKind, is_warning, select_notes, to_note
from .evidence import EvidenceSection
from .methods import Methods
from .robustness import MAX_DESCRIBED_CONTRASTS, RobustnessSection

# Beyond this many contrasts, a figure with a row for each is too long to read.
MAX_PLOTTED_CONTRASTS = 28

type MainEffects = Mapping[str, ContrastResult]


@dataclass(frozen=True, eq=False)
class TitledTable:
    """A table with its heading and the stem of its downloads' file names."""

    title: str
    file_stem: str
    table: Table


@dataclass(frozen=True, eq=False)
class Headline:
    """The group differences in one of a model's headline quantities."""

    quantity: Parameter
    sentences: list[str]
    contrast: Table

    @property
    def has_figure(self) -> bool:
        return len(self.contrast) <= MAX_PLOTTED_CONTRASTS


@dataclass(frozen=True, eq=False)
class FitSection:
    """The results of one fit. If `check` or `sensitivity` is unavailable, it holds the reason."""

    name: str
    headlines: list[Headline]
    evidence: EvidenceSection
    robustness: RobustnessSection
    tables: list[TitledTable]
    summary: Table
    overview: Table
    diagnostics: Table
    check: Table | str
    sensitivity: Table | str
    priors: Table
    methods: Methods
    versions: Mapping[str, str]

    @property
    def convergence_warnings(self) -> Sequence[str]:
        """The notes that say that the chains have not converged."""
        return select_notes(self.diagnostics.notes, NoteKind.NOT_CONVERGED)

    @property
    def warnings(self) -> list[str]:
        """The summary's warnings, which precede the figures in their short form."""
        return get_warnings(self.summary)

    @property
    def omitted_notes(self) -> list[str]:
        """The notes that the tables of estimates omit, because the page shows their full text."""
        return [
            note
            for note in map(to_note, self.summary.notes)
            if note.kind not in (NoteKind.CAPTION, NoteKind.POINT_ESTIMATE)
            and (not is_warning(note) or get_short_warning(note) == note)
        ]


@dataclass(frozen=True, eq=False)
class ComparisonSection:
    """The rankings of several fits."""

    loo: Table
    waic: Table


@dataclass(frozen=True, eq=False)
class DataSection:
    """The description of the fitted data."""

    source: str
    is_simulated: bool
    description: Table

    @property
    def has_exclusions(self) -> bool:
        """Whether any subject was excluded after the data were read."""
        return bool(select_notes(self.description.notes, NoteKind.EXCLUSION))


def describe_contrast(contrast: Table) -> list[str]:
    """Return a sentence for each row of `contrast`, or one count if there are many rows."""
    contrast = contrast.dropna()
    if contrast.empty:
        return ["The formula cannot express these differences, so they are not given."]
    excludes_zero = pd.Series(find_interval_sign(contrast) != 0, contrast.index)
    if len(contrast) > MAX_DESCRIBED_CONTRASTS:
        return [
            f"{excludes_zero.sum()} of the {len(contrast)} differences have an interval that "
            "excludes 0."
        ]
    return [
        f"{label}: {format_interval(*row[['mean', 'lower', 'upper']])}. The interval "
        f"{'excludes' if excludes_zero[label] else 'includes'} 0."
        for label, row in contrast.iterrows()
    ]


def build_headlines(
    main_effects: MainEffects, quantities: Mapping[str, Parameter]
) -> list[Headline]:
    """Return a `Headline` for each of `main_effects` whose quantity has `headline` set."""
    headlines = []
    for name, (table, draws) in main_effects.items():
        quantity = quantities[name]
        if quantity.headline:
            plotter = partial(plot_contrast, table, draws, quantity, "median")
            contrast = table.copy().set_plotter(plotter)
            headlines.append(Headline(quantity, describe_contrast(table), contrast))
    return headlines
