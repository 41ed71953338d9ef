"""The rules for linearity, influence and prior-data conflict, and the advice that follows them."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from matplotlib.figure import Figure
from scipy import stats

import probreg as pr
from probreg import priors
from probreg.diagnostics import null_distributions
from probreg.diagnostics.prior_conflict import tabulate_prior_conflict
from tests.diagnostics.test_assumptions import LINEARITY, run_check
from tests.support import MAX_Z_SCORE, K, Y, get_design, prepend_ones_column, simulate_dataset

HOMOSKEDASTICITY, INFLUENCE, CONFLICT = "equal variance", "influence", "prior-data conflict"


def compute_max_count(replicate_count, probability):
    return stats.binom.isf(stats.norm.sf(MAX_Z_SCORE), replicate_count, probability)


def get_suspect(checks, doubt):
    return checks.tables["doubts"].set_index("doubt")["predictor"][doubt]


def make_line(row_count=50, sd=15.0):
    """Return y = 4x − 17 plus noise that is orthogonal to a cubic, so no curve fits better."""
    x, noise = np.linspace(4, 25, row_count), np.random.default_rng(0).normal(size=row_count)
    noise -= np.polyval(np.polyfit(x, noise, 3), x)
    return pd.DataFrame({"x": x, "y": 4 * x - 17 + sd * noise})


def tabulate_conflict(prior, data, formula="y ~ x"):
    """Apply the rule without a posterior, which a non-normal prior would need the sampler for."""
    design = get_design(pr.fit(formula, data, backend="mle"))
    resolved = prior.resolve(design.qr_factor, design.terms)
    return tabulate_prior_conflict(resolved, design.solution, None, 0).set_index("parameter")


def test_logarithmic_mean_of_a_skewed_predictor_is_detected():
    rng, replicate_count = np.random.default_rng(0), 100
    samples = rng.lognormal(size=(replicate_count, 60))
    runs = [run_check("y ~ x", {"x": x, "y": 3 * np.log(x) + rng.normal(size=60)}) for x in samples]
    miss_count = sum(checks.doubts[:1] != (LINEARITY,) for checks in runs)
    assert miss_count <= compute_max_count(replicate_count, 0.01)


@pytest.mark.parametrize("row_count", [60, 500])
def test_heteroskedasticity_does_not_reject_linearity(row_count):
    rng, replicate_count = np.random.default_rng(0), 100
    tests = pd.DataFrame(
        run_check("y ~ x", {"x": x, "y": x + x * rng.normal(size=row_count)}).table.iloc[0]
        for x in rng.lognormal(size=(replicate_count, row_count))
    )
    counts = (tests[["p_value", "p_tabulated"]] <= 0.01).sum()
    assert counts["p_value"] <= compute_max_count(replicate_count, 0.01) < counts["p_tabulated"]


@pytest.mark.parametrize("curvature", [1, 3])
@pytest.mark.parametrize("row_count", [12, 1000])
def test_robust_f_and_its_p_value_equal_a_direct_wild_bootstrap(row_count, curvature, monkeypatch):
    replicate_count = 4000
    monkeypatch.setattr(null_distributions, "_REPLICATE_COUNTS", (replicate_count,) * 2)
    rng, x = np.random.default_rng(0), np.linspace(-2, 2, row_count)
    y = x**2 * rng.normal(size=row_count)
    y += x**2 * (curvature / row_count**0.5 - np.polyfit(x, y, 2)[0])
    leverages = sm.OLS(y, prepend_ones_column(x)).fit().get_influence().hat_matrix_diag
    multipliers = np.sqrt(np.minimum(1, leverages.mean() / leverages))
    large = prepend_ones_column(np.column_stack([x, x**2])) * multipliers[:, None]
    errors = sm.OLS(y * multipliers, large[:, :2]).fit().get_influence().resid_press
    signs = rng.choice([-1, 1], (replicate_count, row_count))
    responses = np.vstack([y * multipliers, signs * errors]).T
    ratios = np.linalg.lstsq(large[:, :2], responses)[1] / np.linalg.lstsq(large, responses)[1]
    expected = (ratios[1:] >= ratios[0]).mean()
    test = run_check("y ~ x", {"x": x, "y": y}).table.iloc[1]
    assert test["robust_f"] == pytest.approx((ratios[0] - 1) * (row_count - 3))
    tolerance = MAX_Z_SCORE * (2 * expected * (1 - expected) / replicate_count) ** 0.5
    assert test["p_value"] == pytest.approx(expected, abs=tolerance)


def test_curvature_in_the_tail_of_a_skewed_predictor_is_detected():
    rng = np.random.default_rng(0)
    for x in rng.lognormal(size=(10, 500)):
        assert LINEARITY in run_check("y ~ x", {"x": x, "y": x**2 + rng.normal(size=500)}).doubts


def test_exact_parabola_in_few_rows_is_detected():
    x = np.arange(4.0, 15)
    assert run_check("y ~ x", {"x": x, "y": 9 - (x - 11) ** 2 / 8}).doubts[0] == LINEARITY


@pytest.mark.parametrize("formula", ["y ~ x1 + x2 + x3", "y ~ x1 * g + scale(x2) + x3"])
def test_predictor_at_fault_is_named(formula):
    data = simulate_dataset(400, 3).assign(g=["a", "b"] * 200)
    noise = np.random.default_rng(1).normal(size=len(data))
    curved = run_check(formula, data.assign(y=20 * data["x1"] + data["x2"] ** 2 + noise))
    assert get_suspect(curved, LINEARITY) == "x2"
    assert "a nonlinear term in 'x2'" in curved.explanation
    unequal = run_check(formula, data.assign(y=data["x1"] + np.exp(data["x3"] / 2) * noise))
    assert get_suspect(unequal, HOMOSKEDASTICITY) == "x3"
    assert "most clearly with 'x3'" in unequal.explanation


@pytest.mark.parametrize(
    ("formula", "options", "advice"),
    [
        ("y ~ x", {"errors": "HC1"}, "errors='HC3'"),
        ("y ~ x", {"cluster": "g"}, "errors='HC3'"),
        ("y ~ x", {"cluster": "g"}, "use cluster="),
        ("y ~ x", {"weights": "w"}, "weights="),
        ("log(y) ~ x", {}, "transformed response"),
    ],
)
def test_noise_advice_omits_what_the_fit_uses(formula, options, advice):
    rng, x, g = np.random.default_rng(0), np.tile(np.linspace(1, 9, 10), 60), np.arange(600) // 10
    y = 1000 + x * (rng.normal(size=600) + rng.normal(size=60)[g])
    data = pd.DataFrame({"x": x, "y": y, "g": g, "w": 1 + g % 2})
    default, checks = run_check("y ~ x", data), run_check(formula, data, **options)
    assert {HOMOSKEDASTICITY, "independent noise"} <= set(default.doubts) & set(checks.doubts)
    assert advice in default.explanation
    assert advice not in checks.explanation


@pytest.mark.parametrize(
    ("formula", "advice"),
    [
        ("y ~ poly(x, 2) + z", "a nonlinear term"),
        ("y ~ x + I(x * x) + z", "a nonlinear term"),
        ("y ~ I(1 / x) + z", "a nonlinear term"),
        ("y ~ log(x) + z", "a nonlinear term"),
        ("y ~ x * z", "an interaction"),
        ("y ~ x", "an interaction"),
        ("sqrt(y) ~ x + z", "transformed response"),
    ],
)
def test_linearity_advice_omits_what_the_formula_has(formula, advice):
    rng = np.random.default_rng(0)
    x, z = rng.uniform(1, 9, (2, 300))
    data = {"x": x, "z": z, "y": 100 + (x - 4) ** 3 + z + rng.normal(size=300)}
    checks = run_check(formula, data)
    assert checks.doubts[0] == LINEARITY
    assert advice not in checks.explanation
    assert advice in run_check("y ~ I(2 * x / 3 - 1) + z", data).explanation


@pytest.mark.parametrize(
    "mistyped_values", [{"x": 250}, {"y": 900}, {"x": 250, "y": 3000}, {"x": 25_000, "y": 0}]
)
def test_mistyped_row_is_the_first_doubt(mistyped_values):
    data = make_line()
    data.loc[45, list(mistyped_values)] = list(mistyped_values.values())
    checks = run_check("y ~ x", data)
    assert checks.doubts[0] == INFLUENCE
    assert "errors=" not in checks.explanation
    deletion = checks.tables["influence"].loc[45]
    expected = smf.ols("y ~ x", data.drop(45)).fit().params["x"]
    assert deletion["estimate_without_row"] == pytest.approx(expected)
    assert f"to {expected:.4g}." in checks.explanation


def test_weighted_deletion_equals_a_refit():
    data = make_line().assign(w=np.linspace(1, 5, 50))
    deletion = run_check("y ~ x", data, weights="w").tables["influence"]
    kept = data.drop(deletion.index)
    expected = smf.wls("y ~ x", kept, weights=kept["w"]).fit().params["x"]
    assert deletion["estimate_without_row"].item() == pytest.approx(expected)
    assert not deletion["is_influential"].item()


def test_slope_that_one_row_determines_is_a_doubt_unless_it_is_a_dummy_variable():
    data = make_line().assign(z=[19] + [8] * 49, dummy=[1] + [0] * 49, g=["a"] + ["b"] * 49)
    assert run_check("y ~ x + z", data).doubts[0] == INFLUENCE
    assert INFLUENCE not in run_check("y ~ x + dummy", data).doubts
    assert INFLUENCE not in run_check("y ~ x + g", data).doubts


def test_row_of_unit_leverage_is_named_in_the_note_and_the_plot():
    data = make_line()
    data.loc[7, "x"] = 1e12
    checks = run_check("y ~ x", data)
    assert "index 7: its leverage is 1, so it alone determines" in checks.explanation
    legend = checks.plot("influence", ax=Figure().add_subplot()).get_legend_handles_labels()[1]
    assert legend[0] == "leverage 1: index 7"


def test_influential_row_gets_its_remedy_when_linearity_is_the_first_doubt():
    data = make_line(sd=2.0).eval("y = y + (x - 15)**2")
    data.loc[7, "x"] = 999
    checks = run_check("y ~ x", data)
    assert checks.doubts[:2] == (LINEARITY, INFLUENCE)
    assert "Verify its values" in checks.explanation


def test_understated_known_sigma_does_not_make_rows_influential():
    assert INFLUENCE not in run_check("y ~ x", make_line(), sigma=0.1).doubts


def test_clean_skewed_data_rarely_raise_influence():
    rng, replicate_count = np.random.default_rng(0), 200
    samples = rng.lognormal(size=(replicate_count, 15))
    runs = [run_check("y ~ x", {"x": x, "y": x + rng.normal(size=15)}) for x in samples]
    doubt_count = sum(INFLUENCE in checks.doubts for checks in runs)
    large_distance_count = sum(checks.residuals["cooks_distance"].max() > 1 for checks in runs)
    assert doubt_count <= compute_max_count(replicate_count, 0.03) < large_distance_count


@pytest.mark.parametrize(
    ("prior", "parameter"),
    [
        (priors.Independent({"x": priors.Normal(0, 0.1)}), "x"),
        (priors.Independent({"x": priors.Normal(10, 1)}), "x"),
        (priors.Ridge(1e4), "x"),
        (priors.Independent(sigma=priors.InverseGamma(50, 50)), "sigma"),
        (priors.Independent(sigma=priors.LogNormal(4, 0.05)), "sigma"),
        (
            priors.Independent({"Intercept": priors.Normal(-17, 5)}, centred=True),
            "Intercept (centred)",
        ),
    ],
)
def test_conflicting_prior_is_a_doubt(prior, parameter):
    checks = run_check("y ~ x", make_line(), backend="exact", prior=prior)
    assert CONFLICT in checks.doubts
    assert f"conflict with the prior on {parameter!r}." in checks.explanation


def test_wide_prior_conflicts_with_an_uncentered_predictor():
    prior = "Independent(Normal(0, 100), HalfCauchy(2.5))"
    assert (
        CONFLICT in run_check("y ~ x", {"x": 2000 + K, "y": Y}, backend="exact", prior=prior).doubts
    )
    assert CONFLICT not in run_check("y ~ x", {"x": K, "y": Y}, backend="exact", prior=prior).doubts


@pytest.mark.parametrize(
    ("prior", "is_conflict"),
    [
        (priors.Laplace(0.05), True),
        (priors.Independent({"x": priors.Uniform(0, 1)}), True),
        (priors.Independent({"x": priors.StudentT(3, 0, 0.1)}), True),
        (priors.Independent({"Intercept": priors.HalfNormal(1000)}), True),
        (priors.Independent(sigma=priors.Uniform(0, 1)), True),
        (priors.Independent({"x": priors.Uniform(0, 1e6)}, priors.Uniform(0, 1e6)), False),
        (priors.Independent({"x": priors.HalfNormal(1e6)}, priors.HalfCauchy(1e6)), False),
        (priors.Independent({"x": priors.Uniform(3.999, 4.001)}), False),
        (priors.Independent(sigma=priors.InverseGamma(0.001, 0.001)), False),
        (priors.WeaklyInformative(), False),
    ],
)
def test_bounded_and_heavy_tailed_priors(prior, is_conflict):
    assert (tabulate_conflict(prior, make_line(sd=3))["p_value"].min() <= 0.01) == is_conflict


def test_conflict_hidden_by_multicollinearity_is_detected_jointly():
    data = make_line()
    data["z"] = data["x"] + 0.01 * np.random.default_rng(1).normal(size=len(data))
    prior = priors.Independent(dict.fromkeys("xz", priors.Normal(0, 0.1)))
    checks = run_check("y ~ x + z", data, backend="exact", prior=prior)
    assert "all coefficients taken together" in checks.explanation


def test_joint_p_value_equals_the_dense_prior_predictive_formula():
    data, mean, covariance = make_line(), np.array([0, 2]), np.array([[100, -2], [-2, 1]])
    prior = priors.Independent(priors.MultivariateNormal(mean, covariance))
    table = run_check("y ~ x", data, backend="exact", prior=prior, sigma=15).tables[
        "prior_conflict"
    ]
    reference = smf.ols("y ~ x", data).fit()
    predictive = covariance + 15**2 * reference.normalized_cov_params.to_numpy()
    deviation = reference.params.to_numpy() - mean
    marginal = stats.chi2.sf(deviation**2 / predictive.diagonal(), 1)
    joint = stats.chi2.sf(deviation @ np.linalg.solve(predictive, deviation), 2)
    np.testing.assert_allclose(table["p_value"], np.minimum(3 * np.append(marginal, joint), 1))


@pytest.mark.parametrize(
    "prior",
    [
        priors.NormalInverseGamma(0, 1, 3, 2),
        priors.Independent(priors.Normal(1, 2), priors.HalfNormal(1)),
        priors.Independent(priors.StudentT(2, 0, 1), priors.Uniform(0, 2)),
    ],
)
def test_data_drawn_from_the_prior_rarely_conflict(prior):
    rng, replicate_count, data = np.random.default_rng(0), 100, make_line(12)
    design = get_design(pr.fit("y ~ x", data, backend="mle"))
    thetas, sigmas = prior.resolve(design.qr_factor, design.terms).draw(replicate_count, rng)
    noise = sigmas[:, None] * rng.normal(size=(replicate_count, len(data)))
    tables = [
        tabulate_conflict(prior, data.assign(y=y))
        for y in thetas @ prepend_ones_column(data["x"]).T + noise
    ]
    conflict_count = sum(table["p_value"].min() <= 0.01 for table in tables)
    assert conflict_count <= compute_max_count(replicate_count, 0.01)
