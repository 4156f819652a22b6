"""`Fit`, the public interface to a posterior."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from os import PathLike
from pathlib import Path

import cloudpickle
import pymc as pm
import xarray as xr

from ..data.dataset import Data
from ..data.joint import JointData
from ..errors import ConvergenceWarning, DataError, ModelError
from ..hierarchy.design.regression import REGRESSION_PRIOR_NOTE
from ..hierarchy.pymc_model import build_pymc_model
from ..hierarchy.spec import SPREAD_NOTE
from ..models.base import Model, build_prior_table
from ..posterior.caveats import collect_caveats, describe_sampling_steps
from ..posterior.contrasts import compute_main_effects, concatenate_contrasts
from ..posterior.free_variables import add_pymc_variables
from ..posterior.posterior import Posterior
from ..posterior.pymc_import import import_posterior
from ..posterior.summaries import build_overview
from ..reporting.evidence import build_evidence_section
from ..reporting.html import write_report
from ..reporting.methods import (
    COMPARISON_SENTENCE,
    PREDICTIVE_CHECK_SENTENCE,
    SENSITIVITY_SENTENCE,
    Methods,
)
from ..reporting.robustness import RobustnessOption, build_robustness_section
from ..reporting.sections import (
    ComparisonSection,
    DataSection,
    FitSection,
    TitledTable,
    build_headlines,
)
from ..storage.netcdf import save_posterior
from ..storage.pickling import load_preserving_classes
from ..table import Table
from ..utils.atomic_write import validate_file_target
from .estimates import EstimatesMixin
from .evaluation import EvaluationMixin
from .evidence import EvidenceMixin
from .robustness import RobustnessMixin


class Fit(EstimatesMixin, EvaluationMixin, EvidenceMixin, RobustnessMixin):
    """Posterior draws of a hierarchical model, with methods that summarise and check them.

    `fit`, `fit_joint` and `load` create it. Its tables are DataFrames that also print their
    scale and any warnings.

    Parameters
    ----------
    posterior : Posterior
        The internal record of the draws, the data and the model.

    Examples
    --------
    >>> isinstance(fit, bm.Fit)
    True
    >>> table = fit.contrast("omega")
    """

    def __init__(self, posterior: Posterior) -> None:
        self.posterior = posterior
        self._scores = {}

    @classmethod
    def from_pymc(cls, pymc_model: pm.Model, idata: xr.DataTree) -> Fit:
        """Create a fit from PyMC's draws of a model that `build` returned, perhaps extended.

        Summaries, contrasts and checks then work as for any fit. If observed variables or
        potentials were added, so that the task is no longer the whole likelihood, then LOO, WAIC,
        Bayes factors, sensitivity, influence and refits are refused.

        Parameters
        ----------
        pymc_model : pymc.Model
            The result of `build`, with any variables that were added inside ``with pymc_model:``.
        idata : xarray.DataTree
            The result of ``pm.sample`` on `pymc_model`.

        Returns
        -------
        Fit
            The fit. Its `idata` also holds the added variables, which `converged` does not cover.

        Raises
        ------
        ModelError
            If `pymc_model` does not come from `build`, or `idata` holds draws of another model.

        Warns
        -----
        ConvergenceWarning
            If the criteria of `fit` are not met, or the chains disagree on an added variable.

        Examples
        --------
        >>> pymc_model = bm.build(bm.models.TwoStepHybrid(), data, "age_group")
        >>> idata = fit.idata  # or pm.sample(model=pymc_model)
        >>> list(bm.Fit.from_pymc(pymc_model, idata).contrast("omega").index)
        ['older - younger']
        """
        fit = cls(import_posterior(pymc_model, idata))
        fit.pymc_model = pymc_model
        if not fit.converged:
            message = fit.posterior.diagnostics.convergence_message
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return fit

    def __getstate__(self) -> tuple[xr.DataTree, bytes]:
        """Pickle code by value, so that a model from a notebook or a script needs no import."""
        caches = ("pymc_model", "_refits")
        attributes = {name: value for name, value in vars(self).items() if name not in caches}
        # The draws stay outside the payload, which would hold a second copy of them.
        attributes["posterior"] = replace(self.posterior, idata=xr.DataTree())
        return self.posterior.idata, cloudpickle.dumps(attributes)

    def __setstate__(self, state: tuple[xr.DataTree, bytes]) -> None:
        idata, payload = state
        vars(self).update(load_preserving_classes(payload))
        self.posterior = replace(self.posterior, idata=idata)

    @property
    def idata(self) -> xr.DataTree:
        """The draws and sampler statistics, for ArviZ and for PyMC's functions on `pymc_model`."""
        return add_pymc_variables(self.posterior.idata, self.posterior)

    @cached_property
    def data(self) -> Data | JointData:
        """A copy of the fitted data; editing it changes no result of this fit.

        For a joint fit, ``.parts`` holds the `Data` of each task by name.
        """
        data = self.posterior.data
        if data.is_joint:
            parts = {label: part.copy() for label, part in data.parts.items()}
            return replace(data, parts=parts, subjects=data.subjects.copy())
        return data.first_part.copy()

    @property
    def model(self) -> Model | dict[str, Model]:
        """The fitted model; for a joint fit, a dictionary of models by task name."""
        bound_models = self.posterior.hierarchy.bound_models
        models = {label: bound_model.model for label, bound_model in bound_models.items()}
        return models if self.posterior.data.is_joint else next(iter(models.values()))

    @cached_property
    def pymc_model(self) -> pm.Model:
        """The PyMC model, in its non-centred parameterisation."""
        return build_pymc_model(self.posterior.hierarchy)

    @property
    def converged(self) -> bool:
        """Whether all group-level variables have R-hat ≤ 1.01 and ESS ≥ 400, with no divergence."""
        return not self.posterior.diagnostics.failed_criteria

    @property
    def diagnostics(self) -> Table:
        """R-hat and ESS of each group-level variable. Its notes list restarts and extensions."""
        posterior = self.posterior
        notes = [
            posterior.diagnostics.convergence_message,
            *collect_caveats(posterior),
            *describe_sampling_steps(posterior.sampling),
        ]
        return Table(posterior.diagnostics.table.copy()).add_notes(*dict.fromkeys(notes))

    @property
    def priors(self) -> Table:
        """The priors that the fit used, with one row for each parameter."""
        model = self.posterior.model
        notes = [model.constructor_repr, SPREAD_NOTE]
        if self.posterior.effects.terms:
            notes.append(REGRESSION_PRIOR_NOTE)
        if model.correlated:
            notes.append(self.posterior.population.correlations.prior_note)
        if "frequency" in self.posterior.idata["posterior"]:
            notes.append("Shares of strategies are Dirichlet(1).")
        return build_prior_table(model.parameters, model.fixed, notes)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the fit, with its trials and subjects, to one netCDF file that `load` reads.

        Parameters
        ----------
        path : path
            The file to write. An existing file is replaced atomically.

        Raises
        ------
        OSError
            If `path` cannot be written.

        Examples
        --------
        >>> fit.save("fit.nc")
        """
        idata = add_pymc_variables(self.posterior.idata.copy(deep=False), self.posterior)
        save_posterior(replace(self.posterior, idata=idata), path)

    def report(
        self,
        path: str | PathLike[str],
        *,
        title: str | None = None,
        robustness: bool | str | Sequence[str] = True,
    ) -> Path:
        """Write a self-contained HTML report of the contrasts, checks, data and methods.

        Parameters
        ----------
        path : path
            The HTML file to write. An existing file is replaced.
        title : str, optional
            The heading of the page. By default, the name of the data's file.
        robustness : bool, str or sequence of str, default True
            True fits the model again with lapses, and as each of its ``alternatives``, and
            states whether each headline contrast survives. False skips these fits. Labels select
            the variants of `Fit.check_robustness` instead.

        Returns
        -------
        Path
            The file that was written.

        Raises
        ------
        OSError
            If `path` cannot be written.

        Examples
        --------
        >>> fit.report("report.html", title="Ageing study", robustness=False).name
        'report.html'
        """
        fits = {self.posterior.model.constructor_repr: self}
        return write_fit_report(fits, None, path, title, robustness)

    def methods(self) -> str:
        """Describe the model, priors, sampler and convergence for a paper's methods section.

        Returns
        -------
        str
            One paragraph, followed by its references.

        Examples
        --------
        >>> "two_step task" in fit.methods()
        True
        """
        return Methods.from_posterior(self.posterior).text

    def __repr__(self) -> str:
        return repr(build_overview(self.posterior))

    def _repr_html_(self) -> str:
        return build_overview(self.posterior)._repr_html_()


def compute_table_or_reason(fit: Fit, compute_table: Callable[[], Table]) -> Table | str:
    """Return the result of `compute_table`, or the reason why `fit` cannot provide it."""
    if fit.posterior.attached_hierarchy is None:
        return "This fit was opened without its model."
    try:
        return compute_table()
    except (DataError, ModelError) as error:
        return str(error)


def build_fit_section(
    name: str, fit: Fit, is_compared: bool, variants: RobustnessOption
) -> FitSection:
    """Compute the tables that the report shows for `fit`, and for its `variants`."""
    posterior = fit.posterior
    main_effects = compute_main_effects(posterior)
    tables = []
    if main_effects:
        contrasts = concatenate_contrasts(posterior, main_effects, "median", 0.95, at=None)
        tables.append(TitledTable("Contrasts", "contrasts", contrasts))
    if posterior.model.correlated and posterior.attached_hierarchy:
        correlations = fit.correlations()
        tables.append(TitledTable("Correlations", "correlations", correlations))
        if posterior.population.correlations.by_group:
            title = "Differences between the groups' correlations"
            tables.append(TitledTable(title, "correlation_contrasts", correlations.contrasts))
    if posterior.effects.terms:
        tables.append(TitledTable("Effects of covariates", "effects", fit.effects()))
    check = compute_table_or_reason(fit, fit.check)
    sensitivity = compute_table_or_reason(fit, fit.sensitivity)
    headlines = build_headlines(main_effects, posterior.quantities)
    checked_names = [headline.quantity.name for headline in headlines] or list(main_effects)
    robustness = build_robustness_section(fit._refits, checked_names, variants)
    analysis_sentences = []
    if isinstance(check, Table):
        analysis_sentences.append(PREDICTIVE_CHECK_SENTENCE)
    if isinstance(sensitivity, Table):
        analysis_sentences.append(SENSITIVITY_SENTENCE)
    analysis_sentences += robustness.methods_sentences
    if is_compared:
        analysis_sentences.append(COMPARISON_SENTENCE)
    return FitSection(
        name=name,
        headlines=headlines,
        evidence=build_evidence_section(
            posterior, main_effects, [x.quantity.name for x in headlines]
        ),
        robustness=robustness,
        tables=tables,
        summary=fit.summary(),
        overview=build_overview(posterior),
        diagnostics=fit.diagnostics,
        check=check,
        sensitivity=sensitivity,
        priors=fit.priors,
        methods=Methods.from_posterior(posterior, *analysis_sentences),
        versions=posterior.sampling.versions,
    )


def write_fit_report(
    fits: Mapping[str, Fit],
    comparison: ComparisonSection | None,
    path: str | PathLike[str],
    title: str | None,
    robustness: RobustnessOption,
) -> Path:
    """Write the report of `fits`, in their order, to `path`. Only the first has variants."""
    validate_file_target(Path(path).expanduser())
    data = next(iter(fits.values())).posterior.data
    data_section = DataSection(data.source, data.simulated, data.describe())
    fit_sections = [
        build_fit_section(name, fit, comparison is not None, robustness if index == 0 else False)
        for index, (name, fit) in enumerate(fits.items())
    ]
    return write_report(fit_sections, comparison, data_section, title or data.source, path)
