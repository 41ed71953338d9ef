"""Means, differences, slopes and contrasts, against predictions and calculus."""

import pickle
import tracemalloc
from dataclasses import replace

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.stats
import statsmodels.formula.api as smf
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import probreg as pr
from probreg.adapters.frequentist import FrequentistAdapter
from tests.estimators import make_textbook_estimator
from tests.support import (
    CLOSED_FORM_BACKENDS,
    compare_with_special_characters,
    get_backend_fit,
    get_design,
)

FORMULAS = [
    "y ~ g * h * x + z",
    "y ~ 0 + g:log(x) + h + poly(z, 2)",
    "y ~ C(g, Sum) * bs(x, df=4) + h:flag + C(k)",
    "y ~ I(x^2 * (g == 'a')) + g + x:exp(z):h + x:I(1 / x^3)",
    "y ~ ns(x, df=3):I(g == 'b') + scale(x):z:h",
]


def fit_ols(formula, data, **options):
    return pr.fit(formula, data, backend="ols", **options)


def get_estimates(result):
    return result.table["estimate"].to_numpy()


@pytest.mark.parametrize("formula", FORMULAS)
def test_means_are_averages_of_predictions(data, formula):
    fit = fit_ols(formula, data, weights="w")
    predictions_by_level = pd.DataFrame(
        {level: fit.predict(data.assign(g=level))["mean"] for level in "abc"}
    )
    assert_allclose(get_estimates(fit.means("g")), predictions_by_level.mean())
    assert_allclose(
        get_estimates(fit.means("g", by="h")), predictions_by_level.groupby(data.h).mean().stack()
    )
    assert_allclose(
        get_estimates(fit.differences("g"))[2],
        (predictions_by_level.c - predictions_by_level.b).mean(),
    )
    levels = {name: sorted(set(data[name])) for name in ("g", "h", "k", "flag")}
    grid = pd.MultiIndex.from_product(levels.values(), names=list(levels)).to_frame(index=False)
    grid_predictions = fit.predict(grid.assign(x=data.x.mean(), z=data.z.mean()))["mean"]
    assert_allclose(
        get_estimates(fit.means("g", over="grid")), grid_predictions.groupby(grid.g).mean()
    )
    by_h = grid_predictions.groupby([grid.h, grid.g]).mean()
    assert_allclose(get_estimates(fit.means("g", by="h", over="grid")), by_h)


@pytest.mark.parametrize("formula", FORMULAS)
def test_slopes_are_averages_of_finite_differences(data, formula):
    fit = fit_ols(formula, data)
    above, below = (fit.predict(data.assign(x=data.x + h))["mean"] for h in (1e-6, -1e-6))
    difference_quotient = (above - below) / 2e-6
    assert_allclose(get_estimates(fit.slopes("x")), difference_quotient.mean(), 1e-6)
    slopes = fit.slopes("x", by=["h", "g"])
    assert_allclose(
        get_estimates(slopes), difference_quotient.groupby([data.h, data.g]).mean(), 1e-6, 1e-8
    )


@pytest.mark.parametrize(
    ("term", "x", "derivative"),
    [
        ("log(x)", np.logspace(-12, 6, 50), lambda x: 1 / x),
        ("exp(x)", np.append(np.linspace(-1, 1, 48), [0, 1e-17]), np.exp),
        ("I((x - 1.7e9)^2)", 1.7e9 + np.arange(50.0), lambda x: 2 * (x - 1.7e9)),
        ("I(x * (x > 20))", np.arange(50.0), lambda x: x > 20),
        ("I(x %% 7)", np.arange(50.0), np.ones_like),
    ],
)
def test_slopes_are_accurate_at_extreme_values_and_discontinuities(term, x, derivative):
    fit = fit_ols(f"y ~ {term}", {"x": x, "y": np.random.default_rng(0).normal(size=50)})
    expected = fit.coefficients["estimate"][1] * derivative(x).mean()
    assert_allclose(get_estimates(fit.slopes("x")), expected, 1e-8)


def test_a_slope_in_time_is_per_day(data):
    data = data.assign(day=pd.Timestamp("2020-01-01") + pd.to_timedelta(data.firm, unit="D"))
    slopes = fit_ols("y ~ days(day)", data).slopes("day")
    assert_allclose(get_estimates(slopes), np.polyfit(data.firm, data.y, 1)[0])
    assert "per day" in repr(slopes)


def test_means_accept_boolean_and_numeric_factors(data):
    data = data.assign(estimate=data.flag.astype(int))
    for term, name in [("flag", "flag"), ("C(k)", "k"), ("estimate", "estimate")]:
        result = fit_ols(f"y ~ {term}", data).means(term)
        assert_allclose(get_estimates(result), data.groupby(name).y.mean())
    assert fit_ols("y ~ relevel(g, 'c')", data).differences("g").labels == (
        "a - c",
        "b - c",
        "b - a",
    )


def test_means_after_an_update_equal_those_of_the_full_fit(data):
    full_fit, first = fit_ols("y ~ g * x", data), fit_ols("y ~ g * x", data[:90])
    assert_allclose(
        get_estimates(first.update(data[90:]).means("g")), get_estimates(full_fit.means("g"))
    )


@pytest.mark.parametrize(
    ("options", "statsmodels_options"),
    [({}, {}), ({"errors": "HC3"}, {"cov_type": "HC3", "use_t": True})],
)
def test_contrasts_agree_with_statsmodels(data, options, statsmodels_options):
    statsmodels_fit = smf.ols("y ~ g * x", data).fit(**statsmodels_options)
    texts = ["g[T.b] - g[T.c]", "(g[T.b] + 3*g[T.c]:x) / 2 = 0.2 - x"]
    contrasts = fit_ols("y ~ g * x", data, **options).contrast(texts)
    expected = statsmodels_fit.t_test(texts)
    assert_allclose(contrasts.table[["lower", "upper"]], expected.conf_int() - [[0], [0.2]])
    assert_allclose(contrasts.table["p_value"], expected.pvalue)
    assert_allclose(contrasts.tables["joint_test"]["p_value"], statsmodels_fit.f_test(texts).pvalue)


def test_a_contrast_may_be_spaced_freely_or_be_a_mapping(data):
    fit = fit_ols("y ~ x + I(x**2)", data)
    expected = fit.coefficients["estimate"] @ np.array([0, -1, 0.2])
    for contrast in ("2e-1*I(x**2)-x", {"x": -1, "I(x ** 2)": 0.2}):
        assert_allclose(get_estimates(fit.contrast(contrast)), expected)


def test_tukey_agrees_with_scipy(data):
    table = fit_ols("y ~ g", data).differences("g", adjust="tukey").table
    expected, pairs = (
        scipy.stats.tukey_hsd(*(y for _, y in data.groupby("g").y)),
        np.tril_indices(3, -1),
    )
    assert_allclose(table["p_value"], expected.pvalue[pairs], atol=1e-9)
    assert_allclose(table["upper"], expected.confidence_interval().high[pairs])


def test_every_back_end_uses_a_known_sigma(data):
    means = pr.compare("y ~ g", data, sigma=2, backends=CLOSED_FORM_BACKENDS).means("g")
    assert means.ok
    assert_allclose(means.table["std_error"], np.tile(2 / data.groupby("g").size() ** 0.5, 3))


def test_a_comparison_reconciles_its_estimates(data):
    comparison = pr.compare("y ~ g * x", data, prior="WeaklyInformative", cluster="firm")
    for result in (
        comparison.means("g"),
        comparison.differences("g"),
        comparison.slopes("x", "g"),
        comparison.contrast("x"),
        comparison.anova(),
    ):
        assert result.ok
        assert set(result.reconciliation["backend"]) == {"mle", "pymc", "exact"}
        assert repr(pickle.loads(pickle.dumps(result))) == repr(result)


def test_a_difference_that_the_formula_makes_zero_raises_no_alarm(data):
    comparison = pr.compare("y ~ g:x", data.assign(x=np.tile([-1, 1], 80)), backends="ols,pymc")
    differences = comparison.differences("g")
    assert differences.ok
    assert not get_estimates(differences).any()


@pytest.mark.parametrize("over", ["data", "grid"])
@pytest.mark.parametrize("x", ["center(x)", "scale(x)", "center(I(x + 1e6))"])
def test_rounding_error_gets_no_p_value(data, x, over):
    differences = fit_ols(f"y ~ {x}:g", data).differences("g", over=over)
    assert not get_estimates(differences).any()
    assert differences.table["p_value"].isna().all()
    assert "The formula makes 'b - a', 'c - a', 'c - b' 0" in differences.explanation


def test_an_average_slope_that_cancels_gets_no_p_value(data):
    assert fit_ols("y ~ I(center(x)^2)", data).slopes("x").table["p_value"].isna().all()


def test_a_grid_crosses_a_number_that_a_factor_is_made_from(data):
    means = fit_ols("y ~ g + C(k - 4)", data).means("g", over="grid")
    assert_allclose(
        get_estimates(means), get_estimates(fit_ols("y ~ g + C(k)", data).means("g", over="grid"))
    )


def test_a_posterior_without_a_mean_still_has_an_interval():
    fit = pr.fit("y ~ g", {"y": [1, 2, 4], "g": list("abb")}, backend="exact")
    assert "an interval but no posterior mean" in fit.differences("g").notes[0]


def test_estimates_from_an_incorrect_back_end_report_the_mismatch(data):
    fit = pr.fit(
        "y ~ g",
        data,
        backend=make_textbook_estimator(only=("covariance",), covariance=lambda w: w.G),
    )
    assert "mine departs from least squares in covariance" in fit.means("g").explanation
    assert (
        "departs"
        not in pr.fit("y ~ g", data, backend=make_textbook_estimator()).means("g").explanation
    )
    comparison = pr.compare(
        "y ~ g", data, backends=[make_textbook_estimator(lambda w: 1), make_textbook_estimator()]
    )
    assert "(mine_2, 95% t)" in comparison.means("g").notes[0]


@pytest.mark.parametrize("only", [(), ("sigma2",), None])
def test_errors_that_a_back_end_does_not_give_are_not_called_robust(data, only):
    comparison = pr.compare(
        "y ~ g", data, backends=["ols", make_textbook_estimator(only=only)], errors="HC3"
    )
    means = comparison.means("g")
    assert comparison.ok
    assert means.ok
    assert "Standard errors of ols: HC3." in means.notes
    assert "mine does not give the HC3 errors asked for." in means.notes


def test_the_printout_leaves_out_what_does_not_apply(data):
    def get_cells(result):
        return result.to_document().sections[0].to_text_table(None)

    assert get_cells(fit_ols("y ~ g", data).means("g")).header[-2:] == ["upper", "p-value"]
    comparison = pr.compare("y ~ g * h", data.query("g != 'a' or h != 'u'"), backends="ols,exact")
    printed = get_cells(comparison.means("g", by="h"))
    assert printed.header[-2:] == ["p-value", "P(> 0)"]
    assert printed.rows[0] == ["ols", "u", "a", "nan", "", "", "", "", ""]
    assert printed.rows[1][-1] == printed.rows[-1][-2] == ""
    assert get_cells(comparison.anova()).rows[-1][-2:] == ["", ""]


def test_a_planted_fault_is_unexplained(data, monkeypatch):
    comparison = pr.compare("y ~ g * x", data, backends=CLOSED_FORM_BACKENDS)
    original = FrequentistAdapter.estimate_combination

    def inflate_variance(adapter, rows):
        distribution = original(adapter, rows)
        return replace(distribution, squared_std_error=1.01 * distribution.squared_std_error)

    monkeypatch.setattr(
        type(get_backend_fit(comparison.fits["mle"]).adapter),
        "estimate_combination",
        inflate_variance,
    )
    differences = comparison.differences("g")
    assert differences.ok is False
    assert "mle std_error[b - a]" in differences.explanation


def test_a_back_end_may_give_estimates_alone(data):
    def estimate_theta(X, y):
        return {"theta": np.linalg.lstsq(X, y)[0]}

    comparison = pr.compare("y ~ g", data, backends=[estimate_theta, "ols"])
    for result in (
        comparison.differences("g", adjust="tukey"),
        comparison.contrast(["g[T.b] = 1", "g[T.c]"]),
    ):
        assert result.ok
        assert (
            result.table["std_error"].isna() == (result.table["backend"] == "estimate_theta")
        ).all()
    assert comparison.anova().ok
    assert "Intervals: estimate_theta, no interval; ols, 95% t." in comparison.means("g").notes
    assert "no standard error" in comparison.fits["estimate_theta"].means("g").explanation


def test_an_equation_is_its_left_side_minus_its_right(data):
    table = pr.compare("y ~ x + z", data, backends="ols,exact").contrast("x + z = 0.5").table
    expected = smf.ols("y ~ x + z", data).fit().t_test("x + z = 0.5")
    assert_allclose(table[["lower", "upper"]], np.tile(expected.conf_int() - 0.5, (2, 1)))
    assert_allclose(table["prob_positive"][1], scipy.stats.t.cdf(expected.tvalue, 157))
    both = fit_ols("y ~ x + z", data).contrast(["x = 1", "x = 2"])
    assert both.tables["joint_test"]["p_value"].isna().all()
    assert "contradict" in repr(both)


def test_what_cannot_be_estimated_is_nan_with_the_reason(data):
    data = data.query("g != 'a' or h != 'u'")
    comparison = pr.compare("y ~ g * h", data, backends=CLOSED_FORM_BACKENDS)
    means = comparison.means("g", by="h")
    assert means.ok
    assert_allclose(get_estimates(means)[:6], [np.nan, *data.groupby(["h", "g"]).y.mean()])
    assert "'a, h = u' cannot be estimated" in means.explanation
    assert np.isnan(get_estimates(comparison.differences("g"))[:3]).tolist() == [True, True, False]
    assert np.isnan(get_estimates(comparison.contrast("g[T.b]"))).all()


def test_partitioned_data_support_what_needs_only_the_qr_factor(data):
    partitioned, full_fit = (
        pr.fit("y ~ g * x", d, backend="mle") for d in (dd.from_pandas(data, 3), data)
    )
    assert_allclose(partitioned.anova(3).table["sum_sq"], full_fit.anova(3).table["sum_sq"])
    assert_allclose(get_estimates(partitioned.contrast("x")), get_estimates(full_fit.contrast("x")))
    with pytest.raises(pr.InputError, match=r"means\(\) averages over the rows.*compute"):
        partitioned.means("g")


@pytest.mark.parametrize(
    ("compute", "message"),
    [
        (lambda fit: fit.contrast("g[T.d] - x"), r"Unknown term 'g\[T.d\]'.*baseline"),
        (lambda fit: fit.contrast("x * g[T.b]"), "not linear"),
        (lambda fit: fit.contrast("1 / x"), "not linear"),
        (lambda fit: fit.contrast("x / 0"), "not linear"),
        (lambda fit: fit.contrast("x - x"), "no weight"),
        (lambda fit: fit.contrast({"x": np.nan}), "finite number"),
        (lambda fit: fit.contrast([]), "mapping from term"),
        (lambda fit: fit.means("x"), r"slopes\('x'\)"),
        (lambda fit: fit.means("gg"), "Did you mean 'g'"),
        (lambda fit: fit.means("g", by="g"), "both the factor"),
        (lambda fit: fit.means("g", over="rows"), "'data', 'grid'"),
        (lambda fit: fit.slopes("g"), r"differences\('g'\)"),
        (lambda fit: fit.differences("g", adjust="holm"), "'tukey'"),
        (lambda fit: fit.anova(4), "1, 2 or 3"),
        (lambda fit: fit.means("g").reconciliation, "pr.compare"),
    ],
)
def test_error_messages_name_the_remedy(data, compute, message):
    with pytest.raises(pr.InputError, match=message):
        compute(fit_ols("y ~ g + x", data))


def test_the_printout_says_what_was_averaged_and_on_which_scale(data):
    fit = fit_ols("log(y) ~ g * h + x", data, weights="w")
    text = " ".join(repr(fit.means("g")).split())
    assert text.index("runs from") < text.index("Estimates")
    for phrase in ("all 160 fitted rows", "whatever its weight", "scale of log(y)", "depends on h"):
        assert phrase in text
    assert f"x = {data.x.mean():.6g}" in repr(fit.means("g", over="grid"))


def test_plots_draw_the_tables():
    comparison = compare_with_special_characters()
    means, ax = comparison.means("g"), Figure().add_subplot()
    plotted = np.concatenate([line.get_xdata() for line in means.plot(ax=ax).lines])
    assert_allclose(plotted, get_estimates(means))
    bars = comparison.anova().plot(ax=ax.figure.add_subplot()).patches
    assert_allclose([bar.get_width() for bar in bars], comparison.anova().table["sum_sq"])
    ax.figure.draw_without_rendering()


def test_many_rows_are_averaged_in_less_memory_than_the_design(data):
    fit, small = (
        pr.fit("y ~ g * poly(x, 3)", d, backend="mle") for d in (pd.concat([data] * 700), data)
    )
    tracemalloc.start()
    differences, slopes = fit.differences("g"), fit.slopes("x", by="g")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < get_design(fit).rows.x.nbytes
    assert_allclose(get_estimates(differences), get_estimates(small.differences("g")))
    assert_allclose(get_estimates(slopes), get_estimates(small.slopes("x", by="g")), 1e-6)


@pytest.mark.parametrize(
    "compute", [lambda f: f.differences("g"), lambda f: f.anova(), lambda f: f.check()]
)
def test_a_result_names_its_file_and_the_dropped_rows(compute, tmp_path):
    y = [1, 3, np.nan, 2, 5, 4, np.nan, 7]
    pd.DataFrame({"g": [*"abababab"], "y": y}).to_csv(tmp_path / "gaps.csv", index=False)
    result = compute(pr.fit("y ~ g", tmp_path / "gaps.csv", backend="ols"))
    assert "Data: gaps.csv" in repr(result)
    assert "2 of 8 rows" in repr(result)
    result.report(tmp_path / "answer.html")
    assert "gaps.csv" in (tmp_path / "answer.html").read_text(encoding="utf-8")
