"""Run the command line as ``python -m bayes_models``."""

from .cli.commands import app

app(prog_name="bayes-models")
