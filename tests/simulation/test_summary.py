"""A study's first note summarizes its results, and its preamble describes its truth."""

import numpy as np

import probreg as pr
from tests.support import MAX_Z_SCORE

X = {"x": np.linspace(0, 1, 50)}


def get_simulated_value(study, quantity):
    return study.table.query(f"quantity == '{quantity}' and backend == 'mle'")["simulated"].item()


def test_notes_report_simulated_values_under_violated_assumption():
    truth = pr.Truth("1 + 2 * x", 0.5, X, pr.noise.Autocorrelated(0.7))
    study = pr.sampling_study(truth, "y ~ x", replicates=4000)
    assert f"{get_simulated_value(study, 'coef_coverage[x]'):.0%}" in study.notes[0]
    assert f"{get_simulated_value(study, 'bias_factor'):.2f} with mle" in study.notes[0]
    assert "below nominal" in study.notes[0]
    assert "0.96" not in study.explanation
    assert all(text in repr(study) for text in ("1 + 2 * x", "σ = 0.5", "0.7", "x from 0 to 1"))


def test_monte_carlo_error_is_not_flagged_as_miscoverage():
    for seed in range(10):
        study = pr.sampling_study(
            pr.Truth("x", 1, X), "y ~ x", replicates=40, backends=["ols"], seed=seed
        )
        assert "(" not in study.notes[0]
    assert "1 − D/N = 0.96" in study.explanation


def test_zero_coverage_is_reported():
    study = pr.sampling_study(pr.Truth("50 * x^2", 0.01, X), "y ~ x", at={"x": [9]}, replicates=99)
    assert "For the true mean: 0% (below nominal)" in study.notes[0]


def test_preamble_shows_lambda_source_weights_and_fitted_coefficients(tmp_path):
    rows = X | {"w": np.arange(1.0, 51)}
    truth = pr.Truth(lambda d: np.sin(d["x"]), lambda d: 0.1 + d["x"], rows, weights="w")
    preamble = " ".join(pr.bias_variance(truth, "y ~ x").preamble)
    assert all(text in preamble for text in (': np.sin(d["x"]),', '= 0.1 + d["x"].', "Weights: w"))
    pr.load_dataset("stackloss").to_csv(tmp_path / "plant.csv", index=False)
    fit = pr.fit("STACKLOSS ~ AIRFLOW", tmp_path / "plant.csv", backend="ols")
    sweep = pr.sampling_sweep(pr.Truth.from_fit(fit), n=[8, 21], replicates=100)
    assert all(text in repr(sweep) for text in ("AIRFLOW = 1.02", "8 or 21 rows", "plant.csv"))


def test_first_note_of_decomposition_names_best_model():
    decomposition = pr.bias_variance(pr.Truth("9 * x^2", 0.5, X), "y ~ x", degrees=range(5))
    # With a correctly specified mean, the variance is σ²D/N.
    assert (
        "degree = 2, where it is 0.265: noise 0.25, bias² 0 and variance 0.015"
        in decomposition.notes[0]
    )


def test_misspecified_mean_targets_projection_coefficients():
    x = np.linspace(-1, 1, 40)
    rows = {"x": x, "u": 0.5 * x + np.cos(9 * x)}
    study = pr.sampling_study(pr.Truth("x + 2 * u", 1.0, rows), "y ~ x", replicates=200)
    slope = np.polyfit(x, x + 2 * rows["u"], 1)[0]
    assert "intervals covered the projection coefficients" in study.explanation
    assert f"x = {slope:.4g}" in study.explanation
    assert "projection coefficient" in study.plot("intervals").get_legend_handles_labels()[1]
    assert "x (projection)" in [
        label.get_text() for label in study.plot("coverage").get_yticklabels()
    ]
    correct_study = pr.sampling_study(pr.Truth("x + 2 * u", 1.0, rows), "y ~ x + u", replicates=200)
    assert "projection" not in correct_study.explanation


def draw_correlated_design(rng, row_count=400):
    x = rng.normal(size=row_count)
    return {"x": x, "u": 0.5 * x + rng.normal(size=row_count)}


def test_intervals_cover_the_projection_coefficients_of_a_random_design():
    """The omitted 2u = x + normal noise, so y on x is a Gaussian linear model with slope 2."""
    truth = pr.Truth("x + 2 * u", 1.0, draw_correlated_design)
    study = pr.sampling_study(truth, "y ~ x", replicates=2000, backends="ols")
    coverages = study.table[study.table["quantity"].str.startswith("coef_coverage")]
    assert len(coverages) == 2
    assert (abs(coverages["simulated"] - 0.95) < MAX_Z_SCORE * np.sqrt(0.95 * 0.05 / 2000)).all()
    slope = study.examples(4).query("quantity == 'x'")["truth"].iloc[0]
    assert abs(slope - 2) < MAX_Z_SCORE * 2 / np.sqrt(200_000)


def test_mean_noise_variance_of_a_random_design_is_precise():
    """With sd = |x| the variance x² has mean 1 and variance 2."""
    truth = pr.Truth("x", lambda rows: np.abs(rows["x"]), draw_correlated_design)
    study = pr.sampling_study(truth, "y ~ x", replicates=100, backends="ols")
    sigma2 = study.examples(4).query("quantity == 'sigma2'")["truth"].iloc[0]
    assert abs(sigma2 - 1) < MAX_Z_SCORE * np.sqrt(2 / 200_000)


def test_a_study_with_known_sigma_has_no_plot_of_its_estimates():
    study = pr.sampling_study(pr.Truth("x", 1.0, X), "y ~ x", replicates=100, sigma=1.0)
    assert study.plots == ("coverage", "intervals")
