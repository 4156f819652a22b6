"""A fit's methods paragraph and its references, written from what the fit recorded."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from ..hierarchy.design.regression import REGRESSION_PRIOR_NOTE
from ..hierarchy.spec import SPREAD_NOTE
from ..models.parameters import Parameter
from ..posterior.caveats import HMC_GIBBS_DESCRIPTION
from ..posterior.metadata import SamplingMetadata
from ..posterior.posterior import Posterior
from ..posterior.summaries import format_interval_name
from ..sampling.diagnostics import MAX_SUBJECT_R_HAT
from ..utils.messages import format_count, format_list
from ..utils.notes import NoteKind, select_notes

REFERENCES = {
    "Abril-Pla et al., 2023": "Abril-Pla et al. (2023). PyMC: a modern and comprehensive "
    "probabilistic programming framework in Python. PeerJ Computer Science, 9, e1516.",
    "Hoffman & Gelman, 2014": "Hoffman & Gelman (2014). The No-U-Turn Sampler: adaptively setting "
    "path lengths in Hamiltonian Monte Carlo. Journal of Machine Learning Research, 15.",
    "Kallioinen et al., 2024": "Kallioinen et al. (2024). Detecting and diagnosing prior and "
    "likelihood sensitivity with power-scaling. Statistics and Computing, 34, 57.",
    "Merkle et al., 2019": "Merkle, Furr & Rabe-Hesketh (2019). Bayesian comparison of latent "
    "variable models: conditional versus marginal likelihoods. Psychometrika, 84.",
    "Neal, 2011": "Neal (2011). MCMC using ensembles of states for problems with fast and slow "
    "variables such as Gaussian process regression. arXiv:1101.0387.",
    "Vehtari et al., 2017": "Vehtari et al. (2017). Practical Bayesian model evaluation using "
    "leave-one-out cross-validation and WAIC. Statistics and Computing, 27(5).",
    "Vehtari et al., 2021": "Vehtari et al. (2021). Rank-normalization, folding, and localization: "
    "an improved R-hat for assessing convergence of MCMC. Bayesian Analysis, 16(2).",
    "Wagenmakers et al., 2010": "Wagenmakers, Lodewyckx, Kuriyal & Grasman (2010). Bayesian "
    "hypothesis testing for psychologists: a tutorial on the Savage-Dickey method. Cognitive "
    "Psychology, 60(3).",
}
# The keys are values of `SamplerName`. A placeholder stands for the version of that library.
SAMPLER_DESCRIPTIONS = {
    "ensemble": "the No-U-Turn Sampler (Hoffman & Gelman, 2014) for the population, in turn with "
    "ensemble updates of each person (Neal, 2011)",
    "nuts": "the No-U-Turn Sampler (Hoffman & Gelman, 2014) in nutpie {nutpie}",
    "hmc_gibbs": HMC_GIBBS_DESCRIPTION,
}
AUTHORS_AND_YEAR = re.compile(r"(?:^|\. )(?:After |Density: )?([^.()]+) \((\d{4})\)\.")
PREDICTIVE_CHECK_SENTENCE = (
    "The fit was checked by simulating the study again from the posterior, and comparing the "
    "task's behavioural signatures with those observed."
)
SENSITIVITY_SENTENCE = (
    "Sensitivity to the priors was assessed by power-scaling (Kallioinen et al., 2024)."
)
BAYES_FACTOR_SENTENCE = (
    "An interval that includes 0 is not taken as evidence of absence. Where we give a Bayes "
    "factor, it is the Savage-Dickey density ratio on the link scale (Wagenmakers et al., 2010), "
    "under the priors above and with the tested value's prior half and twice as wide."
)
COMPARISON_SENTENCE = (
    "Models were compared by Pareto-smoothed leave-one-person-out cross-validation (Vehtari et "
    "al., 2017), with each person's own parameters integrated out (Merkle et al., 2019)."
)


def format_series(items: Iterable[str]) -> str:
    """Join `items` with commas and a final "and"."""
    *leading, last = items
    return f"{', '.join(leading)} and {last}" if leading else last


def format_by_value(parameters: Iterable[Parameter], get_value: Callable[[Parameter], str]) -> str:
    """Group `parameters` by `get_value`, as in "logit for alpha and lam; log for beta1"."""
    names_by_value: dict[str, list[str]] = {}
    for parameter in parameters:
        names_by_value.setdefault(get_value(parameter), []).append(parameter.name)
    return "; ".join(f"{x} for {format_series(names)}" for x, names in names_by_value.items())


def describe_exclusions(posterior: Posterior) -> list[str]:
    """Return a sentence for each exclusion that the data's notes record."""
    sentences = []
    for label, data in posterior.data.parts.items():
        opening = (
            f"Before fitting the {label} data" if posterior.data.is_joint else "Before fitting"
        )
        sentences += [
            f"{opening}, we excluded {note.brief}"
            for note in select_notes(data.notes, NoteKind.EXCLUSION)
        ]
    return sentences


def describe_restarts(sampling: SamplingMetadata) -> list[str]:
    """Return sentences on the runs that were discarded, and on an extension of the kept run."""
    # After an interrupted restart, the kept run may be the one before it.
    restarts = [x for x in sampling.restarts if x.target_accept <= sampling.target_accept]
    sentences = [
        f"A run with {format_count(restart.divergence_count, 'divergence')} was discarded, and "
        f"sampling was restarted with a target acceptance of {restart.target_accept}."
        for restart in restarts
    ]
    if any(extension.run_index == len(restarts) for extension in sampling.extensions):
        sentences.append(
            "The chains were extended because they did not meet the convergence criteria after "
            "1,000 draws."
        )
    return sentences


def describe_subject_convergence(posterior: Posterior) -> str:
    """Return a sentence that names every subject whose R-hat exceeds the threshold."""
    subjects = posterior.is_subject_unconverged.index[posterior.is_subject_unconverged]
    if subjects.empty:
        return f"Every person's own parameters had R-hat of at most {MAX_SUBJECT_R_HAT}."
    return (
        f"The chains disagreed (R-hat over {MAX_SUBJECT_R_HAT}) on the parameters of "
        f"{format_count(len(subjects), 'person', 'people')} "
        f"({format_list(subjects, len(subjects))}), whose own estimates are unreliable."
    )


def describe_study(posterior: Posterior) -> list[str]:
    """Return sentences on the model, the data, the exclusions and the fixed parameters."""
    groups = posterior.groups
    model = posterior.model
    trials = format_series(
        f"{format_count(len(data.rows), 'trial')} of the {data.task.name} task"
        for data in posterior.data.parts.values()
    )
    noun = "simulated people" if posterior.data.simulated else "people"
    subjects = f"{len(groups.group_indices):,} {noun}"
    if len(groups.labels) > 1:
        sizes = zip(groups.labels, groups.sizes, strict=True)
        subjects += f" ({'; '.join(f'{label}: {size}' for label, size in sizes)})"
    model_name = model.constructor_repr
    if citations := "; ".join(map(", ".join, AUTHORS_AND_YEAR.findall(model.citation))):
        model_name += f" (after {citations})"
    sentences = [
        f"We fitted {model_name}, as a hierarchical Bayesian model, to {trials} from {subjects}.",
        *describe_exclusions(posterior),
    ]
    if fixed := [f"{name} was fixed at {value:g}" for name, value in model.fixed.items()]:
        sentences.append(f"For everyone, {format_series(fixed)}.")
    return sentences + model.remarks


def describe_priors(posterior: Posterior) -> list[str]:
    """Return sentences on the links, the hyperpriors, the formulas and the correlations."""
    parameters = posterior.model.parameters
    has_groups = len(posterior.groups.labels) > 1
    means = format_by_value(parameters, lambda x: f"Normal({x.prior.mean:.3g}, {x.prior.sd:.3g})")
    sds = format_by_value(parameters, lambda x: f"HalfNormal({x.prior.spread:.3g})")
    links = format_by_value(parameters, lambda x: x.link)
    population = "their group's" if has_groups else "the population's"
    sentences = [
        f"Each person's parameters were normal on a link scale ({links}), with {population} mean "
        "and spread (SD).",
        f"On that scale, {"every group's" if has_groups else 'the'} means had the priors {means}.",
        f"The {'pooled spreads' if has_groups else 'spreads'} had the priors {sds}.",
    ]
    if has_groups:
        sentences.append(SPREAD_NOTE)
    if formulas := [f"{name} ~ {text}" for name, text in posterior.effects.formulas.items()]:
        sentences.append(f"These parameters followed a formula: {'; '.join(formulas)}.")
    if posterior.effects.terms:
        sentences.append(REGRESSION_PRIOR_NOTE)
    if correlated_sets := "; and among ".join(map(format_series, posterior.model.correlated)):
        sentences.append(f"Correlations across people were estimated among {correlated_sets}.")
        sentences.append(posterior.population.correlations.prior_note)
    if "frequency" in posterior.idata["posterior"]:
        sentences.append("Each group's shares of the strategies had a flat Dirichlet prior.")
    return sentences


def describe_pymc_sampling(posterior: Posterior) -> list[str]:
    """Return sentences on draws that the user made with PyMC, whose settings are not recorded."""
    sizes = posterior.idata["posterior"].sizes
    versions = posterior.sampling.versions
    extension = (
        " extended with further terms, to be described here," if posterior.is_extended else ""
    )
    return [
        f"The model was built with bayes-models {versions['bayes-models']},{extension} and sampled "
        f"with PyMC {versions['pymc']} (Abril-Pla et al., 2023): "
        f"{format_count(sizes['chain'], 'chain')} of {sizes['draw']:,} draws."
    ]


def describe_sampling(posterior: Posterior) -> list[str]:
    """Return sentences on the software, the sampler and its settings."""
    sampling = posterior.sampling
    sizes = posterior.idata["posterior"].sizes
    versions = sampling.versions
    sampler = SAMPLER_DESCRIPTIONS[sampling.sampler].format_map(versions)
    sentences = [
        f"The model was built with bayes-models {versions['bayes-models']} and PyMC "
        f"{versions['pymc']} (Abril-Pla et al., 2023), and sampled with {sampler}: "
        f"{format_count(sizes['chain'], 'chain')} of {sizes['draw']:,} draws after "
        f"{sampling.tune:,} of warm-up, with a target acceptance of {sampling.target_accept:g} "
        f"and the seed {sampling.seed}.",
        *describe_restarts(sampling),
    ]
    if sampling.is_interrupted:
        sentences.append("Sampling was interrupted.")
    elif sampling.sampler == "ensemble" and sampling.requested_options["draws"] is None:
        sentences.append("The number of draws was set by checks of convergence during sampling.")
    return sentences


def describe_convergence(posterior: Posterior) -> list[str]:
    """Return sentences on the convergence diagnostics."""
    diagnostics = posterior.diagnostics
    sentences = [
        "Over all group-level quantities, R-hat was at most "
        f"{diagnostics.table['r_hat'].max():.3f} and the bulk and tail effective sample sizes at "
        f"least {int(diagnostics.ess.min()):,} (Vehtari et al., 2021), with "
        f"{format_count(diagnostics.divergence_count, 'divergent transition')}.",
        describe_subject_convergence(posterior),
    ]
    if diagnostics.failed_criteria:
        sentences.append("THE FIT DID NOT CONVERGE, and its numbers should not be reported.")
    return sentences


def describe_bayes_factors(posterior: Posterior) -> list[str]:
    """Return a sentence on the evidence for null hypotheses, if the fit can test any."""
    has_tests = (
        len(posterior.groups.labels) > 1 or posterior.effects.formulas or posterior.model.correlated
    )
    return [BAYES_FACTOR_SENTENCE] if has_tests and not posterior.is_extended else []


@dataclass(frozen=True)
class Methods:
    """A methods paragraph, and the references that it cites."""

    paragraph: str
    references: list[str]

    @classmethod
    def from_posterior(cls, posterior: Posterior, *extra_sentences: str) -> Methods:
        """Describe `posterior`, and append `extra_sentences` on any further analyses."""
        is_imported = posterior.sampling.sampler == "pymc"
        sentences = [
            *describe_study(posterior),
            *describe_priors(posterior),
            *(describe_pymc_sampling if is_imported else describe_sampling)(posterior),
            *describe_convergence(posterior),
            f"We report posterior means, each with its {format_interval_name(0.95)}; where a "
            "heavy tail puts the mean outside that interval, we report the posterior median.",
            *describe_bayes_factors(posterior),
            *extra_sentences,
        ]
        paragraph = " ".join(sentences)
        references = [text for citation, text in REFERENCES.items() if citation in paragraph]
        return cls(paragraph, sorted(filter(None, [posterior.model.citation, *references])))

    @property
    def text(self) -> str:
        return "\n".join([self.paragraph, "", *self.references])
