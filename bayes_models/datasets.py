"""Public data sets. They belong to their authors: cite them in anything that uses them."""

import warnings
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Literal

from .data.dataset import Data
from .data.read import read
from .errors import DataError
from .utils.types import Json

__all__ = ["cavanagh2011", "nussenbaum2020", "sro_retest", "wood2005"]

NUSSENBAUM_CITATION = (
    "Data from Nussenbaum, Scheuplein, Phaneuf, Evans & Hartley (2020). Moving developmental "
    "research online: comparing in-lab and web-based studies of model-based reinforcement "
    "learning. Collabra: Psychology, 6(1), 17213."
)
NUSSENBAUM_URL = (
    "https://raw.githubusercontent.com/hartleylabnyu/online_two_step_replication/"
    "f0a561ef15b7b55e1956669cc507a03226e1d269/analysis_code_and_data/data/online/"
)
NUSSENBAUM_FILES = {
    "online_mat_files/online_data_for_matlab.txt": (
        "d9a7f2a55fc4089478688c3995bcfeb5481b206a390dfd137f372aa5118df276"
    ),
    "mbmf_ages.csv": "db13c42dc7b7603075f6aad004ca8e39e9c5fc65a9f8df061ef7339c6951ee11",
}
CAVANAGH_CITATION = (
    "Data from Cavanagh, Wiecki, Cohen, Figueroa, Samanta, Sherman & Frank (2011). Subthalamic "
    "nucleus stimulation reverses mediofrontal influence over decision threshold. Nature "
    "Neuroscience. Distributed with HDDM (Wiecki, Sofer & Frank, 2013), under the BSD licence."
)
CAVANAGH_URL = (
    "https://raw.githubusercontent.com/hddm-devs/hddm/"
    "19feaa9849619931d306094b48d9803ef9c8d0bd/hddm/examples/"
)
CAVANAGH_FILES = {
    "cavanagh_theta_nn.csv": "52193c5a6f7a1712369dfa5d6df10007fa49d8b8d501a0cbc4a3c58046314706"
}
SRO_CITATION = (
    "Data from Eisenberg, Bissett, Enkavi, Li, MacKinnon, Marsch & Poldrack (2019). Uncovering the "
    "structure of self-regulation through data-driven ontology discovery. Nature Communications; "
    "and Enkavi et al. (2019). Large-scale analysis of test-retest reliabilities of "
    "self-regulation measures. PNAS."
)
WOOD_CITATION = (
    "Data from Wood, Busemeyer, Koling, Cox & Davis (2005). Older adults as adaptive decision "
    "makers: evidence from the Iowa Gambling Task. Psychology and Aging. Shared by Steingroever et "
    "al. (2015), Journal of Open Psychology Data. The source has no age groups: the first 90 "
    "people are taken as younger, and the last 63 as older."
)


def add_citation(data: Data, citation: str) -> Data:
    """Return a copy of `data` with `citation` among its notes."""
    return replace(data, notes=(*data.notes, citation))


def download_files(url: str, checksums: dict[str, str]) -> list[Path]:
    """Return the cached files that `checksums` names, downloading absent or corrupt ones."""
    # In a notebook without ipywidgets, pooch's import of tqdm warns.
    with warnings.catch_warnings(action="ignore"):
        import pooch

    cache = pooch.create(
        pooch.os_cache("bayes-models"), url, registry=checksums, env="BAYES_MODELS_DATA"
    )
    paths = []
    for name in checksums:
        try:
            paths.append(Path(cache.fetch(name)))
        except (OSError, ValueError) as error:
            file_names = ", ".join(Path(file).name for file in checksums)
            raise DataError(
                f"Could not download {url}{name}: {error}\nDownload the files manually "
                f"({file_names}) and pass their directory as folder=."
            ) from None
    return paths


def locate_files(
    directory: str | PathLike[str] | None, url: str, checksums: dict[str, str]
) -> list[Path]:
    """Return the paths of the files in `directory`, or download them if it is None."""
    if directory is None:
        return download_files(url, checksums)
    return [Path(directory) / Path(name).name for name in checksums]


def nussenbaum2020(folder: str | PathLike[str] | None = None) -> Data:
    """Load the two-step task of Nussenbaum et al. (2020): 151 subjects aged 8 to 25.

    The authors state no licence.

    Parameters
    ----------
    folder : path, optional
        Directory that holds ``online_data_for_matlab.txt`` and ``mbmf_ages.csv``. By default
        these files (2 MB) are downloaded once, and their checksums are verified.

    Returns
    -------
    Data
        The trials, with ``age`` and ``age_group`` (children, adolescents and adults).

    Raises
    ------
    DataError
        If the download fails, or a file is missing or invalid.

    Examples
    --------
    >>> data = bm.datasets.nussenbaum2020()  # doctest: +SKIP
    """
    trials_path, ages_path = locate_files(folder, NUSSENBAUM_URL, NUSSENBAUM_FILES)
    data = read(
        trials_path,
        task="two_step",
        columns={"subject": "subject_id", "choice1": "choice_1", "choice2": "choice_2"},
        missing={"choice1": 0, "choice2": 0, "state": 0},
        subjects=ages_path,
        age_groups={"children": 0, "adolescents": 13, "adults": 18},
    )
    return add_citation(data, NUSSENBAUM_CITATION)


def cavanagh2011(folder: str | PathLike[str] | None = None, **settings: object) -> Data:
    """Load the choices and response times of Cavanagh et al. (2011): 14 subjects.

    Parameters
    ----------
    folder : path, optional
        Directory that holds ``cavanagh_theta_nn.csv``. By default HDDM's copy is downloaded
        once, and its checksum is verified.
    **settings
        Arguments of `read`, or settings of the `tasks.ChoiceRT` task.

    Returns
    -------
    Data
        The trials, with the columns ``stim``, ``theta`` and ``dbs``.

    Raises
    ------
    DataError
        If the download fails, or the file is missing or invalid.

    Examples
    --------
    >>> data = bm.datasets.cavanagh2011()  # doctest: +SKIP
    """
    (path,) = locate_files(folder or None, CAVANAGH_URL, CAVANAGH_FILES)
    read_options: Json = settings
    return add_citation(read(path, "choice_rt", **read_options), CAVANAGH_CITATION)


def sro_retest(
    folder: str | PathLike[str],
    task: Literal["intertemporal", "two_step"] = "intertemporal",
    **settings: object,
) -> Data:
    """Load one task of the Self-Regulation Ontology retest sample: 151 adults aged 21 to 60.

    The authors state no licence.

    Parameters
    ----------
    folder : path
        Directory that holds ``two_step.csv``, ``intertemporal.csv`` and ``subjects.csv``, as
        the manual's page on public data describes.
    task : {"intertemporal", "two_step"}, default "intertemporal"
        The task to load. The same subjects did both.
    **settings
        Arguments of `read`, or settings of the task.

    Returns
    -------
    Data
        The trials, with unfiltered response times.

    Raises
    ------
    DataError
        If a file is missing or invalid.

    Examples
    --------
    >>> data = bm.datasets.sro_retest("sro_retest", "two_step")  # doctest: +SKIP
    """
    directory = Path(folder)
    read_options: Json = {"subjects": directory / "subjects.csv"}
    if task == "intertemporal":
        read_options |= {"columns": {"rt": "rt_ms"}, "rt_unit": "ms"}
    task_settings: Json = settings
    data = read(directory / f"{task}.csv", task, **read_options, **task_settings)
    return add_citation(data, SRO_CITATION)


def wood2005(folder: str | PathLike[str]) -> Data:
    """Load the Iowa Gambling Task of Wood et al. (2005): 90 younger and 63 older adults.

    The authors state no licence.

    Parameters
    ----------
    folder : path
        Directory that holds ``igt.csv``, as the manual's page on public data describes.

    Returns
    -------
    Data
        The trials as a bandit task, with ``age_group``.

    Raises
    ------
    DataError
        If a file is missing or invalid.

    Examples
    --------
    >>> data = bm.datasets.wood2005("wood2005")  # doctest: +SKIP
    """
    return add_citation(read(Path(folder) / "igt.csv", "bandit"), WOOD_CITATION)
