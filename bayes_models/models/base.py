"""The base class of cognitive models: a model function and its parameters."""

import inspect
import keyword
from collections.abc import Callable, Mapping
from dataclasses import field
from typing import ClassVar, Protocol

from ..errors import ModelError
from ..kernel.trial_matrix import TrialMatrix
from ..table import Table
from ..tasks.base import Task
from ..utils.config import FrozenConfig
from ..utils.messages import format_unknown_name
from ..utils.types import BoolArray
from .options import LAPSE, get_ties, resolve_options, validate_ties
from .parameters import Derived, Parameter

# The signature is (p, task), where the type of `task` depends on the model's tasks.
type ModelFunction = Callable[..., None]


class PrettyPrinter(Protocol):
    """The part of IPython's pretty printer that `Model` uses."""

    def text(self, text: str, /) -> None:
        """Append `text` to the output."""


class Model(FrozenConfig):
    """The base class of models. A subclass defines `tasks`, `parameters` and ``run(p, task)``.

    The annotated attributes of a subclass become additional keyword arguments.

    Parameters
    ----------
    fixed : mapping of str to float, optional
        Parameters that have one value, on the natural scale, for all subjects.
    tied : mapping of str to str, optional
        Parameters that equal another parameter within each subject, as in
        ``{"beta2": "beta1"}``. Each is reported as a derived quantity.
    lapse : bool or float, default False
        True adds the parameter ``lapse``, the share of a subject's choices on which every option
        is equally likely. A number fixes that share. It applies to every choice that the model
        scores with ``task.choose``, ``task.choose_among`` or a step that calls them.

    Attributes
    ----------
    tasks : tuple of type
        The task classes that the model applies to.
    citation : str
        The source of the model, which results print.
    spikes : tuple of str
        Parameters along which the likelihood has peaks much narrower than a step of NUTS.

    Raises
    ------
    ModelError
        If `parameters` is invalid, `fixed` or `tied` has an unknown name, or a value is out of
        range.

    Examples
    --------
    >>> class SideBias(bm.Model):
    ...     tasks = (bm.tasks.TwoStep,)
    ...     parameters = (bm.Parameter("bias"),)
    ...
    ...     @staticmethod
    ...     def run(p: bm.tasks.ParameterValues, task: bm.tasks.TwoStepContext) -> None:
    ...         for _ in task:
    ...             task.choice1(p.bias)
    >>> model = SideBias(lapse=True)
    """

    fixed: Mapping[str, float] = field(default_factory=dict)
    tied: Mapping[str, str] = field(default_factory=dict)
    lapse: bool | float = False

    tasks: ClassVar[tuple[type[Task], ...]] = ()
    citation: ClassVar[str] = ""
    spikes: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls) -> None:
        # The keyword's default would silently replace such an attribute on each instance.
        for name in {"tied", "lapse"} & vars(cls).keys() - inspect.get_annotations(cls).keys():
            raise ModelError(
                f"{cls.__name__} cannot have an attribute {name!r}, because every model takes "
                f"{name}=. Rename it, or annotate it to make it a setting of your own."
            )
        super().__init_subclass__()

    def __post_init__(self) -> None:
        object.__setattr__(self, "fixed", dict(self.fixed))
        if ties := get_ties(self):
            object.__setattr__(self, "tied", dict(ties))
        resolve_options(self)
        # Parameters that depend on the data are validated when the model is bound to the data.
        if type(self).parameters_for is Model.parameters_for:
            self.check_parameters(self.parameters)

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        """The model's parameters, including fixed ones."""
        return ()

    @property
    def derived(self) -> tuple[Derived, ...]:
        """The functions of the parameters that are reported with them."""
        return ()

    @property
    def run(self) -> ModelFunction:
        """The model function ``run(p, task)``, which iterates over one subject's trials."""
        raise ModelError(f"{type(self).__name__} needs a function `def run(p, task)`.")

    @property
    def strategies(self) -> dict[str, Model]:
        """The components of a mixture, by name. It is empty for any other model."""
        return {}

    @property
    def alternatives(self) -> dict[str, Model]:
        """Other defensible specifications of this model, by label. By default there are none."""
        return {}

    def parameters_for(self, rows: TrialMatrix) -> tuple[Parameter, ...]:
        """Return the parameters for a data set. Override this if they depend on the design.

        Parameters
        ----------
        rows : TrialMatrix
            The encoded trials.

        Returns
        -------
        tuple of Parameter
            By default, `parameters`.

        Examples
        --------
        >>> parameters = bm.models.TwoStepHybrid().parameters_for(data.rows)
        """
        return self.parameters

    def constants(self, rows: TrialMatrix) -> Mapping[str, float]:
        """Return the values that the model function reads from `p` but that are not estimated.

        Parameters
        ----------
        rows : TrialMatrix
            The encoded trials.

        Returns
        -------
        mapping of str to float
            The constants, by name. By default there are none.

        Examples
        --------
        >>> bm.models.TwoStepHybrid().constants(data.rows)
        {}
        """
        return {}

    def applies_to(self, rows: TrialMatrix) -> Mapping[str, BoolArray]:
        """Return the subjects to whom a parameter applies, if it does not apply to all.

        Parameters
        ----------
        rows : TrialMatrix
            The encoded trials.

        Returns
        -------
        mapping of str to ndarray
            A mask of shape (subject_count,) for each such parameter.

        Examples
        --------
        >>> bm.models.TwoStepHybrid().applies_to(data.rows)
        {}
        """
        return {}

    def objections(self, rows: TrialMatrix) -> Mapping[str, BoolArray]:
        """Find the trials that are valid for the task but invalid for this model.

        Parameters
        ----------
        rows : TrialMatrix
            The encoded trials.

        Returns
        -------
        mapping of str to ndarray
            A mask of shape (trial_count,) for each error message. A message gives the reason and
            the remedy.

        Examples
        --------
        >>> bm.models.TwoStepHybrid().objections(data.rows)
        {}
        """
        return {}

    def describe_fast_response_remedy(self) -> str:
        """Return the advice for a response time that is below the non-decision time.

        Returns
        -------
        str
            The last sentence of the error message.

        Examples
        --------
        >>> remedy = bm.models.DDM(contaminant=0).describe_fast_response_remedy()
        """
        return (
            "Give the model a contaminant above 0, which accounts for fast guesses, or remove "
            "those trials before reading the data."
        )

    def remarks(self, task: Task) -> list[str]:
        """Return the notes that a reader needs to interpret the parameters.

        Parameters
        ----------
        task : Task
            The task of the fitted data.

        Returns
        -------
        list of str
            Sentences that are printed with the results.

        Examples
        --------
        >>> bm.models.StayRegression().remarks(data.task)
        ['Second-stage choices are scored and simulated at chance.']
        """
        return []

    def check_parameters(self, parameters: tuple[Parameter, ...]) -> None:
        """Validate the model's parameters, and `fixed` and `tied` against them.

        Parameters
        ----------
        parameters : tuple of Parameter
            The result of `parameters_for`.

        Raises
        ------
        ModelError
            If there is no parameter, a name is invalid or repeated, or `fixed` or `tied` has an
            invalid entry.

        Examples
        --------
        >>> model = bm.models.TwoStepHybrid()
        >>> model.check_parameters(model.parameters)
        """
        model_name = type(self).__name__
        is_sequence = isinstance(parameters, tuple | list) and len(parameters) > 0
        if not is_sequence or not all(isinstance(item, Parameter) for item in parameters):
            raise ModelError(
                f"{model_name}.parameters must be a list of bm.Parameter; got {parameters!r}."
            )
        options = resolve_options(self)
        if options.has_lapses and any(parameter.name == LAPSE.name for parameter in parameters):
            raise ModelError(f"{model_name} has its own parameter `lapse`, so it takes no lapse=.")
        parameters = options.extend_parameters(parameters)
        names = [parameter.name for parameter in parameters]
        for name in names:
            if not name.isidentifier() or keyword.iskeyword(name):
                raise ModelError(f"{name!r} cannot name a parameter: p.{name} is not Python.")
        names += [quantity.name for quantity in self.derived]
        if duplicates := [name for name in names if names.count(name) > 1]:
            raise ModelError(f"{model_name} defines {duplicates[0]!r} twice.")
        by_name = {parameter.name: parameter for parameter in parameters}
        for name, value in self.fixed.items():
            if name not in by_name:
                raise ModelError(format_unknown_name("parameter", name, by_name))
            by_name[name].validate_values(value, "fixed=")
        validate_ties(self, by_name)

    @property
    def priors(self) -> Table:
        """A table of each parameter's meaning, link and default prior."""
        notes = [self.constructor_repr, *([self.citation] if self.citation else [])]
        options = resolve_options(self)
        parameters = options.extend_parameters(self.parameters)
        table = build_prior_table(parameters, options.fixed, notes)
        for name, source in options.tied.items():
            table.loc[name, ["link", "group mean", "spread"]] = ["", f"tied to {source}", ""]
        return table

    def __str__(self) -> str:
        return repr(self.priors)

    def _repr_pretty_(self, printer: PrettyPrinter, cycle: bool) -> None:
        printer.text(str(self))

    def _repr_html_(self) -> str:
        return self.priors._repr_html_()


def describe_prior(parameter: Parameter) -> dict[str, str]:
    """Return the row of `parameter` in the table of priors."""
    meaning = ", ".join(filter(None, [parameter.meaning, parameter.symbol]))
    if parameter.unit:
        meaning += f" ({parameter.unit})"
    scaling = f" of {parameter.name} × {parameter.per}" if parameter.per else ""
    return {
        "meaning": meaning,
        "link": parameter.link + scaling,
        "group mean": f"Normal({parameter.prior.mean:.3g}, {parameter.prior.sd:.3g})",
        "spread": f"HalfNormal({parameter.prior.spread:.3g})",
    }


def build_prior_table(
    parameters: tuple[Parameter, ...], fixed: Mapping[str, float], notes: list[str]
) -> Table:
    """Return a table with `notes`, and one row for each of `parameters` and of `fixed`."""
    records = {parameter.name: describe_prior(parameter) for parameter in parameters}
    for name, value in fixed.items():
        record = records.get(name, {"meaning": ""})
        records[name] = record | {"link": "", "group mean": f"fixed at {value:g}", "spread": ""}
    table = Table.from_dict(records, orient="index").rename_axis("parameter")
    return table.add_notes(*notes, "Priors are on the link scale, and the same for every group.")
