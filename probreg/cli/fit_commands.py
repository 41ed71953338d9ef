"""The commands that fit a user's data: `compare`, with its follow-up analyses, and `table`."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import probreg as pr
from probreg.cli import options as o

if TYPE_CHECKING:
    from probreg.reporting.result import Result

_make_option = partial(o.make_option, "Analyses, printed instead of the comparison")
_ANALYSIS_OPTIONS = {
    "contrast": Annotated[list[str] | None, _make_option("Such as 'g[T.b] - g[T.c]'. Repeatable.")],
    "means": Annotated[str | None, _make_option("The mean at each level of this factor.")],
    "differences": Annotated[str | None, _make_option("Pairwise differences of those means.")],
    "slopes": Annotated[str | None, _make_option("The average slope in this column.")],
    "anova": Annotated[int | None, _make_option("The analysis of variance of type 1, 2 or 3.")],
    "check": Annotated[bool | None, _make_option("Test the model's assumptions.", "--check")],
    "by": Annotated[list[str] | None, _make_option("Within each level of this. Repeatable.")],
    "over": Annotated[str | None, _make_option("Average over the data, or a balanced grid.")],
    "adjust": Annotated[str | None, _make_option("tukey, for differences.")],
}
# Each analysis, and the options that modify it.
_MODIFIERS = {
    "contrast": (),
    "means": ("by", "over"),
    "differences": ("by", "over", "adjust"),
    "slopes": ("by",),
    "anova": (),
    "check": (),
}


@o.add_file_options
@o.add_option_group("analysis_options", _ANALYSIS_OPTIONS)
@o.add_option_group("sampler", o.SAMPLER_OPTIONS)
@o.add_option_group("model", o.MODEL_OPTIONS)
def run_compare(
    data: o.DataOrModel,
    formula: o.OptionalFormula = None,
    *,
    predict: Annotated[
        Path | None, typer.Option(help="A file of new rows to predict.", parser=o.parse_path)
    ] = None,
    backends: Annotated[str | None, typer.Option(help="Some of mle,ols,pymc,exact.")] = None,
    model: o.OptionValues,
    sampler: o.OptionValues,
    analysis_options: o.OptionValues,
    file_options: o.OptionValues,
    format: o.FormatChoice = o.Format.text,
    table: o.TableName = None,
    report: o.Report = None,
    save: Annotated[Path | None, o.make_option("Output", "Also write a model file here.")] = None,
) -> None:
    """Fit one model with each back end, and account for every difference."""
    output, analysis = o.Output(format, table, report), _select_analysis(analysis_options)
    if analysis:
        o.reject_unused(f"--{analysis}", o.drop_unset(predict=predict))
    options = model | sampler | o.drop_unset(backends=backends)
    layout_options = {key: value for key, value in file_options.items() if key in o.LAYOUT_OPTIONS}
    format_options = {
        key: value for key, value in file_options.items() if key not in layout_options
    }
    if formula is not None:
        rows = o.open_data(data, file_options)
        new = predict and o.open_data(predict, format_options, training_data=rows)
        comparison = pr.compare(formula, rows, new=new, **options)
    elif (
        saved_model := o.open_model(data, layout_options if predict else file_options, report)
    ).contents.penalty:
        ignored_options = options | analysis_options | o.drop_unset(predict=predict, save=save)
        o.reject_unused(
            "a penalised fit", {k: v for k, v in ignored_options.items() if k != "seed"}
        )
        output.write_and_check(saved_model.fit_penalised())
        return
    else:
        new = predict and o.open_data(predict, format_options, training_data=saved_model.training)
        comparison = saved_model.compare(new=new, **options)
    displayed_result = (
        _run_analysis(comparison, analysis, analysis_options) if analysis else comparison
    )
    if save is not None:
        comparison.save(save)
    output.write_and_check(displayed_result)
    if not comparison.ok:
        typer.echo(comparison.explanation, err=True)
        raise typer.Exit(1)


def _select_analysis(analysis_options: o.OptionValues) -> str | None:
    analyses = [name for name in _MODIFIERS if name in analysis_options]
    if len(analyses) > 1:
        raise pr.InputError(f"Request one analysis at a time, not --{' and --'.join(analyses)}.")
    applicable = {name for analysis in analyses for name in (analysis, *_MODIFIERS[analysis])}
    subject = f"--{analyses[0]}" if analyses else "a comparison without an analysis option"
    o.reject_unused(
        subject, {name: analysis_options[name] for name in analysis_options.keys() - applicable}
    )
    return analyses[0] if analyses else None


def _run_analysis(
    comparison: pr.Comparison, analysis: str, analysis_options: o.OptionValues
) -> Result:
    if analysis == "check":
        return comparison.check()
    modifiers = {name: value for name, value in analysis_options.items() if name != analysis}
    analysis_result: Result = getattr(comparison, analysis)(analysis_options[analysis], **modifiers)
    return analysis_result


@o.add_file_options
@o.add_option_group("model", o.MODEL_OPTIONS)
def run_table(
    data: Annotated[Path, typer.Argument(help="A data file.", parser=o.parse_path)],
    formulas: Annotated[list[str], typer.Argument(help='Such as "y ~ x" "y ~ x + z".')],
    *,
    backend: Annotated[str, typer.Option(help="mle, ols, pymc or exact.")] = "ols",
    intervals: Annotated[
        bool, typer.Option("--intervals", help="Instead of standard errors.")
    ] = False,
    digits: Annotated[int | None, typer.Option(help="Decimal places.")] = None,
    model: o.OptionValues,
    file_options: o.OptionValues,
    format: o.FormatChoice = o.Format.text,
    report: o.Report = None,
) -> None:
    """Print a regression table with a column for each model."""
    output, rows = o.Output(format, None, report), o.open_data(data, file_options)
    fits = [pr.fit(formula, rows, backend=backend, **model) for formula in formulas]
    output.write_and_check(pr.regression_table(fits, intervals=intervals, digits=digits))
