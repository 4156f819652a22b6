"""The text of the warnings and notes that accompany a fit's results."""

from ..models.parameters import Parameter
from ..sampling.diagnostics import MAX_SUBJECT_R_HAT
from ..utils.messages import format_count, format_list
from ..utils.notes import SIMULATED_NOTE, make_warning
from .metadata import SamplingMetadata
from .posterior import Posterior

HMC_GIBBS_DESCRIPTION = (
    "Hamiltonian Monte Carlo, in turn with Metropolis steps across each person's spikes"
)
MAX_LISTED_SUBJECTS = 20


def describe_range_violations(posterior: Posterior, parameter: Parameter) -> list[str]:
    """Return a warning for each plausibility limit of `parameter` that any subject exceeds."""
    warnings: list[str] = []
    limits = [(parameter.alarming, 1, "over"), (parameter.implausible, -1, "under")]
    for limit, sign, direction in limits:
        if limit is None:
            continue
        estimates = posterior.range_checked_estimates[parameter.name]
        outliers = estimates[sign * estimates > sign * limit].sort_values(ascending=sign < 0)
        if len(outliers):
            labels = (f"{subject} ({value:.2f})" for subject, value in outliers.items())
            subjects = format_list(labels, MAX_LISTED_SUBJECTS)
            threshold = f"{limit:g} {parameter.unit}".strip()
            finding = f"the {parameter.meaning} is {direction} {threshold} for"
            brief = f"{finding} {format_count(len(outliers), 'person', 'people')}."
            warnings.append(make_warning(f"{finding} {subjects}.", brief=brief))
    return warnings


def collect_caveats(posterior: Posterior) -> list[str]:
    """Return the notes that every table, plot and report of `posterior` includes."""
    notes = []
    if posterior.diagnostics.failed_criteria:
        notes.append(posterior.diagnostics.convergence_message)
    if posterior.sampling.is_interrupted:
        draw_count = posterior.idata["posterior"].sizes["draw"]
        notes.append(make_warning(f"sampling was interrupted after {draw_count:,} draws a chain."))
    if (is_unconverged := posterior.is_subject_unconverged).any():
        subjects = format_list(is_unconverged.index[is_unconverged])
        notes.append(
            make_warning(
                f"the chains disagree on {subjects} (R-hat over {MAX_SUBJECT_R_HAT}), "
                "so their own estimates are unreliable."
            )
        )
    for parameter in posterior.model.parameters:
        notes += describe_range_violations(posterior, parameter)
    if posterior.data.simulated:
        notes.append(SIMULATED_NOTE)
    return notes + posterior.model.remarks


def describe_sampling_steps(sampling: SamplingMetadata) -> list[str]:
    """Return sentences on a non-default sampler, and on the restarts and extensions in order."""

    def describe_extensions(run_index: int) -> list[str]:
        extensions = (x for x in sampling.extensions if x.run_index == run_index)
        return [f"Went on to {x.draw_count:,} draws a chain." for x in extensions]

    sentences = []
    if sampling.sampler == "hmc_gibbs":
        names = format_list(sampling.metropolis_parameters)
        sentences.append(
            f"The likelihood has spikes in {names}, so the sampler used {HMC_GIBBS_DESCRIPTION}."
        )
    sentences += describe_extensions(0)
    for run_index, restart in enumerate(sampling.restarts, start=1):
        divergences = format_count(restart.divergence_count, "divergence")
        sentences.append(
            f"Started again with target_accept {restart.target_accept}, after {divergences}."
        )
        sentences += describe_extensions(run_index)
    return sentences
