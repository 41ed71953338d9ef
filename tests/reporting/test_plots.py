import pickle

import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import stats

import probreg as pr
from tests.support import K, Y, compare_with_special_characters, simulate_dataset

SINE = pr.Truth("sin(2 * x)", 0.3, {"x": np.linspace(-2, 2, 15)})
DATA = simulate_dataset(30, 9)
RESULTS = {
    "awkward names": compare_with_special_characters,
    "sampled": lambda: pr.compare("y ~ x1 + x2", DATA, prior="Laplace(1)"),
    "weighted, with a log": lambda: pr.fit(
        "y ~ log(x)", {"x": K, "y": Y}, weights=K, backend="exact"
    ),
    "no moments": lambda: pr.compare("y ~ x1", DATA.head(3), backends="ols,exact"),
    "dates": lambda: pr.fit(
        "y ~ days(d)", {"d": pd.date_range("2020", periods=8), "y": Y}, backend="exact"
    ),
    "factors": lambda: pr.fit("y ~ C(k) + b", {"k": K % 3, "b": K > 4, "y": Y}, backend="exact"),
    "arrays": lambda: pr.fit_arrays(K, Y, backend="exact"),
    "checks": lambda: compare_with_special_characters().check(),
    "study": lambda: pr.sampling_study(SINE, "y ~ x", replicates=200),
    "sweep": lambda: pr.sampling_sweep(SINE, "y ~ x", n=[4, 9], replicates=200),
    "degrees": lambda: pr.bias_variance(SINE, "y ~ x", degrees=range(6)),
    "both swept": lambda: pr.bias_variance(
        SINE, "y ~ x", degrees=[1, 4], estimator=pr.Ridge([0, 1])
    ),
    "penalties": lambda: pr.bias_variance(
        SINE, "y ~ x", estimator=pr.Ridge([0, 1, 9]), replicates=50
    ),
    "formulas": lambda: pr.bias_variance(SINE, ["y ~ 1", "y ~ x"]),
    "one model": lambda: pr.bias_variance(SINE, "y ~ x"),
    "ridge": lambda: pr.fit_penalised("y ~ .", DATA, pr.Ridge()),
    "choice": lambda: pr.compare_models(["y ~ x1", "y ~ ."], DATA, psis=False),
    "prior": lambda: pr.prior_sweep("y ~ x1", DATA, "Ridge(1)", n=[5, 30]),
    "calibration": lambda: pr.calibrate(
        "y ~ x1", DATA, "WeaklyInformative", backend="exact", simulations=20
    ),
    "claims": lambda: pr.validate(claims=["score", "optimism", "unsquared-bias"], replicates=2000),
    "figures": lambda: pr.load_model("spring").validate(),
}


def render_plot(result, kind=None, **options):
    ax = Figure(figsize=(8, 5), dpi=30).add_subplot()
    assert result.plot(kind, ax=ax, **options) is ax
    ax.figure.draw_without_rendering()
    return ax


@pytest.mark.parametrize("name", RESULTS)
def test_every_result_prints_pickles_exports_and_draws(name):
    result, settings = RESULTS[name](), dict(mpl.rcParams)
    assert repr(pickle.loads(pickle.dumps(result))) == repr(result)
    assert "<table>" in result._repr_html_()
    assert all(map(result.export, ("json", "markdown", "latex", "csv")))
    for kind in result.plots:
        if (name, kind) != ("no moments", "residuals"):
            ax = render_plot(result, kind)
            assert all([ax.get_xlabel(), ax.get_ylabel(), ax.get_title("left"), ax.has_data()])
    assert dict(mpl.rcParams) == settings
    assert not plt.get_fignums()


def get_curves(ax):
    return {line.get_label(): line.get_xydata() for line in ax.lines}


def test_densities_match_the_t_distribution(comparison):
    lines_by_label = get_curves(render_plot(comparison, "posterior", term="AIRFLOW"))
    for label in ("exact posterior", "ols: sampling (t)"):
        x, density = lines_by_label[label].T
        np.testing.assert_allclose(density, stats.t.pdf(x, 17, 0.7156402, 0.1348582), rtol=1e-4)


def test_ellipse_is_the_boundary_of_the_f_test(comparison):
    outline = get_curves(render_plot(comparison, "ellipse", terms=["AIRFLOW", "WATERTEMP"]))[
        "ols (F)"
    ]
    test = comparison.fits["ols"].native.f_test((np.eye(4)[1:3], outline[37]))
    assert test.pvalue == pytest.approx(0.05)


def test_a_back_end_keeps_its_colour_everywhere(comparison):
    study = comparison.study(replicates=200)
    plots = [
        (comparison, kind) for kind in ("coefficients", "fit", "variance", "posterior", "ellipse")
    ]
    lines = [line for pair in (*plots, (study, "sigma2")) for line in render_plot(*pair).lines]
    assert len({line.get_color() for line in lines if line.get_label().startswith("mle")}) == 1


def test_non_covering_intervals_are_marked():
    study = pr.sampling_study(SINE, "y ~ poly(x, 7)", level=0.5, replicates=100)
    rows = study.examples().query("quantity == 'Intercept' and backend == 'ols'")
    missed = rows[~rows["truth"].between(rows["lower"], rows["upper"])]
    lines_by_label = get_curves(render_plot(study, "intervals", term="Intercept", backend="ols"))
    assert list(lines_by_label[f"misses ({len(missed)})"][:, 0]) == list(missed["replicate"] + 1)


def test_invalid_options_leave_no_open_figure(comparison):
    for kind, options, message in (
        ("elipse", {}, "Did you mean 'ellipse'"),
        ("fit", {"x": "air"}, "variable"),
        ("fit", {"colour": 1}, "option"),
    ):
        with pytest.raises(pr.InputError, match=message):
            comparison.plot(kind, **options)
    assert not plt.get_fignums()
    plt.close(comparison.plot().figure)


def test_long_names_stay_distinct():
    name = "highest level of education reached"
    data = simulate_dataset(30, 1).assign(
        **{name: ["secondary a", "secondary b", "secondary c"] * 10}
    )
    formulas = [f"y ~ x1 * `{name}`", f"y ~ x1 + `{name}`", f"y ~ `{name}`"]
    ax = pr.fit(formulas[0], data, backend="ols").plot()
    assert len({tick.get_text().splitlines()[0] for tick in ax.get_yticklabels()}) == 6
    ax = pr.compare_models(formulas, data, psis=False).plot()
    assert len({tick.get_text() for tick in ax.get_xticklabels()}) == 3


def test_clipped_bars_are_labeled_with_their_height():
    x = np.linspace(-2, 2, 15)
    ax = render_plot(pr.bias_variance(pr.Truth("5 * x", 0.3, {"x": x}), "y ~ x", degrees=[0, 1]))
    # A constant misses the whole slope, and estimates one number from 15 points.
    height = 0.3**2 + np.mean((5 * x) ** 2) + 0.3**2 / 15
    assert height > ax.get_ylim()[1]
    assert [(t.get_position()[0], t.get_text()) for t in ax.texts] == [(0, f"{height:.3g} →")]
