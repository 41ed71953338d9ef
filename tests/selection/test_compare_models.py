import numpy as np
import pytest
import statsmodels.formula.api as smf
from scipy import integrate, stats
from statsmodels.stats import anova

import probreg as pr
from probreg.library_isolation import suppress_warnings
from tests.support import MAX_Z_SCORE, REFERENCE_DIRECTORY, prepend_ones_column, simulate_dataset

DATA = simulate_dataset(30, 3).assign(w=np.linspace(1, 2, 30))
FORMULAS = ["y ~ 1", "y ~ x1", "y ~ x2", "y ~ x1 + x3"]


def test_criteria_and_f_tests_match_statsmodels():
    data = DATA.assign(x3=DATA["x3"].where(DATA.index > 1))
    choice = pr.compare_models(FORMULAS, data, psis=False)
    sm_fits = [smf.ols(formula, data.dropna()).fit() for formula in FORMULAS]
    for row, sm_fit in zip(choice.table.itertuples(), sm_fits, strict=True):
        press = np.mean(sm_fit.get_influence().resid_press ** 2)
        cp = sm_fit.ssr / sm_fits[-1].scale - 28 + 2 * row.d
        np.testing.assert_allclose(
            [row.loglik, row.aic, row.loo_mse, row.cp], [sm_fit.llf, sm_fit.aic + 2, press, cp]
        )
    assert list(choice.nested["against"]) == ["y ~ 1", "y ~ 1", "y ~ x1"]
    assert choice.nested["p_value"][2] == pytest.approx(
        anova.anova_lm(sm_fits[1], sm_fits[3])["Pr(>F)"][1]
    )


@pytest.mark.parametrize("outlier", [0, 300, 1e6])
@pytest.mark.parametrize(
    "prior",
    ["NormalInverseGamma(0, 2, 3, 2)", "Independent(Normal(0, 2), HalfCauchy(1))", "Reference"],
)
def test_exact_leave_one_out_equals_refitting(prior, outlier):
    data = DATA.head(12).assign(y=lambda d: d["y"] + outlier * (d.index == 3))

    def compute_log_evidence(rows):
        return pr.fit("y ~ x1", rows, prior=prior, weights="w", backend="exact").native.log_evidence

    expected = sum(
        compute_log_evidence(data) - compute_log_evidence(data.drop(index=row))
        for row in data.index
    )
    choice = pr.compare_models(["y ~ x1"], data, prior=prior, weights="w", psis=False)
    assert choice.table["elpd_loo"][0] == pytest.approx(expected, rel=1e-7)


def test_psis_approximates_exact_elpd_and_ranking_matches_arviz():
    import arviz as az

    table = pr.compare_models(FORMULAS[:2], DATA, weights="w").table
    # The Monte Carlo error of the sum is about √(p_loo / ESS), which is under 0.06.
    np.testing.assert_allclose(table["elpd_psis"], table["elpd_loo"], atol=0.3)
    fits = {
        f: pr.fit(f, DATA, weights="w", backend="pymc").draws(log_likelihood=True)
        for f in FORMULAS[:2]
    }
    assert az.compare(fits).index[0] == table["formula"][table["elpd_loo"].idxmax()]


def test_bayes_factor_matches_zellner_formula_and_requires_proper_prior():
    choice, r2 = (
        pr.compare_models(FORMULAS, DATA, prior="Zellner", psis=False),
        smf.ols(FORMULAS[3], DATA).fit().rsquared,
    )
    assert choice.bayes_factor(FORMULAS[3], 0) == pytest.approx(
        31 ** (27 / 2) / (1 + 30 * (1 - r2)) ** (29 / 2)
    )
    flat = pr.compare_models(FORMULAS, DATA, psis=False)
    assert flat.table["log_evidence"].isna().all()
    assert flat.nested["bayes_factor"].isna().all()
    with pytest.raises(pr.InputError, match="arbitrary"):
        flat.bayes_factor(1, 2)
    shared = pr.compare_models(
        FORMULAS[1::2], DATA, prior="Independent({'x3': Normal(0, 1)})", psis=False
    )
    assert shared.bayes_factor(1, 0) > 0


def test_degree_sweep_gives_nested_models_and_bic_rejects_underfitting():
    data = pr.Truth("x^3 - x", 0.05, {"x": np.linspace(-1, 1, 40)}).sample()
    choice = pr.compare_models("y ~ x", data, degrees=range(9), psis=False)
    table = choice.table.set_index("degree")
    assert table["loglik"].is_monotonic_increasing
    assert table["bic"][3:].max() < table["bic"][:3].min()
    assert len(choice.nested) == 8
    with pytest.raises(pr.InputError, match="different responses"):
        pr.compare_models(["y ~ x", "exp(y) ~ x"], data)


def test_unit_leverage_row_gives_infinite_leave_one_out_error():
    table = pr.compare_models(["y ~ I(w == 1)"], DATA, psis=False).table
    assert (table["loo_mse"][0], table["elpd_loo"][0]) == (np.inf, -np.inf)


def test_elpd_is_correct_when_remaining_rows_fit_exactly():
    def compute_elpd(x, y, prior):
        return pr.compare_models(["y ~ x"], {"x": x, "y": y}, prior=prior, psis=False).table[
            "elpd_loo"
        ][0]

    def compute_log_evidence(rows):
        x, y = np.array([[1, 1], [1, 2], [1, 3]])[rows], np.array([1, 3, 2])[rows]

        def compute_joint_density(sigma):
            covariance = 100 * x @ x.T + sigma**2 * np.eye(len(y))
            return stats.multivariate_normal.pdf(y, cov=covariance) * stats.halfnorm.pdf(
                sigma, scale=2
            )

        return np.log(integrate.quad(compute_joint_density, 0, 20, epsabs=0)[0])

    prior = "Independent(Normal(0, 10), HalfNormal(2))"
    expected = 3 * compute_log_evidence([0, 1, 2]) - sum(
        map(compute_log_evidence, ([0, 1], [0, 2], [1, 2]))
    )
    assert compute_elpd([1, 2, 3], [1, 3, 2], prior) == pytest.approx(expected)
    x = np.arange(8.0)
    assert (
        compute_elpd(x, 2 * x + 5 * (x == 3), prior)
        == compute_elpd(x, 2 * x + 5 * (x == 3), None)
        == -np.inf
    )


def compute_dense_log_evidence(x, y, sd, sigma, weights=1.0):
    covariance = sd**2 * x @ x.T + sigma**2 * np.eye(len(y)) / weights
    return stats.multivariate_normal.logpdf(y, cov=covariance) if len(y) else 0.0


@pytest.mark.parametrize("n", [1, 4, 10])
def test_underdetermined_marginal_likelihood_and_elpd_match_dense_formulas(n):
    rng = np.random.default_rng(n)
    x, w = rng.uniform(0, 1, n), rng.uniform(1, 2, n)
    y = np.sin(6 * x) + rng.normal(0, 0.3, n)
    table = pr.compare_models(
        "y ~ poly(x, 1, raw=TRUE)", {"x": x, "y": y}, degrees=range(12), weights=w,
        prior="Independent(Normal(0, 10))", sigma=0.3, psis=False,
    ).table  # fmt: skip

    def compute_log_evidence(degree, rows):
        return compute_dense_log_evidence(np.vander(x[rows], degree + 1), y[rows], 10, 0.3, w[rows])

    full_log_evidence = np.array(
        [compute_log_evidence(degree, np.arange(n)) for degree in range(12)]
    )
    loo_log_evidence = [
        [compute_log_evidence(degree, np.arange(n) != row) for row in range(n)]
        for degree in range(12)
    ]
    pointwise = full_log_evidence[:, None] - loo_log_evidence
    differences = pointwise - pointwise[pointwise.sum(axis=1).argmax()]
    np.testing.assert_allclose(table["log_evidence"], full_log_evidence)
    np.testing.assert_allclose(
        table["probability"], np.exp(full_log_evidence) / np.exp(full_log_evidence).sum()
    )
    np.testing.assert_allclose(table["elpd_diff"], differences.sum(axis=1), atol=1e-7)
    if n > 1:
        np.testing.assert_allclose(
            table["elpd_diff_se"], n * stats.sem(differences, axis=1), atol=1e-7
        )
    assert table.loc[n:, ["loglik", "aic", "bic", "cp", "loo_mse"]].isna().all(axis=None)
    assert table.loc[: min(n, 6) - 1, "aic"].notna().all()


def test_model_without_mle_or_posterior_is_rejected_by_name():
    with pytest.raises(pr.InputError, match=r"In y ~ poly\(x1, 3\).*proper prior"):
        pr.compare_models("y ~ x1", DATA.head(4), degrees=range(4), psis=False)
    with pytest.raises(pr.InputError, match="no rows"):
        pr.compare_models(FORMULAS, DATA.head(0), prior="WeaklyInformative", psis=False)


def test_known_sigma_is_not_counted_in_aic_and_gives_chi_squared_test():
    choice = pr.compare_models(["y ~ x1", "y ~ x1 + x2 + x3"], DATA, sigma=1.5, psis=False)
    sm_fits = [smf.ols(formula, DATA).fit() for formula in choice.table["formula"]]
    loglik = np.array([stats.norm.logpdf(sm_fit.resid, scale=1.5).sum() for sm_fit in sm_fits])
    np.testing.assert_allclose(choice.table["aic"], [4, 8] - 2 * loglik)
    np.testing.assert_allclose(
        choice.table["cp"], [fit.ssr / 2.25 - 2 * fit.df_resid + 30 for fit in sm_fits]
    )
    assert choice.nested["p_value"][0] == pytest.approx(stats.chi2.sf(2 * np.ptp(loglik), 2))


@pytest.mark.parametrize("formula", ["y ~ x1 + x3", "y ~ x1 + w - 1"])
def test_bayesian_r_squared_is_the_median_over_independent_draws(formula):
    sm_fit, rng = smf.wls(formula, DATA, weights=DATA["w"]).fit(), np.random.default_rng(0)
    sigma2 = sm_fit.ssr / rng.chisquare(sm_fit.df_resid, 40_000)
    deviations = rng.multivariate_normal(0 * sm_fit.params, sm_fit.normalized_cov_params, 40_000)
    means = (sm_fit.params.to_numpy() + np.sqrt(sigma2)[:, None] * deviations) @ sm_fit.model.exog.T
    means -= np.average(means, axis=1, weights=DATA["w"])[:, None]
    variance = means**2 @ DATA["w"].to_numpy() / 29
    bayes_r2 = pr.compare_models([formula], DATA, weights="w", psis=False).table["bayes_r2"][0]
    quantile = np.mean(variance / (variance + sigma2) < bayes_r2)
    assert abs(quantile - 0.5) < MAX_Z_SCORE * 0.5 * np.sqrt(1 / 4000 + 1 / 40_000)


@pytest.mark.parametrize("seed", range(8))
def test_best_model_must_lead_every_other_by_two_standard_errors(seed):
    choice = pr.compare_models(
        [*FORMULAS, "y ~ x1 + x2 + x3"], simulate_dataset(40, 3, seed), psis=False
    )
    rivals = choice.table.query("elpd_diff < 0")
    is_clear = (-rivals["elpd_diff"] > 2 * rivals["elpd_diff_se"]).all()
    assert choice.notes[0].startswith("Best" if is_clear else "No winner")
    assert "Best" not in " ".join(choice.notes[1:])


def test_reparameterized_models_tie_and_nesting_uses_column_space():
    formulas = ["y ~ x1", "y ~ I(3 * x1 + 1)", "y ~ I(x1 + x2) + I(x1 - x2)", "y ~ x2 + x3"]
    notes = pr.compare_models(formulas[:2], DATA, psis=False).notes
    assert notes[0].startswith("No winner")
    assert " = ".join(formulas[:2]) in notes[1]
    assert list(pr.compare_models(formulas, DATA, psis=False).nested["formula"]) == [formulas[2]]


def test_kidiq_has_no_best_model():
    if not (path := REFERENCE_DIRECTORY / "textbook" / "kidiq.csv").exists():
        pytest.skip("the outside reference data (kidiq.csv) is not present")
    formulas = ["kid_score ~ mom_hs + mom_iq", "kid_score ~ mom_hs * mom_iq"]
    assert "Best" not in pr.compare_models(formulas, path, psis=False).explanation


@pytest.mark.parametrize("prior", ["Reference", "Laplace(1)"])
def test_psis_on_influential_rows_matches_psis_on_all_rows(prior):
    import arviz as az

    data = simulate_dataset(200, 2).assign(w=np.linspace(1, 3, 200))
    data.loc[77, ["x1", "y"]] = 12, 9
    choice = pr.compare_models(["y ~ x1 + x2"], data, prior=prior, weights="w")
    fit = pr.fit("y ~ x1 + x2", data, prior=prior, weights="w", backend="pymc")
    with suppress_warnings():
        full = az.loo(fit.draws(log_likelihood=True), pointwise=True, reff=1.0)
    # The draws are the same. In the rows left out their error is under √(p_loo / ESS) = 0.06.
    assert choice.table["elpd_psis"][0] == pytest.approx(full.elpd, abs=MAX_Z_SCORE * 0.06)
    assert choice.table["pareto_k"][0] == pytest.approx(float(full.pareto_k.max()))
    assert "50 most influential rows" in choice.explanation
    assert "exceeds 0.7" in choice.explanation


def test_sweep_marginal_likelihood_matches_dense_formula_and_peaks_at_empirical_bayes():
    x, prior = prepend_ones_column(DATA[["x1", "x2"]]), "Independent(Normal(0, 1))"
    table = pr.prior_sweep("y ~ x1 + x2", DATA, prior, strengths=[0.01, 1, 50], sigma=2).table
    expected = [
        compute_dense_log_evidence(x, DATA["y"], alpha**-0.5, 2) for alpha in table["strength"]
    ]
    np.testing.assert_allclose(table["log_evidence"], expected)
    zero_row_table = pr.prior_sweep("y ~ x1", DATA, prior, n=[0], sigma=2).table
    np.testing.assert_allclose(
        zero_row_table[["log_evidence", "std_error"]], [[0, 1]] * 2, atol=1e-12
    )
    sweep = pr.prior_sweep("y ~ x1 + x2", DATA, "EmpiricalBayes", strengths=[0.99, 1, 1.01])
    assert sweep.notes[0] == "Of the strengths tried, 1 has the highest marginal likelihood."
    assert (
        "end of the range" in pr.prior_sweep("y ~ x1", DATA, prior, strengths=[1e3, 1e4]).notes[0]
    )


@pytest.mark.parametrize("seed", range(12))
def test_the_best_model_leads_by_four_and_by_two_standard_errors(seed):
    data = simulate_dataset(100, 2, seed, correlation=0)
    noise = np.random.default_rng(seed).normal(size=(2, 100))[1]
    data["y"] = data["x1"] + 0.05 * seed * data["x2"] + noise
    choice = pr.compare_models(["y ~ x1", "y ~ x1 + x2"], data, psis=False)
    rival, leader = choice.table.sort_values("elpd_loo").itertuples()
    lead = leader.elpd_loo - rival.elpd_loo
    is_clear = lead >= 4 and lead > 2 * rival.elpd_diff_se
    assert choice.best == (leader.formula if is_clear else None)
    assert (f"closest rival, {rival.formula}," in choice.explanation) is not is_clear


def test_no_model_is_best_while_another_has_no_elpd():
    data = simulate_dataset(60, 1).assign(g=["single"] + ["a"] * 59)
    data["y"] += 5 * data["x1"]
    assert pr.compare_models(["y ~ 1", "y ~ x1"], data, psis=False).best == "y ~ x1"
    assert pr.compare_models(["y ~ 1", "y ~ x1", "y ~ x1 + g"], data, psis=False).best is None


@pytest.mark.parametrize(
    ("keyword", "message"),
    [("errors", "takes no errors="), ("level", "Unknown keyword 'level'. Choose from 'degrees'")],
)
def test_unsupported_keyword_is_rejected_and_not_suggested(keyword, message):
    with pytest.raises(pr.InputError, match=message):
        pr.compare_models(["y ~ 1", "y ~ x1"], simulate_dataset(20, 1), **{keyword: "HC3"})
