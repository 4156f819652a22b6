"""Notes that accompany a result. The program reads their kind, and never their text."""

from collections.abc import Iterable
from enum import StrEnum
from typing import Self


class NoteKind(StrEnum):
    """The role of a note. Saved fits store these values."""

    NOT_CONVERGED = "not_converged"
    WARNING = "warning"
    SIMULATED = "simulated"
    EXCLUSION = "exclusion"
    # A note of this kind lists the estimates that are medians.
    POINT_ESTIMATE = "point_estimate"
    CAPTION = "caption"
    INFO = "info"


class Note(str):
    """A sentence with a `kind`, and a `brief` form for captions and exported columns.

    A warning's text starts with its `heading`, which is empty for other notes.
    The class is a `str`, so that pandas can print, compare and serialise it in `attrs`.
    """

    kind: NoteKind
    brief: str
    heading: str

    def __new__(
        cls, text: str, kind: NoteKind = NoteKind.INFO, brief: str = "", heading: str = ""
    ) -> Self:
        note = super().__new__(cls, text)
        note.kind = kind
        note.brief = brief or str(text)
        note.heading = heading
        return note


SIMULATED_NOTE = Note("These data are simulated.", NoteKind.SIMULATED)


def to_note(text: str) -> Note:
    """Return `text` as a `Note`. Plain text has the kind INFO."""
    return text if isinstance(text, Note) else Note(text)


def make_warning(text: str, kind: NoteKind = NoteKind.WARNING, brief: str = "") -> Note:
    """Return a warning, which is shown above its table. A figure shows `brief`, if there is one."""
    return Note(f"WARNING: {text}", kind, f"WARNING: {brief or text}", heading="WARNING")


def make_convergence_warning(text: str) -> Note:
    """Return a warning that an estimate comes from chains that have not converged."""
    heading = "NOT CONVERGED"
    return Note(f"{heading}: {text}", NoteKind.NOT_CONVERGED, brief=heading, heading=heading)


def make_caption(text: str, brief: str = "") -> Note:
    """Return the note that says what a table shows. A figure of the table uses `brief`."""
    return Note(text, NoteKind.CAPTION, brief)


def make_exclusion(description: str) -> Note:
    """Return a note on excluded subjects, whose count, reason and IDs `description` gives."""
    return Note(f"Excluded {description}", NoteKind.EXCLUSION, description)


def select_notes(notes: Iterable[str], *kinds: NoteKind) -> list[Note]:
    """Return the `notes` that have one of the `kinds`."""
    return [note for note in map(to_note, notes) if note.kind in kinds]


def is_warning(note: str) -> bool:
    """Return whether `note` is a warning of either kind."""
    return to_note(note).kind in (NoteKind.NOT_CONVERGED, NoteKind.WARNING)


def is_simulated(notes: Iterable[str]) -> bool:
    """Return whether `notes` say that the data are simulated."""
    return bool(select_notes(notes, NoteKind.SIMULATED))


def get_caption(notes: Iterable[str]) -> str:
    """Return the brief form of the captions among `notes`."""
    return " ".join(note.brief for note in select_notes(notes, NoteKind.CAPTION))


def add_source_name(note: str, name: str) -> Note:
    """Return `note` with the `name` of the model or parameter that it concerns."""
    note = to_note(note)
    if not note.heading:
        return Note(f"{name}: {note}", note.kind)
    heading = f"{note.heading} ({name})"
    brief = heading + note.brief.removeprefix(note.heading)
    return Note(heading + note.removeprefix(note.heading), note.kind, brief, heading)
