"""The commands. Each imports the library only when it runs."""

from pathlib import Path
from typing import Annotated

import typer

import probreg as pr
from probreg.cli import fit_commands
from probreg.cli import options as o

app = typer.Typer(
    help="One Gaussian linear model written three ways, with every difference accounted for.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"probreg-toolkit {pr.__version__}")
        raise typer.Exit


@app.callback()
def _handle_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


@app.command("demo")
def run_demo(
    seed: o.Seed = 0,
    format: o.FormatChoice = o.Format.text,
    table: o.TableName = None,
    report: o.Report = None,
) -> None:
    """Compare the back ends on Brownlee's stack-loss data, offline."""
    output, data = o.Output(format, table, report), pr.load_dataset("stackloss")
    output.write_and_check(
        pr.compare("STACKLOSS ~ AIRFLOW + WATERTEMP + ACIDCONC", data, seed=seed)
    )


app.command("compare")(fit_commands.run_compare)
app.command("table")(fit_commands.run_table)


@app.command("study")
@o.add_file_options
def run_study(
    data: Annotated[
        Path,
        typer.Argument(help="The file whose design and fit are the truth.", parser=o.parse_path),
    ],
    formula: o.Formula,
    replicates: o.Replicates = None,
    engine: Annotated[
        str | None, typer.Option(help="batched, or backends to call statsmodels and PyMC.")
    ] = None,
    mean: o.Mean = None,
    sigma: o.Sigma = None,
    noise: o.NoiseText = None,
    prior: o.PriorText = None,
    errors: o.Errors = None,
    weights: o.Weights = None,
    level: o.Level = None,
    seed: o.Seed = 0,
    *,
    file_options: o.OptionValues,
    format: o.FormatChoice = o.Format.text,
    table: o.TableName = None,
    report: o.Report = None,
) -> None:
    """Simulate many data sets on a file's design, refit, and compare with theory."""
    output = o.Output(format, table, report)
    source = o.open_data(data, file_options)
    fit = pr.fit(formula, source, backend="mle", weights=weights)
    truth = pr.Truth.from_fit(fit, **o.parse_truth_overrides(mean, sigma, noise))
    options = o.drop_unset(
        replicates=replicates, engine=engine, errors=errors, level=level, seed=seed
    )
    # A data-dependent prior is scaled to the observed data, not to each replicate.
    if prior is not None:
        from probreg.reconciliation.fit_group import get_fit_group

        qr_factor = get_fit_group(fit).design.refined_qr_factor
        options["prior"] = pr.priors.parse(prior).resolve(qr_factor, fit.terms)
    output.write_and_check(pr.sampling_study(truth, **options))


@app.command("validate")
@o.add_file_options
def run_validate(
    models: Annotated[
        list[str] | None, typer.Argument(help="Model files, or names from the catalogue.")
    ] = None,
    catalogue: Annotated[bool, typer.Option("--catalogue", help="Every model in it.")] = False,
    claim: Annotated[list[str] | None, typer.Option(help="Only this claim. Repeatable.")] = None,
    data: Annotated[
        Path | None, typer.Option(help="Run the claims on this file's design.", parser=o.parse_path)
    ] = None,
    formula: Annotated[str | None, typer.Option(help="The model for the claims.")] = None,
    pymc: Annotated[bool, typer.Option("--pymc", help="Check the sampler too.")] = False,
    mean: o.Mean = None,
    sigma: o.Sigma = None,
    noise: o.NoiseText = None,
    weights: o.Weights = None,
    replicates: o.Replicates = None,
    seed: o.Seed = 0,
    *,
    file_options: o.OptionValues,
    format: o.FormatChoice = o.Format.text,
    report: o.Report = None,
) -> None:
    """Check the textbook claims, or the printed figures in model files."""
    from probreg.claims.validate import build_default_truth
    from probreg.model_files.model import validate_models

    output = o.Output(format, None, report)
    truth_overrides = o.parse_truth_overrides(mean, sigma, noise)
    options = o.drop_unset(formula=formula, claims=claim, replicates=replicates, pymc=pymc or None)
    if models or catalogue:
        o.reject_unused(
            "model files",
            options | truth_overrides | file_options | o.drop_unset(data=data, weights=weights),
        )
        names = [*(models or []), *(pr.list_models()["name"] if catalogue else [])]
        loaded_models = [pr.load_model(name) for name in names]
        o.require_report_is_no_input(
            report, [p for model in loaded_models for p in model.data_paths]
        )
        output.write_and_check(validate_models(loaded_models))
    elif data is None:
        o.reject_unused("the built-in design", file_options | o.drop_unset(weights=weights))
        output.write_and_check(
            pr.validate(build_default_truth(**truth_overrides), seed=seed, **options)
        )
    elif formula is None:
        raise pr.InputError('--data requires --formula, as in --formula "y ~ x".')
    else:
        fit = pr.fit(formula, o.open_data(data, file_options), backend="mle", weights=weights)
        output.write_and_check(
            pr.validate(pr.Truth.from_fit(fit, **truth_overrides), seed=seed, **options)
        )


# Unknown options are passed through, so that a negative number is parsed as an argument.
@app.command("identify", context_settings={"ignore_unknown_options": True})
@o.add_file_options
def run_identify(
    figure: Annotated[str, typer.Argument(help="As printed, such as 0.0503.")],
    data: o.DataOrModel,
    formula: o.OptionalFormula = None,
    weights: o.Weights = None,
    *,
    file_options: o.OptionValues,
    format: o.FormatChoice = o.Format.text,
) -> None:
    """Which formula gave this number?"""
    if formula is None:
        matches = o.open_model(data, file_options | o.drop_unset(weights=weights)).identify(figure)
    else:
        fit = pr.fit(formula, o.open_data(data, file_options), backend="mle", weights=weights)
        matches = pr.identify(figure, fit)
    o.Output(format, None, None).write_and_check(matches)
    raise typer.Exit(int(matches.table.empty))


@app.command("proofread")
@o.add_file_options
def run_proofread(
    printout: Annotated[
        typer.FileText,
        typer.Argument(help="A UTF-8 text file, or - for standard input.", encoding="utf-8-sig"),
    ],
    data: Annotated[
        Path, typer.Argument(help="The data that it should be of.", parser=o.parse_path)
    ],
    formula: o.Formula,
    weights: o.Weights = None,
    cluster: o.Cluster = None,
    *,
    file_options: o.OptionValues,
    format: o.FormatChoice = o.Format.text,
    table: o.TableName = None,
    report: o.Report = None,
) -> None:
    """Check every number in a program's printout or a book's table."""
    from probreg.proofreading.result import MAX_CHARACTER_COUNT

    output = o.Output(format, table, report)
    try:
        text = printout.read(MAX_CHARACTER_COUNT + 1)
    except UnicodeDecodeError:
        raise pr.InputError(f"{printout.name} is not UTF-8 text. Save it as that.") from None
    rows = o.open_data(data, file_options)
    fit = pr.fit(formula, rows, backend="mle", weights=weights, cluster=cluster)
    output.write_and_check(pr.proofread(text, fit))


@app.command("models")
def run_models(format: o.FormatChoice = o.Format.text) -> None:
    """List the catalogue of model files, which compare and validate take by name."""
    from probreg.reporting.result import TabularResult

    table = pr.list_models()[["name", "lesson"]]
    notes = ("Run one with: probreg compare NAME, or probreg validate NAME.",)
    o.Output(format, None, None).write_and_check(
        TabularResult("The catalogue", {"models": table}, notes)
    )


@app.command("explore")
def run_explore(
    port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="An unused port if not given.")
    ] = None,
    browser: Annotated[bool, typer.Option(help="Open the page in a browser.")] = True,
) -> None:
    """Four lessons with sliders, in a page served to this machine only."""
    import signal

    from probreg.explorer.server import serve_lessons

    # Otherwise closing a tab while it loads would terminate the server.
    if hasattr(signal, "SIGPIPE"):
        signal.signal(signal.SIGPIPE, signal.SIG_IGN)
    serve_lessons(port, browser)
