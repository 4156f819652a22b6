"""Tests of the download, against a local server that serves simulated files."""

import hashlib
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pandas as pd
import pytest

import bayes_models as bm
from bayes_models import datasets


@pytest.fixture
def served_ages_path(tmp_path, monkeypatch, study):
    root = tmp_path / "server"
    trials_path, ages_path = (root / name for name in datasets.NUSSENBAUM_FILES)
    trials_path.parent.mkdir(parents=True)
    headers = {"subject": "subject_id", "choice1": "choice_1", "choice2": "choice_2"}
    study.trials.rename(columns=headers).to_csv(trials_path, index=False)
    ages = pd.DataFrame({"subject_id": study.subjects.index, "age": [10, 15, 20] * 8})
    ages.to_csv(ages_path, index=False)
    checksums = {
        name: hashlib.sha256((root / name).read_bytes()).hexdigest()
        for name in datasets.NUSSENBAUM_FILES
    }
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=root)
    ) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setattr(datasets, "NUSSENBAUM_URL", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setattr(datasets, "NUSSENBAUM_FILES", checksums)
        monkeypatch.setenv("BAYES_MODELS_DATA", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield ages_path
        server.shutdown()


def test_nussenbaum2020_second_call_uses_cache(served_ages_path):
    assert list(bm.datasets.nussenbaum2020().describe()["people"]) == [8, 8, 8]
    served_ages_path.unlink()
    assert datasets.NUSSENBAUM_CITATION in bm.datasets.nussenbaum2020().notes


def test_nussenbaum2020_checksum_mismatch_raises(served_ages_path):
    served_ages_path.write_text(served_ages_path.read_text().replace("15", "16"))
    with pytest.raises(bm.DataError, match="does not match"):
        bm.datasets.nussenbaum2020()


def test_nussenbaum2020_failed_download_suggests_local_directory(served_ages_path):
    served_ages_path.unlink()
    with pytest.raises(bm.DataError, match="pass their directory"):
        bm.datasets.nussenbaum2020()


def test_nussenbaum2020_pinned_checksum_matches_published_file(shared):
    content = (shared / "nussenbaum2020" / "online_data_for_matlab.txt").read_bytes()
    assert hashlib.sha256(content).hexdigest() in datasets.NUSSENBAUM_FILES.values()
