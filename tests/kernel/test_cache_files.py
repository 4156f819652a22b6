"""The compilation cache handles corruption, concurrent writers, other CPUs and write failures."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest

from bayes_models.kernel import cache_files
from bayes_models.kernel.cache import compile_cached
from bayes_models.kernel.cache_files import ChecksummedCacheFile
from bayes_models.kernel.frozen_source import hash_source_tree


def flip_middle_bit(content):
    corrupted = bytearray(content)
    corrupted[len(corrupted) // 2] ^= 1
    return bytes(corrupted)


CORRUPTIONS = {
    "empty": lambda content: b"",
    "truncated": lambda content: content[: len(content) // 2],
    "garbage": lambda content: np.random.default_rng(0).bytes(len(content)),
    "one bit": flip_middle_bit,
}


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    directory = tmp_path / "numba"
    monkeypatch.setattr("pytensor.link.numba.cache.NUMBA_CACHE_PATH", directory)
    monkeypatch.setattr(cache_files, "NUMBA_CACHE_PATH", directory)
    return directory


def compile_double():
    function = compile_cached("def double(x): return 2 * x", "double", {}, "test")
    assert function(21) == 42
    return function


def run_python(code, **variables):
    command = [sys.executable, "-c", code]
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)


@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_compile_cached_with_corrupt_file_rebuilds_it(cache_directory, corruption):
    compile_double()
    (path,) = cache_directory.iterdir()
    path.write_bytes(CORRUPTIONS[corruption](path.read_bytes()))
    assert not compile_double().stats.cache_hits
    assert compile_double().stats.cache_hits


def test_pytensor_function_with_corrupt_files_rebuilds_them(cache_directory):
    def evaluate_graph():
        x = pt.dscalar()
        return pytensor.function([x], 2 * x, mode="NUMBA")(21.0)

    evaluate_graph()
    paths = list(cache_directory.iterdir())
    for path in paths:
        path.write_bytes(b"damaged")
    assert evaluate_graph() == 42
    assert paths
    assert all(path.read_bytes() != b"damaged" for path in paths)


def test_cache_file_with_concurrent_cpus_separates_entries(tmp_path):
    def round_trip_entry(cpu):
        key = ((numba.float64,), ("x86_64", f"cpu{cpu % 8}", "+avx2"))
        ChecksummedCacheFile(tmp_path, "kernel", 0).save(key, cpu % 8)
        return ChecksummedCacheFile(tmp_path, "kernel", 0).load(key)

    with ThreadPoolExecutor(8) as executor:
        assert list(executor.map(round_trip_entry, range(64))) == [cpu % 8 for cpu in range(64)]


def test_compile_cached_with_entry_of_other_signature_recompiles(cache_directory):
    assert compile_double()(0.25) == 0.5
    first, second = cache_directory.iterdir()
    first.write_bytes(second.read_bytes())
    assert compile_double()(0.25) == 0.5


def test_compile_cached_with_unwritable_directory_names_setting(cache_directory):
    cache_directory.touch()  # Unlike permissions, a file at this path also blocks the root user.
    with pytest.warns(RuntimeWarning, match="PYTENSOR_FLAGS=base_compiledir="):
        compile_double()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["fit", "log_likelihood"])
def test_import_with_unwritable_directory_names_setting(tmp_path, name):
    (tmp_path / "file").touch()
    flags = f"base_compiledir={tmp_path / 'file'}"
    result = run_python(f"from bayes_models import {name}", PYTENSOR_FLAGS=flags)
    assert "PYTENSOR_FLAGS=base_compiledir=" in result.stderr.splitlines()[-1]


@pytest.mark.slow
def test_compile_cached_with_other_cpu_adds_separate_entry(tmp_path):
    code = (
        "from bayes_models.kernel.cache import compile_cached\n"
        "double = compile_cached('def double(x): return 2 * x', 'double', {}, 'test')\n"
        "print(double(21), len(double.stats.cache_hits))"
    )
    flags = {"PYTENSOR_FLAGS": f"base_compiledir={tmp_path}"}
    processes = [flags, flags | {"NUMBA_CPU_NAME": "generic"}, flags]
    outputs = [run_python(code, **variables).stdout.strip() for variables in processes]
    assert outputs == ["42 0", "42 0", "42 1"]


def test_hash_source_tree_with_edited_subpackage_changes(tmp_path):
    (tmp_path / "modes").mkdir()
    hashes = {hash_source_tree(tmp_path)}
    for content in ("x = 1", "x = 2"):
        (tmp_path / "modes" / "scalar.py").write_text(content)
        hashes.add(hash_source_tree(tmp_path))
    assert len(hashes) == 3
