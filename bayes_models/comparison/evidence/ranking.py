"""Ranking of fits of the same data by their marginal likelihoods."""

from collections.abc import Mapping

from scipy.special import softmax

from ...numerics.log_means import LogEstimate
from ...posterior.caveats import collect_caveats
from ...posterior.posterior import Posterior
from ...table import Table
from ...utils.messages import format_list
from ...utils.notes import add_source_name, is_warning, make_caption, make_warning
from .bayes_factors import MAX_RELIABLE_MCSE


def rank_evidence(
    posteriors: Mapping[str, Posterior], estimates: Mapping[str, LogEstimate]
) -> Table:
    """Tabulate the log marginal likelihoods `estimates` of `posteriors`, in descending order."""
    table = Table(list(map(tuple, estimates.values())), list(estimates), ["log_evidence", "mcse"])
    table["log_bf"] = table["log_evidence"] - table["log_evidence"].max()
    table["probability"] = softmax(table["log_evidence"].to_numpy())
    table["converged"] = [not posteriors[x].diagnostics.failed_criteria for x in table.index]
    notes = [
        add_source_name(note, name) if is_warning(note) else note
        for name, posterior in posteriors.items()
        for note in collect_caveats(posterior)
    ]
    if len(imprecise_names := table.index[~(table["mcse"] <= MAX_RELIABLE_MCSE)]):
        notes.append(
            make_warning(
                f"mcse is over {MAX_RELIABLE_MCSE} for {format_list(imprecise_names)}, and may "
                "understate the error. Fit again with more draws=."
            )
        )
    caption = make_caption(
        "log_evidence is the log probability of the data, with all parameters integrated out, so "
        "it depends on the priors. mcse is its Monte Carlo error. log_bf is the log Bayes factor "
        "against the best model, and probability assumes equal prior odds."
    )
    table = table.sort_values("log_evidence", ascending=False).rename_axis("model")
    return table.add_notes(*dict.fromkeys(notes), caption)
