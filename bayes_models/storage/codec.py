"""The JSON record of a saved fit.

Every key is a literal, so that renaming a field does not change the format. A change of a key or
of its meaning needs a new format number, and a step in `migration.py`.
"""

from ..hierarchy.design.effects import Effects, RegressionTerm
from ..hierarchy.slopes import Slope
from ..models.parameters import Parameter, Prior
from ..posterior.metadata import Extension, ModelMetadata, Restart, SamplingMetadata
from ..utils.notes import Note, NoteKind
from ..utils.types import FloatArray, Json
from .values import decode_value, encode_value


def encode_parameter(parameter: Parameter) -> Json:
    prior = parameter.prior
    return {
        "name": parameter.name,
        "link": parameter.link,
        "meaning": parameter.meaning,
        "prior": {"mean": prior.mean, "sd": prior.sd, "spread": prior.spread},
        "symbol": parameter.symbol,
        "unit": parameter.unit,
        "headline": parameter.headline,
        "alarming": parameter.alarming,
        "implausible": parameter.implausible,
        "per": parameter.per,
    }


def decode_parameter(encoded: Json) -> Parameter:
    prior = encoded["prior"]
    return Parameter(
        name=encoded["name"],
        link=encoded["link"],
        meaning=encoded["meaning"],
        prior=Prior(mean=prior["mean"], sd=prior["sd"], spread=prior["spread"]),
        symbol=encoded["symbol"],
        unit=encoded["unit"],
        headline=encoded["headline"],
        alarming=encoded["alarming"],
        implausible=encoded["implausible"],
        per=encoded["per"],
    )


def encode_model(model: ModelMetadata) -> Json:
    return {
        "call": model.constructor_repr,
        "recipes": encode_value(model.model_configs),
        "fixed": model.fixed,
        "citation": model.citation,
        "remarks": model.remarks,
        "parameters": [encode_parameter(parameter) for parameter in model.parameters],
        "derived": [encode_parameter(parameter) for parameter in model.derived],
        "inputs": model.dependencies,
        "correlated": model.correlated,
        "owners": model.owners,
    }


def decode_model(encoded: Json) -> ModelMetadata:
    return ModelMetadata(
        constructor_repr=encoded["call"],
        model_configs=decode_value(encoded["recipes"]),
        fixed=encoded["fixed"],
        citation=encoded["citation"],
        remarks=encoded["remarks"],
        parameters=tuple(map(decode_parameter, encoded["parameters"])),
        derived=tuple(map(decode_parameter, encoded["derived"])),
        dependencies=encoded["inputs"],
        correlated=encoded["correlated"],
        owners=encoded["owners"],
    )


def copy_sampler_options(options: Json) -> Json:
    """Return the stored keys of `options`, which are public keywords of `fit` and so stable."""
    keys = ("draws", "tune", "chains", "cores", "target_accept", "seed", "progress")
    return {key: options[key] for key in keys}


def encode_sampling(sampling: SamplingMetadata) -> Json:
    return {
        "sampler": sampling.sampler,
        "metropolis_parameters": list(sampling.metropolis_parameters),
        "seed": sampling.seed,
        "tune": sampling.tune,
        "target_accept": sampling.target_accept,
        "seconds": sampling.seconds,
        "interrupted": sampling.is_interrupted,
        "restarts": [
            {"target_accept": restart.target_accept, "divergences": restart.divergence_count}
            for restart in sampling.restarts
        ],
        "extensions": [
            {"run": extension.run_index, "draws": extension.draw_count}
            for extension in sampling.extensions
        ],
        "versions": sampling.versions,
        "requested": copy_sampler_options(sampling.requested_options),
    }


def decode_sampling(encoded: Json) -> SamplingMetadata:
    return SamplingMetadata(
        sampler=encoded["sampler"],
        metropolis_parameters=tuple(encoded["metropolis_parameters"]),
        seed=encoded["seed"],
        tune=encoded["tune"],
        target_accept=encoded["target_accept"],
        seconds=encoded["seconds"],
        is_interrupted=encoded["interrupted"],
        restarts=tuple(Restart(x["target_accept"], x["divergences"]) for x in encoded["restarts"]),
        extensions=tuple(Extension(x["run"], x["draws"]) for x in encoded["extensions"]),
        versions=encoded["versions"],
        requested_options=copy_sampler_options(encoded["requested"]),
    )


def encode_note(note: Note) -> Json:
    return {
        "text": str(note),
        "kind": note.kind.value,
        "brief": note.brief,
        "heading": note.heading,
    }


def decode_note(encoded: Json) -> Note:
    return Note(encoded["text"], NoteKind(encoded["kind"]), encoded["brief"], encoded["heading"])


def encode_slope(slope: Slope) -> Json:
    return {
        "parameter": slope.parameter,
        "predictor": slope.predictor,
        "size": slope.size,
        "factor": slope.factor,
        "levels": list(slope.levels),
    }


def decode_slope(encoded: Json) -> Slope:
    return Slope(
        parameter=encoded["parameter"],
        predictor=encoded["predictor"],
        size=encoded["size"],
        factor=encoded["factor"],
        levels=tuple(encoded["levels"]),
    )


def encode_effects(effects: Effects) -> Json:
    """Encode `effects` without the design matrix, which is stored as an array."""
    return {
        "formulas": dict(effects.formulas),
        "terms": [
            {"parameter": term.parameter, "name": term.name, "sd": term.sd}
            for term in effects.terms
        ],
        "slopes": {
            label: [encode_slope(slope) for slope in slopes]
            for label, slopes in effects.slopes.items()
        },
        "notes": list(effects.notes),
    }


def decode_effects(encoded: Json, design: FloatArray) -> Effects:
    return Effects(
        formulas=encoded["formulas"],
        terms=tuple(
            RegressionTerm(parameter=term["parameter"], name=term["name"], sd=term["sd"])
            for term in encoded["terms"]
        ),
        design=design,
        slopes={
            label: [decode_slope(slope) for slope in slopes]
            for label, slopes in encoded["slopes"].items()
        },
        notes=tuple(encoded["notes"]),
    )
