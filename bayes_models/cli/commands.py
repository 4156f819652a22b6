"""The commands and their flags. Numerical libraries are imported only when a command runs."""

from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer
from typer.models import OptionInfo

import bayes_models as bm

from ..utils.atomic_write import validate_output_directory, write_atomically
from .console import configure_streams, print_text, report_errors
from .parsing import (
    parse_model,
    parse_named_options,
    parse_pairs,
)
from .read_call import ReadCall

app = typer.Typer(
    help="Hierarchical Bayesian cognitive models for comparing age groups.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def make_repeatable_option(metavar: str, help_text: str) -> OptionInfo:
    """Declare an option that may occur several times."""
    return typer.Option(metavar=metavar, help=f"{help_text} May be repeated.")


def declare_output_directory(contents: str) -> OptionInfo:
    """Declare the --out option, whose help text names its `contents`."""
    return typer.Option(
        help=f"The directory for {contents}.", callback=lambda path: path.expanduser()
    )


OutOption = Annotated[Path, declare_output_directory("report.html and the saved fits")]
DrawsOption = Annotated[
    int | None, typer.Option(help="Draws for each chain. Default: until converged.")
]
TuneOption = Annotated[int | None, typer.Option(help="Warm-up draws for each chain.")]
ChainsOption = Annotated[int, typer.Option(help="The number of chains.")]
CoresOption = Annotated[int | None, typer.Option(help="How many chains may run at once.")]
SeedOption = Annotated[int | None, typer.Option(help="The same seed gives the same result.")]
RobustnessOption = Annotated[
    bool, typer.Option(help="Whether the report refits with lapses and the model's alternatives.")
]
RepeatedValues = list[str] | None


@app.callback()
def prepare_console() -> None:
    configure_streams()


@app.command("demo")
def run_demo(
    out: OutOption = Path("demo"),
    draws: DrawsOption = None,
    tune: TuneOption = None,
    chains: ChainsOption = 4,
    cores: CoresOption = None,
    seed: SeedOption = 1,
    robustness: RobustnessOption = True,
) -> None:
    """Compare model-based control in a simulated ageing study. Needs no network."""
    with report_errors():
        validate_output_directory(out)
        from .fit_command import fit_models

        data = bm.examples.simulated_two_step()
        models: dict[str, bm.Model] = {
            "hybrid": bm.models.TwoStepHybrid(),
            "model-free": bm.models.TwoStepHybrid(fixed={"omega": 0}),
        }
        print_text("Simulated study: the true median omega is 0.70 (younger) and 0.35 (older).\n")
        fit_models(
            models,
            data,
            out,
            parameter_options={},
            population_options={"group": "age_group"},
            sampler_options=dict(
                draws=draws, tune=tune, chains=chains, cores=cores, target_accept=None, seed=seed
            ),
            existing_fits="update",
            title="A simulated ageing study",
            robustness=robustness,
        )


FileArgument = Annotated[
    str, typer.Argument(help="A file of trials, a directory or a quoted pattern.")
]
TaskOption = Annotated[str, typer.Option(help="The task, such as two_step.")]
SubjectsOption = Annotated[Path | None, typer.Option(help="A table with one row for each subject.")]
ColumnOption = Annotated[
    RepeatedValues, make_repeatable_option("NAME=HEADER", "Such as subject=subject_id.")
]
MissingOption = Annotated[
    RepeatedValues,
    make_repeatable_option("[COLUMN=]CODE", "Such as choice1=0, or 0 for every choice."),
]
ConfirmOption = Annotated[
    RepeatedValues, make_repeatable_option("COLUMN[=VALUE]", "Genuine values, such as score=99.")
]
AgeGroupOption = Annotated[
    RepeatedValues, make_repeatable_option("NAME=LOWEST_AGE", "Such as older=60.")
]
WhereOption = Annotated[
    RepeatedValues,
    make_repeatable_option("COLUMN[!]=VALUE", "The rows to keep, such as phase!=practice."),
]
HeaderOption = Annotated[
    str | None,
    typer.Option(metavar="NAME,NAME,...", help="The columns of a file without a header."),
]
ItemsOption = Annotated[
    Path | None, typer.Option(help="For a wide questionnaire, a table with one row for each item.")
]
StageOption = Annotated[str | None, typer.Option(help="The column of a log with two rows a trial.")]
LearningOption = Annotated[str | None, typer.Option(help="Between sessions: restart or carry.")]
SheetOption = Annotated[
    str | None, typer.Option(help="The sheet or variable of the trials, if it is ambiguous.")
]
SubjectsSheetOption = Annotated[str | None, typer.Option(help="The same for --subjects.")]
ItemsSheetOption = Annotated[str | None, typer.Option(help="The same for --items.")]
SettingOption = Annotated[
    RepeatedValues, make_repeatable_option("NAME=JSON", "A setting of the task.")
]
RtUnitOption = Annotated[str | None, typer.Option(help="The unit of response times: s or ms.")]
DecimalOption = Annotated[str | None, typer.Option(help="The decimal mark, if it is ambiguous.")]


@app.command("inspect")
def inspect_file(
    context: typer.Context,
    file: FileArgument,
    task: Annotated[str | None, typer.Option(help="Default: detected from the columns.")] = None,
    subjects: SubjectsOption = None,
    column: ColumnOption = None,
    missing: MissingOption = None,
    confirm: ConfirmOption = None,
    age_group: AgeGroupOption = None,
    where: WhereOption = None,
    header: HeaderOption = None,
    items: ItemsOption = None,
    stage: StageOption = None,
    learning: LearningOption = None,
    sheet: SheetOption = None,
    subjects_sheet: SubjectsSheetOption = None,
    items_sheet: ItemsSheetOption = None,
    setting: SettingOption = None,
    rt_unit: RtUnitOption = None,
    decimal: DecimalOption = None,
) -> None:
    """Show the call that reads a file, how it is parsed, and each subject's data quality."""
    with report_errors():
        call = ReadCall.from_flags(context.params)
        print_text(f"{call}\n")
        data = call.read_data()
        quality = data.quality().to_string(float_format="{:.2f}".format, na_rep="")
        print_text(f"{data}\n\n{quality}")


@app.command("fit")
def fit_file(
    context: typer.Context,
    file: FileArgument,
    task: TaskOption,
    model: Annotated[
        list[str],
        make_repeatable_option(
            "NAME[:KEY=VALUE,...]", "Such as TwoStepHybrid:omega=0, or WSLS+Hybrid."
        ),
    ],
    out: OutOption,
    subjects: SubjectsOption = None,
    column: ColumnOption = None,
    missing: MissingOption = None,
    confirm: ConfirmOption = None,
    age_group: AgeGroupOption = None,
    where: WhereOption = None,
    header: HeaderOption = None,
    items: ItemsOption = None,
    stage: StageOption = None,
    learning: LearningOption = None,
    sheet: SheetOption = None,
    subjects_sheet: SubjectsSheetOption = None,
    items_sheet: ItemsSheetOption = None,
    setting: SettingOption = None,
    rt_unit: RtUnitOption = None,
    decimal: DecimalOption = None,
    group: Annotated[
        RepeatedValues, make_repeatable_option("COLUMN", "Default: age_group, if the data have it.")
    ] = None,
    prior: Annotated[
        RepeatedValues, make_repeatable_option("NAME:KEY=VALUE,...", "Such as omega:mean=0,sd=1.")
    ] = None,
    effect: Annotated[
        RepeatedValues, make_repeatable_option("NAME=FORMULA", "Such as omega=age+memory.")
    ] = None,
    correlated: Annotated[
        bool, typer.Option("--correlated", help="Correlate the parameters.")
    ] = False,
    draws: DrawsOption = None,
    tune: TuneOption = None,
    chains: ChainsOption = 4,
    cores: CoresOption = None,
    target_accept: Annotated[float | None, typer.Option(help="The target acceptance rate.")] = None,
    seed: SeedOption = None,
    title: Annotated[str | None, typer.Option(help="The heading of the report.")] = None,
    robustness: RobustnessOption = True,
    overwrite: Annotated[
        bool,
        typer.Option("--overwrite", help="Fit every model again, and replace earlier results."),
    ] = False,
) -> None:
    """Fit one or more models to a file, and write a report and the saved fits."""
    with report_errors():
        validate_output_directory(out)
        from .fit_command import fit_models

        models = {text: parse_model(text) for text in model}
        data = ReadCall.from_flags(context.params).read_data()
        fit_models(
            models,
            data,
            out,
            parameter_options={
                "priors": dict(parse_named_options(text, "--prior") for text in prior or []),
                "effects": dict(parse_pairs(effect, "--effect")),
            },
            population_options={
                "group": group or ("age_group" if "age_group" in data.subjects else None),
                "correlated": correlated,
            },
            sampler_options=dict(
                draws=draws,
                tune=tune,
                chains=chains,
                cores=cores,
                target_accept=target_accept,
                seed=seed,
            ),
            existing_fits="overwrite" if overwrite else "keep",
            title=title,
            robustness=robustness,
        )


@app.command("study")
def run_study(
    settings: Annotated[Path, typer.Argument(help="A TOML file.")],
    out: Annotated[Path, declare_output_directory("the replicates and the results")],
    workers: Annotated[int | None, typer.Option(help="Default: one for each core.")] = None,
    scheduler: Annotated[str | None, typer.Option(help="The address of a Dask cluster.")] = None,
) -> None:
    """Run a recovery, calibration or power study. The same command resumes it."""
    with report_errors(), ExitStack() as stack:
        validate_output_directory(out)
        from ..studies.checkpoint import MANIFEST_FILENAME
        from .study_config import run_study_file

        for name in ("results.csv", "replicates.csv", "estimates.csv", "results.png"):
            if (out / name).exists() and not (out / MANIFEST_FILENAME).exists():
                raise ValueError(
                    f"{out / name} exists, and is not a study's output. Choose another --out."
                )
        executor = None
        if scheduler:
            if not find_spec("distributed"):
                raise ValueError("--scheduler needs Dask: pip install 'bayes-models[dask]'.")
            from distributed import Client

            executor = stack.enter_context(Client(scheduler))
        table = run_study_file(
            settings, parse_model, folder=out, workers=workers, executor=executor
        )
        with write_atomically(out / "results.csv") as temporary_path:
            table.to_csv(temporary_path)
        for name in ("replicates", "estimates"):
            with write_atomically(out / f"{name}.csv") as temporary_path:
                getattr(table, name).to_csv(temporary_path, index=False)
        with write_atomically(out / "results.png") as temporary_path:
            table.plot().savefig(temporary_path, format="png", dpi=150)
        print_text(f"{table}\n\nTables and figure: {out}")
