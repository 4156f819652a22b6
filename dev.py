"""Run a command in this checkout's virtual environment, which is created if necessary.

    python3 dev.py bayes-models demo
    python3 dev.py pytest

This script runs on Python 3.8 or later. It locates the interpreter that .python-version names, and
modifies nothing outside .venv.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

PROJECT_ROOT = Path(__file__).resolve().parent
VENV_DIRECTORY = PROJECT_ROOT / ".venv"
SCRIPTS_DIRECTORY = VENV_DIRECTORY / ("Scripts" if os.name == "nt" else "bin")
PYTHON_VERSION = (PROJECT_ROOT / ".python-version").read_text().strip()


def iter_interpreter_commands():
    """Yield the command of each candidate interpreter, as a list of arguments."""
    yield [sys.executable]
    yield [f"python{PYTHON_VERSION}"]
    yield ["py", f"-{PYTHON_VERSION}"]
    pyenv_root = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    for path in sorted(pyenv_root.glob(f"versions/{PYTHON_VERSION}*/bin/python"), reverse=True):
        yield [str(path)]


def is_compatible_interpreter(command):
    """Return whether `command` starts an interpreter of `PYTHON_VERSION` that has ensurepip."""
    if not shutil.which(command[0]):
        return False
    script = f"import sys, ensurepip; sys.exit(not sys.version.startswith('{PYTHON_VERSION}.'))"
    return subprocess.run([*command, "-c", script], capture_output=True).returncode == 0


def find_interpreter():
    """Return the command of the first compatible interpreter, or exit if there is none."""
    for command in iter_interpreter_commands():
        if is_compatible_interpreter(command):
            return command
    sys.exit(
        f"bayes-models needs Python {PYTHON_VERSION}, with venv: its libraries have no builds for "
        "a later version yet. Install it from python.org; it can coexist with other versions."
    )


def install_environment():
    """Create .venv and install the project, unless its stamp file matches pyproject.toml."""
    stamp_path = VENV_DIRECTORY / "installed.toml"
    header = f"# {PROJECT_ROOT} {PYTHON_VERSION}\n".encode()
    expected_stamp = header + (PROJECT_ROOT / "pyproject.toml").read_bytes()
    if stamp_path.exists() and stamp_path.read_bytes() == expected_stamp:
        return
    print("Installing into .venv; this takes a minute or two, once.", flush=True)
    venv_python = str(SCRIPTS_DIRECTORY / "python")
    if not is_compatible_interpreter([venv_python]):
        venv_command = [*find_interpreter(), "-m", "venv", "--clear", str(VENV_DIRECTORY)]
        subprocess.run(venv_command, check=True)
    install_command = [venv_python, "-m", "pip", "install", "-q", "-e", ".[dev]"]
    if subprocess.run(install_command, cwd=PROJECT_ROOT).returncode:
        sys.exit("pip install failed; its error message is above.")
    stamp_path.write_bytes(expected_stamp)


def run_command(command_name, arguments):
    """Run `command_name` with the environment's scripts first on PATH, and exit with its status."""
    os.environ["PATH"] = str(SCRIPTS_DIRECTORY) + os.pathsep + os.environ["PATH"]
    executable = shutil.which(command_name)
    if executable is None:
        sys.exit(f"The command {command_name!r} was not found in .venv or on PATH.")
    if os.name == "nt":
        sys.exit(subprocess.call([executable, *arguments]))
    # The command replaces this process, so that it alone receives SIGINT.
    os.execv(executable, [executable, *arguments])


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    install_environment()
    run_command(sys.argv[1], sys.argv[2:])
