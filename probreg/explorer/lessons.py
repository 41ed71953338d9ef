"""The lessons. The text of each view is computed from the results that its plots draw."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from probreg.explorer.controls import Control, Lesson, View, create_axes, render_panel
from probreg.fitting.fit import fit
from probreg.fitting.fit_result import Fit
from probreg.penalized.penalties import Ridge
from probreg.priors import Independent, Normal
from probreg.reporting import plot_style
from probreg.simulation import noise
from probreg.simulation.bias_variance import bias_variance
from probreg.simulation.sampling_study import SamplingStudy, sampling_study
from probreg.simulation.truth import Truth

_GRID = pd.DataFrame({"x": np.linspace(-1, 1, 101)})
_INTERCEPT, _SLOPE = 0.5, 0.8
_LINE = f"{_INTERCEPT} + {_SLOPE} * x"
_REPLICATES = 50_000
_DEGREES = range(1, 10)
_MAX_POINTS = 20
_VIOLATIONS: dict[str, tuple[str | float, noise.Noise]] = {
    "nothing": (0.3, noise.Gaussian()),
    "heavy tails": (0.3, noise.StudentT(3)),
    "unequal variance": ("0.05 + 0.6 * x^2", noise.Gaussian()),
    "autocorrelation": (0.3, noise.Autocorrelated(0.7)),
    "multiplicative noise": (0.3, noise.Multiplicative()),
}


def _make_uniform_grid(n: int) -> pd.DataFrame:
    return pd.DataFrame({"x": np.linspace(-1, 1, n)})


def _get_study_row(study: SamplingStudy, quantity: str, backend: str) -> pd.Series[float]:
    return study.table.set_index(["quantity", "backend"]).loc[quantity, backend]


def _plot_sample(truth: Truth, data: pd.DataFrame, fitted: Fit, sample: int) -> Axes:
    ax = create_axes()
    ax.vlines(data["x"], fitted.predict()["mean"], data["y"], color=plot_style.GRAY, linewidth=1)
    style = plot_style.get_line_style(fitted.backend, linestyle="solid", label="fit")
    ax.plot(_GRID["x"], fitted.predict(_GRID)["mean"], **style)
    ax.plot(_GRID["x"], truth.at(_GRID)[0], "--", color=plot_style.BLACK, label="true mean")
    ax.plot(data["x"], data["y"], "o", color=plot_style.BLACK, markersize=4, label="data")
    plot_style.label_axes(ax, f"Sample {sample}", "x", "y")
    return ax


def _build_bias_view(n: int, degree: int, sample: int) -> View:
    truth, formula = Truth(_LINE, 1.0, _make_uniform_grid(n)), f"y ~ poly(x, {degree})"
    data = truth.sample(sample)
    fitted = fit(formula, data, backend="mle")
    study = sampling_study(truth, formula, backends=["mle", "ols"], replicates=_REPLICATES)
    mle, ols = (_get_study_row(study, "bias_factor", name) for name in ("mle", "ols"))
    conclusion = (
        f"With N = {n} and D = {len(fitted.terms)}, theory says that σ̂² averages 1 − D/N = "
        f"{mle['theory']:.3f} of the true σ². In {_REPLICATES:,} samples it averaged "
        f"{mle['simulated']:.3f} ± {2 * mle['mcse']:.3f}, and RSS/(N − D) averaged "
        f"{ols['simulated']:.3f} ± {2 * ols['mcse']:.3f}."
    )
    left_caption = (
        "The fit is the curve of its degree nearest to these points, so it is nearer than the true "
        f"mean is. Here σ̂² = {fitted.noise['estimate'][0]:.2f}; one sample can err either way."
    )
    right_caption = "Both estimates over many samples. The marks on the axis are their averages."
    histogram_ax = study.plot("sigma2", ax=create_axes())
    return View(
        conclusion,
        [
            render_panel(_plot_sample(truth, data, fitted, sample), left_caption),
            render_panel(histogram_ax, right_caption),
        ],
    )


def _build_coverage_view(broken: str, n: int, sample: int) -> View:
    sigma, noise_model = _VIOLATIONS[broken]
    truth = Truth(_LINE, sigma, _make_uniform_grid(n), noise_model)
    data = truth.sample(sample)
    fitted = fit("y ~ x", data, backend="ols")
    slope = fitted.coefficients.set_index("term").loc["x"]
    study = sampling_study(truth, "y ~ x", backends=["ols"], replicates=_REPLICATES)
    coverage = _get_study_row(study, "coef_coverage[x]", "ols")
    if abs(coverage["simulated"] - study.level) < 0.01:
        verdict = "That is within one percentage point of the nominal level."
    else:
        verdict = (
            f"The intervals are too {'short' if coverage['simulated'] < study.level else 'long'}."
        )
    conclusion = (
        f"With {broken if broken != 'nothing' else 'nothing broken'} and N = {n}, the 95% interval "
        f"for the slope covered the truth in {coverage['simulated']:.1%} ± "
        f"{2 * coverage['mcse']:.1%} of {_REPLICATES:,} samples. {verdict}"
    )
    left_caption = (
        f"This sample's interval is {slope['lower']:.2f} to {slope['upper']:.2f}, and the true "
        f"slope is {_SLOPE}."
    )
    right_caption = "The intervals of 100 other samples. At nominal coverage, about 5 would miss."
    intervals_ax = study.plot("intervals", ax=create_axes(), term="x")
    return View(
        conclusion,
        [
            render_panel(_plot_sample(truth, data, fitted, sample), left_caption),
            render_panel(intervals_ax, right_caption),
        ],
    )


def _build_tradeoff_view(degree: int, n: int, sigma: float, penalty: float) -> View:
    truth, formula = Truth("sin(pi * x)", sigma, _make_uniform_grid(n)), "y ~ poly(x, 1, raw=TRUE)"
    decomposition = bias_variance(
        truth, formula, estimator=Ridge(penalty), degrees=_DEGREES, at=_GRID
    )
    row = decomposition.table.set_index("degree").loc[degree]
    conclusion = (
        f"At degree {degree} with N = {n}, the expected squared error is {row['error']:.4f}: "
        f"noise {row['noise']:.4f}, bias² {row['bias2']:.4f} and variance "
        f"{row['variance']:.4f}. It is least at degree {decomposition.best['degree']:.0f}, "
        f"where it is {decomposition.best['error']:.4f}."
    )
    fits_ax = decomposition.plot("fits", ax=create_axes(), row=_DEGREES.index(degree))
    decomposition_ax = decomposition.plot("decomposition", ax=create_axes())
    decomposition_ax.set_xticks(_DEGREES)
    decomposition_ax.get_xticklabels()[_DEGREES.index(degree)].set_bbox(
        {"boxstyle": "circle", "fill": False}
    )
    left_caption = (
        "Each fit is to a new sample. Their scatter is variance; their average's miss is bias."
    )
    right_caption = "The error at every degree, averaged over x. The degree chosen is circled."
    return View(
        conclusion,
        [render_panel(fits_ax, left_caption), render_panel(decomposition_ax, right_caption)],
    )


def _build_posterior_view(points: int, prior_sd: float, sigma: float, sample: int) -> View:
    truth = Truth(_LINE, sigma, lambda rng: {"x": rng.uniform(-1, 1, _MAX_POINTS)})
    data, prior = truth.sample(sample), Independent(Normal(0, prior_sd))
    previous_fit, current_fit = (
        fit("y ~ x", data[:row_count], backend="exact", prior=prior, sigma=sigma)
        for row_count in (max(points - 1, 0), points)
    )
    previous_slope, slope = (
        fitted.coefficients.set_index("term").loc["x"] for fitted in (previous_fit, current_fit)
    )
    slope_summary = f"the slope has mean {slope['estimate']:.2f} and sd {slope['std_error']:.3f}"
    conclusion = f"Before any data there is only the prior: {slope_summary}."
    if points:
        conclusion = (
            f"After point {points}, {slope_summary}. Before it, the mean was "
            f"{previous_slope['estimate']:.2f} and the sd {previous_slope['std_error']:.3f}."
        )
    half_width = max(3 * prior_sd, 1.5)
    joint_ax = current_fit.plot(
        "joint", ax=create_axes(), xlim=(-half_width, half_width), ylim=(-half_width, half_width)
    )
    joint_ax.plot(_INTERCEPT, _SLOPE, "X", color=plot_style.RED, markersize=9, mec="white")
    lines_ax = current_fit.plot("lines", ax=create_axes(), xlim=(-1, 1))
    lines_ax.plot(_GRID["x"], truth.at(_GRID)[0], "--", color=plot_style.RED, linewidth=2)
    y_limit = max(data["y"].abs().max() + 0.2, 2.5)  # the same for every number of points
    lines_ax.set_ylim(-y_limit, y_limit)
    left_caption = (
        "Each point here is a line: an intercept and a slope. The red cross is the truth."
    )
    right_caption = (
        "Lines drawn from the green region, with the points seen. The red one is the truth."
    )
    return View(
        conclusion, [render_panel(joint_ax, left_caption), render_panel(lines_ax, right_caption)]
    )


_ROWS = Control("n", "rows N", (10, 12, 15, 20, 30, 50, 100), 15)
_SIGMA = Control("sigma", "noise σ", (0.05, 0.1, 0.2, 0.3, 0.5, 1), 0.3)
_SAMPLE = Control("sample", "sample number", range(1, 21), 1)
_MARGIN_GLOSSARY = {
    "±": "Two Monte Carlo errors: how far a simulation of this size can be off by chance."
}

_LESSONS = (
    Lesson(
        "bias",
        "Why is σ̂² too small?",
        "The truth is a straight line with noise of variance σ² = 1. A polynomial is fitted to it, "
        "and σ² is estimated from the residuals.",
        (_ROWS, Control("degree", "degree", range(1, 8), 2), _SAMPLE),
        _build_bias_view,
        "Raise the degree, and watch the curve overfit the noise. Then raise N.",
        {
            "N, D": "The number of rows, and of coefficients: the degree plus 1.",
            "RSS": "The sum of the squared residuals, which are the grey lines.",
            "σ̂², mle": "RSS/N, the maximum-likelihood estimate of σ².",
            "ols": "RSS/(N − D), the estimate that least-squares programs print.",
            **_MARGIN_GLOSSARY,
        },
    ),
    Lesson(
        "coverage",
        "What does a broken assumption do to a 95% interval?",
        "The truth is a straight line. The usual interval for its slope assumes that the noise is "
        "normal, independent and of one variance.",
        (Control("broken", "what is broken", list(_VIOLATIONS), "nothing"), _ROWS, _SAMPLE),
        _build_coverage_view,
        "Break each assumption in turn. Which ones matter, and do more rows help?",
        {
            "coverage": "The share of samples whose interval contains the true value.",
            "ols": "Ordinary least squares, with its t interval.",
            "heavy tails": "Outliers: the noise is Student's t with 3 degrees of freedom.",
            "unequal variance": "σ is 0.05 in the middle and 0.65 at both ends.",
            "autocorrelation": "Each row's noise has correlation 0.7 with that of the row before.",
            "multiplicative noise": "σ is 30% of the size of the mean.",
            **_MARGIN_GLOSSARY,
        },
    ),
    Lesson(
        "tradeoff",
        "Why does a more flexible model not always predict better?",
        "The truth is a sine, which no polynomial matches exactly. Each degree is judged by how "
        "well it predicts new observations.",
        (
            Control("degree", "degree", _DEGREES, 1),
            _ROWS,
            _SIGMA,
            Control("penalty", "ridge penalty α", (0, 0.0001, 0.001, 0.01, 0.1, 1, 10), 0),
        ),
        _build_tradeoff_view,
        "Go from degree 1 to 9. Then take only 10 rows, and add a small penalty.",
        {
            "noise": "σ², which no model can predict.",
            "bias²": "The squared distance from the average fit to the true mean.",
            "model bias²": "The part that even the best polynomial of this degree has.",
            "estimation bias²": "The rest, which comes from a penalty or from having few x values.",
            "variance": "How much the fit changes from one sample to the next.",
            "ridge penalty": "The fit minimises RSS + α × (the sum of the squared slopes).",
        },
    ),
    Lesson(
        "posterior",
        "How does a prior become a posterior?",
        f"The truth is the line y = {_INTERCEPT} + {_SLOPE}x, and σ is known. The points arrive "
        "one at a time, and each posterior is the prior for the next point.",
        (
            Control("points", "points seen", range(_MAX_POINTS + 1), 0),
            Control("prior_sd", "prior sd", (0.1, 0.2, 0.5, 1, 2), 1),
            _SIGMA,
            _SAMPLE,
        ),
        _build_posterior_view,
        "Add one point, then a second. Then make the prior narrow, so that it rules out the truth.",
        {
            "prior": "Belief before the data: intercept and slope are each normal about 0.",
            "likelihood": "How well each line fits the points seen. One point gives a strip.",
            "posterior": "Belief after the data: the prior times the likelihood.",
            "sd": "Standard deviation: the uncertainty of the belief.",
        },
    ),
)
LESSONS = {lesson.name: lesson for lesson in _LESSONS}
