"""The options that commands share."""

import functools
import inspect
import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from probreg.errors import InputError

if TYPE_CHECKING:
    from probreg.io.tables import Table
    from probreg.model_files.model import Model
    from probreg.reporting.result import Result


class Format(StrEnum):
    text = "text"
    json = "json"
    markdown = "markdown"
    latex = "latex"
    csv = "csv"


def make_option(panel: str, help_text: str, *names: str, **settings: Any) -> Any:
    return Option(*names, help=help_text, rich_help_panel=panel, show_default=False, **settings)


def _declare_options(panel: str, **options: tuple[Any, str]) -> dict[str, object]:
    """Return the annotation of each optional parameter, from its type and its help text."""
    return {
        name: Annotated[value_type | None, make_option(panel, help_text)]
        for name, (value_type, help_text) in options.items()
    }


def parse_path(text: str) -> Path:
    """Reject an empty path, as from an unset shell variable: `Path` would take it for "."."""
    if not text:
        raise typer.BadParameter("the path is empty.")
    return Path(text)


Formula = Annotated[str, typer.Argument(help='Such as "y ~ x1 + x2".', show_default=False)]
OptionalFormula = Annotated[
    str | None, typer.Argument(help='Such as "y ~ x1 + x2". A model file has its own.')
]
DataOrModel = Annotated[
    Path,
    typer.Argument(
        help="A CSV, TSV, xlsx, Parquet, Stata, SPSS or SAS file, a directory of Parquet files, "
        "a model file, or a name from the catalogue.",
        parser=parse_path,
    ),
]
Weights = Annotated[str | None, make_option("Model", "The column of weights: var = σ²/w.")]
PriorText = Annotated[
    str | None,
    make_option(
        "Model", "Such as 'WeaklyInformative' or 'Independent(Normal(0, 10), HalfCauchy(2.5))'."
    ),
]
Level = Annotated[
    float | None, make_option("Model", "The level of all intervals. 0.95 if not given.")
]
Seed = Annotated[int, make_option("Model", "The random seed. 0 if not given.")]
Replicates = Annotated[int | None, make_option("Model", "How many data sets to simulate.")]

Mean = Annotated[str | None, make_option("Truth", "Another true mean, such as 'sin(x)'.")]
Sigma = Annotated[str | None, make_option("Truth", "Another true σ, such as 2 or '0.1 * x'.")]
NoiseText = Annotated[
    str | None, make_option("Truth", "'StudentT(5)', 'Autocorrelated(0.7)' or Multiplicative.")
]

Errors = Annotated[str | None, make_option("Model", "HC0 to HC3; with --cluster, CR2 or CR1.")]
Cluster = Annotated[str | None, make_option("Model", "Cluster the standard errors by this column.")]

OptionValues = dict[str, Any]  # the options of one group that the user set
Command = Callable[..., None]
MODEL_OPTIONS = {
    "prior": PriorText,
    "sigma": Annotated[
        float | None, make_option("Model", "The noise's standard deviation, if known.")
    ],
    "errors": Errors,
    "cluster": Cluster,
    "weights": Weights,
    "level": Level,
    "seed": Annotated[int | None, make_option("Model", "The random seed. 0 if not given.")],
}
SAMPLER_OPTIONS = _declare_options(
    "Sampler",
    draws=(int, "Draws per chain. 1,000 if not given."),
    tune=(int, "Tuning steps per chain. 400 if not given."),
    chains=(int, "4 if not given."),
    target_accept=(float, "Raise it if draws diverge."),
)
# These locate the table in one file, so they do not apply to the --predict file.
LAYOUT_OPTIONS = ("sheet", "skip", "rows", "names")
_FILE_OPTIONS = _declare_options(
    "File",
    sep=(str, "The delimiter, such as ; or tab or whitespace."),
    decimal=(str, "The decimal mark: . or ,"),
    encoding=(str, "If not UTF-8, such as cp1252 or cp1253."),
    sheet=(str, "The name of the spreadsheet's sheet."),
    skip=(int, "The number of rows above the header."),
    rows=(int, "The number of rows of data to read."),
    missing=(list[str], "Another missing-value code. Repeatable."),
    keep=(list[str], "A code, such as NA, that is a value. Repeatable."),
    names=(str, "The columns of a file with no header, as a,b,c."),
    dates=(str, "The order in dates like 01/02/2020: dmy or mdy."),
)

FormatChoice = Annotated[Format, make_option("Output", "text if not given.", "--format")]
TableName = Annotated[
    str | None, make_option("Output", "Print this table alone, such as reconciliation.")
]
Report = Annotated[
    Path | None, make_option("Output", "Also write a self-contained HTML page here.")
]


def drop_unset(**options: Any) -> dict[str, Any]:
    """Keep only the options that the user set, so that the library's defaults apply."""
    return {name: value for name, value in options.items() if value is not None}


def add_option_group(group: str, options: Mapping[str, object]) -> Callable[[Command], Command]:
    """Add `options` to a command, and pass those that were set in its dict parameter `group`."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def run_command(**values: Any) -> None:
            members = drop_unset(**{name: values.pop(name) for name in options})
            command(**values, **{group: members})

        parameters = []
        for parameter in inspect.signature(command).parameters.values():
            parameter = parameter.replace(kind=parameter.KEYWORD_ONLY)
            members = [
                parameter.replace(name=n, annotation=a, default=None) for n, a in options.items()
            ]
            parameters += members if parameter.name == group else [parameter]
        run_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run_command.__annotations__ = {**command.__annotations__, **options}
        return run_command

    return decorate


def add_file_options(command: Command) -> Command:
    """Add the file options to a command, and reject a --report path that is one of its inputs."""

    @functools.wraps(command)
    def run_command(**values: Any) -> None:
        inputs = [value for name, value in values.items() if name != "report"]
        require_report_is_no_input(values.get("report"), inputs)
        command(**values)

    return add_option_group("file_options", _FILE_OPTIONS)(run_command)


def require_report_is_no_input(report: Path | None, inputs: Iterable[object]) -> None:
    """Reject a `report` that is, or links to, one of the paths or open files in `inputs`."""
    if report is None or not report.exists():
        return
    for source in inputs:
        with suppress(OSError, AttributeError):  # `source` is not a file
            status = source.stat() if isinstance(source, Path) else os.fstat(source.fileno())  # type: ignore[attr-defined]
            if os.path.samestat(status, report.stat()):
                raise InputError(
                    f"--report {report} would overwrite an input of this command. Choose another "
                    "name."
                )


def parse_truth_overrides(mean: str | None, sigma: str | None, noise: str | None) -> dict[str, Any]:
    from probreg.simulation.noise import parse_noise

    return drop_unset(mean=mean, sigma=sigma, noise=noise and parse_noise(noise))


def open_data(path: Path, file_options: OptionValues, training_data: object = None) -> Table | Path:
    """Open a data file, or return a directory's path unchanged.

    New rows are parsed with the conventions of `training_data`, so that equal cells get equal
    values.
    """
    from probreg.io.conversion import to_table
    from probreg.io.files import open_file
    from probreg.io.options import ReadOptions

    if path.suffix.lower() == ".toml":
        raise InputError(
            f"{path} is a model file, which contains a formula. Omit the formula argument."
        )
    if path.is_dir():
        reject_unused("a directory of Parquet files", file_options)
        return path
    training_source = (
        None
        if training_data is None or isinstance(training_data, Path)
        else to_table(training_data).source
    )
    return open_file(path, ReadOptions.from_arguments(**file_options), training_source)


def open_model(path: Path, unused_options: dict[str, Any], report: Path | None = None) -> Model:
    from probreg.model_files.model import load_model

    if path.is_dir() or path.suffix.lower() not in ("", ".toml"):
        raise InputError(f'A data file needs a formula after it, as in: {path} "y ~ x".')
    reject_unused("model files", unused_options)
    model = load_model(path)
    require_report_is_no_input(report, model.data_paths)
    return model


def reject_unused(subject: str, options: dict[str, Any]) -> None:
    if options:
        names = ", ".join(f"--{name.replace('claims', 'claim')}" for name in options)
        raise InputError(f"{names} would have no effect on {subject}. Omit it.")


@dataclass(frozen=True)
class Output:
    format: Format
    table: str | None
    report: Path | None

    def __post_init__(self) -> None:
        # Validate the report's path before the computation starts.
        if self.report is None:
            return
        from probreg.reporting.html import require_html_path

        require_html_path(self.report)
        if not self.report.parent.is_dir():
            raise InputError(f"There is no directory {str(self.report.parent)!r}. Create it first.")

    def write_and_check(self, result: Result) -> None:
        """Print the result, write the report, and exit with status 1 if a check failed."""
        print(result.export(self.format, self.table))
        if self.report is not None:
            result.report(self.report)
        if not result:
            raise typer.Exit(1)
