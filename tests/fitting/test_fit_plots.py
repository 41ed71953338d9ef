"""A fit's plots show its statistics, state what they omit, and draw or raise InputError."""

import inspect

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import stats

import probreg as pr
from probreg.reporting.plotting import get_caption
from tests.support import get_design, simulate_dataset

DATA, STACKLOSS = simulate_dataset(30, 3), pr.load_dataset("stackloss")
GROUPED_DATA = DATA.assign(g=["a", "b", "c"] * 10, singleton=[1] + [0] * 29)
PROPER_PRIOR_OPTIONS = {"backend": "exact", "prior": "Independent(Normal(0, 2))", "sigma": 1}
LIKELIHOOD_PLOTS = {"likelihood", "profile"}
PLOT_KINDS = (
    "coefficients",
    "gaps",
    "noise",
    "posterior",
    "prior",
    "fit",
    "variance",
    "ellipse",
    *LIKELIHOOD_PLOTS,
)


def estimate_theta(X, y):
    return {"theta": np.linalg.lstsq(X, y)[0]}


def fit_without_rows():
    x = np.random.default_rng(0).normal(size=(400_000, 4))
    fit = pr.fit_arrays(x[:, 1:], x[:, 0], backend="exact")
    assert not get_design(fit).has_rows
    return fit


def run_comparison(formula="y ~ x1 + x2", data=GROUPED_DATA, backends="mle,ols,exact", **options):
    return pr.compare(formula, data, backends=backends, **options)


# Each kind of result, and the plots that must raise InputError.
EDGE_CASES = {
    "known σ": (lambda: run_comparison(sigma=1), {"noise", *LIKELIHOOD_PLOTS}),
    "a row with no robust error": (
        lambda: run_comparison("y ~ x1 + singleton", errors="HC3"),
        set(),
    ),
    "two clusters": (
        lambda: run_comparison(backends="ols", cluster=np.arange(30) % 2),
        {"prior", "ellipse"},
    ),
    "no least squares": (
        lambda: run_comparison(data=DATA.head(2), prior="NormalInverseGamma(0, 1, 2, 2)"),
        {"gaps", *LIKELIHOOD_PLOTS},
    ),
    "no data": (
        lambda: pr.fit("y ~ x1", DATA.head(0), **PROPER_PRIOR_OPTIONS),
        {"noise", "fit", "variance", *LIKELIHOOD_PLOTS},
    ),
    "no rows in memory": (fit_without_rows, {"fit", "variance"}),
    "an exact fit": (
        lambda: run_comparison("x1 ~ I(2 * x1) + x2", backends="mle,ols"),
        {"gaps", "noise", "posterior", "prior", "variance", "ellipse", *LIKELIHOOD_PLOTS},
    ),
    "estimates alone": (
        lambda: pr.fit("y ~ x1", DATA, backend=estimate_theta),
        {"noise", "posterior", "prior", "variance", "ellipse"},
    ),
    "estimates beside others": (lambda: run_comparison(backends=["exact", estimate_theta]), set()),
}


def draw_axes(result, kind=None, **options):
    return result.plot(kind, ax=Figure(figsize=(8, 9)).add_subplot(), **options)


def get_legend_labels(ax):
    return ax.get_legend_handles_labels()[1]


def get_row_labels(ax):
    return [tick.get_text() for tick in ax.get_yticklabels()]


def get_data_points(ax):
    return np.concatenate([line.get_xydata() for line in ax.lines if line.get_marker() == "."])


@pytest.mark.parametrize("name", EDGE_CASES)
def test_each_plot_draws_or_raises_input_error(name):
    build_result, expected = EDGE_CASES[name]
    result, rejected_kinds = build_result(), set()
    assert repr(result)
    for kind in result.plots:
        try:
            assert draw_axes(result, kind).has_data()
        except pr.InputError:
            rejected_kinds.add(kind)
    assert rejected_kinds & set(PLOT_KINDS) == expected


def test_report_omits_unavailable_plots(tmp_path):
    pr.fit("y ~ x1", DATA.head(0), **PROPER_PRIOR_OPTIONS).report(tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text(encoding="utf-8")
    assert all(text in page for text in ("no rows yet", "Not checked.", 'alt="Coefficients'))
    assert "Fitted mean" not in page


@pytest.mark.parametrize("scale", [1, 1e4])
def test_coefficients_are_in_their_own_units_with_zero_in_view(scale):
    fit = pr.fit("y ~ x1 + x2", DATA.assign(x2=DATA["x2"] * scale), backend="ols")
    ax = draw_axes(fit)
    whiskers = [line for line in ax.lines if line.get_markevery() == [1]]
    expected = fit.native.conf_int().to_numpy()
    np.testing.assert_allclose([line.get_xdata()[::2] for line in whiskers], expected)
    assert ax.get_xlim()[0] < 0 < ax.get_xlim()[1]
    assert ("own scale" in ax.get_xlabel()) == (scale > 1)
    for line in whiskers:  # each is wide enough to see, and inside the axes
        pixels = line.get_transform().transform(line.get_xydata())[:, 0]
        assert ax.bbox.x0 < pixels[0] < pixels[2] - 10 < ax.bbox.x1 - 10


def test_row_labels_show_the_primary_fit():
    comparison = run_comparison("STACKLOSS ~ .", STACKLOSS, prior="Ridge(1000)")
    for result in (comparison, comparison.fits["exact"]):
        assert get_row_labels(draw_axes(result, terms="WATERTEMP")) == ["WATERTEMP\n0.24 ± 0.21"]
    assert get_row_labels(draw_axes(comparison.fits["ols"], terms="WATERTEMP")) == [
        "WATERTEMP\n1.30 ± 0.37"
    ]


def test_the_term_that_the_verdict_names_is_drawn():
    data = simulate_dataset(60, 20)
    comparison = run_comparison("y ~ .", data.assign(x19=data["x19"] / 1000), prior="Ridge(1)")
    assert "x19" in comparison.explanation
    ax = draw_axes(comparison)
    assert "15 of 21" in ax.get_title("left")
    assert any(row.startswith("x19\n") for row in get_row_labels(ax))
    assert draw_axes(comparison, "prior").get_xlabel() == "coefficient of x19"


def test_points_are_raw_data_or_labeled_as_adjusted():
    ax = draw_axes(fit := pr.fit("y ~ x1 * g", GROUPED_DATA, backend="ols"), "fit")
    assert {"data", "g = a", "g = b", "g = c"} <= set(get_legend_labels(ax))
    assert sorted(map(tuple, get_data_points(ax))) == sorted(
        zip(DATA["x1"], DATA["y"], strict=True)
    )
    line = next(line for line in ax.lines if line.get_label() == "g = b")
    level_rows = GROUPED_DATA.query("g == 'b'")
    np.testing.assert_allclose(
        line.get_ydata(),
        np.polyval(np.polyfit(level_rows["x1"], level_rows["y"], 1), line.get_xdata()),
    )
    assert line.get_xdata()[-1] == pytest.approx(level_rows["x1"].max())

    fit = pr.fit("y ~ x1 + x2", DATA, backend="ols")
    ax = draw_axes(fit, "fit", at={"x2": 5})
    partial_residuals = DATA["y"] + fit.native.params["x2"] * (5 - DATA["x2"])
    np.testing.assert_allclose(get_data_points(ax)[:, 1], partial_residuals)
    assert "data" not in get_legend_labels(ax)
    assert "adjusted" in ax.get_ylabel()
    assert "x2 = 5" in ax.get_xlabel().replace("\xa0", " ")


def test_fitted_mean_matches_theory_with_zero_or_one_row():
    for n, slope in ((0, 0), (1, 4 * 3 / (1 + 4))):  # a prior variance of 4, and σ = 1
        fit = pr.fit(
            "y ~ x - 1", pd.DataFrame({"x": [1.0], "y": [3.0]}).head(n), **PROPER_PRIOR_OPTIONS
        )
        ax = draw_axes(fit, "fit", xlim=(-2, 2))
        mean = next(line for line in ax.lines if line.get_label() == "exact")
        np.testing.assert_allclose(mean.get_ydata()[[0, -1]], [-2 * slope, 2 * slope], atol=1e-12)
        assert ax.get_xlim() == (-2, 2)


def test_prior_plot_shows_the_density_of_its_family():
    fit = pr.fit("y ~ x1", DATA, prior="Laplace(1)", backend="pymc")
    x, density = next(
        line for line in draw_axes(fit, "prior").lines if line.get_label() == "prior"
    ).get_data()
    np.testing.assert_allclose(density, stats.laplace.pdf(x))
    scaled = pr.fit("y ~ x1", DATA, prior="Ridge(1)", backend="exact")
    assert get_legend_labels(draw_axes(scaled, "prior"))[0].startswith("prior, given σ = ")


def test_thinned_points_are_counted():
    fit = pr.fit("y ~ x1", simulate_dataset(4000, 1), backend="mle")
    assert "data (3,000 of 4,000)" in get_legend_labels(draw_axes(fit, "fit"))


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("fit", {"xlim": (2, 1)}, "lower value"),
        ("fit", {"xlim": 3}, "pair"),
        ("fit", {"x": "g", "xlim": (0, 1)}, "factor"),
        ("fit", {"by": "x2"}, "30 values"),
        ("fit", {"at": {"x3": 1}}, "variable to hold"),
        ("fit", {"at": {"g": "z"}}, "'z'"),
        ("ellipse", {"terms": "x1"}, "two coefficients"),
        ("coefficients", {"terms": []}, "empty"),
    ],
)
def test_invalid_options_raise_input_error(kind, options, message):
    with pytest.raises(pr.InputError, match=message):
        draw_axes(pr.fit("y ~ x1 + x2 + g", GROUPED_DATA, backend="mle"), kind, **options)


@pytest.fixture(scope="module")
def grunfeld():
    return pr.load_dataset("grunfeld")


def compare_fixed_effects(data, backends="ols", formula="invest ~ value + capital + firm"):
    """Only `value` and `capital` have standard errors, since each firm is one cluster."""
    return pr.compare(formula, data, cluster="firm", backends=backends)


@pytest.mark.parametrize("x", ["value", "firm"])
def test_fit_legend_explains_undefined_intervals_and_does_not_list_them(grunfeld, x):
    labels = get_legend_labels(draw_axes(compare_fixed_effects(grunfeld), "fit", x=x))
    assert not [label for label in labels if label.startswith("95%")]
    assert "ols: no CR2 interval where the mean depends on one cluster" in labels


def test_fit_legend_lists_the_intervals_that_another_back_end_draws(grunfeld):
    comparison = compare_fixed_effects(grunfeld, "mle,ols,exact")
    assert get_legend_labels(draw_axes(comparison, "fit"))[-3:] == [
        "data, adjusted to the held values",
        "95% prediction interval",
        "mle, ols: no CR2 interval where the mean depends on one cluster",
    ]
    assert get_legend_labels(draw_axes(comparison, "fit", backend="exact"))[-2:] == [
        "95% credible band for the mean (exact)",
        "95% prediction interval",
    ]


def test_fit_legend_names_the_level_that_has_no_interval():
    data = DATA.assign(g=["a", "b"] * 14 + ["a", "c"])
    assert get_legend_labels(
        draw_axes(pr.fit("y ~ x1 + g", data, backend="ols", errors="HC3"), "fit")
    )[-3:] == [
        "95% confidence band for the mean (ols)",
        "95% prediction interval",
        "c: no HC3 interval where the mean depends on one row",
    ]


@pytest.mark.parametrize("kind", ["coefficients", "gaps"])
def test_legend_explains_terms_without_intervals(grunfeld, kind):
    comparison = compare_fixed_effects(grunfeld)
    expected = "ols: no CR2 interval where the term depends on one cluster"
    assert expected in get_legend_labels(draw_axes(comparison, kind))
    assert expected not in get_legend_labels(
        draw_axes(comparison, kind, terms=["value", "capital"])
    )


def test_variance_plot_names_the_cause_of_an_undefined_variance(grunfeld):
    with pytest.raises(pr.InputError, match="undefined under CR2 errors"):
        draw_axes(compare_fixed_effects(grunfeld), "variance")


@pytest.mark.parametrize("backends", ["ols", "mle,ols,exact"])
@pytest.mark.parametrize("predictors", ["value + capital + firm", "firm + value + capital"])
def test_default_terms_have_standard_errors(grunfeld, backends, predictors):
    comparison = compare_fixed_effects(grunfeld, backends, f"invest ~ {predictors}")
    ax = draw_axes(comparison, "ellipse")
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("coefficient of value", "coefficient of capital")
    assert "ols (F, CR2)" in get_legend_labels(ax)
    assert draw_axes(comparison, "posterior").get_xlabel() == "coefficient of value"


def test_help_names_each_kind_and_its_options():
    comparison = run_comparison()
    for kind in PLOT_KINDS:
        plot = comparison._bind_plots()[kind]
        options = list(inspect.signature(plot).parameters)[1:]  # the first is ax
        assert (
            f"{kind} ({', '.join(options)})" if options else f"{kind}\n"
        ) in comparison.plot.__doc__
        assert get_caption(plot).endswith(".")
