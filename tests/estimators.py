"""The normal-equations estimator, in which a test can inject an error into any statistic."""

from types import SimpleNamespace

import numpy as np


def make_textbook_estimator(divisor=lambda w: w.n - w.d, only=None, **overrides):
    """Return an estimator of (X, y) that returns θ and the statistics in `only`, by default all.

    `divisor` and each of `overrides` are functions of the intermediate values `w`. An override
    replaces the statistic of its name.
    """

    def fit_normal_equations(X, y):
        G = np.linalg.inv(X.T @ X)
        w = SimpleNamespace(X=X, y=y, n=len(y), d=X.shape[1], G=G, theta=G @ X.T @ y)
        w.rss = np.sum((y - X @ w.theta) ** 2)
        w.s2 = w.rss / divisor(w)
        w.h = lambda Z: np.diag(Z @ G @ Z.T)
        w.loglik = lambda s2: -w.n / 2 * np.log(2 * np.pi * s2) - w.rss / (2 * s2)
        statistics = {
            "theta": w.theta,
            "sigma2": w.s2,
            "covariance": w.s2 * G,
            "std_error": np.sqrt(w.s2 * np.diag(G)),
            "loglik": w.loglik(w.rss / w.n),
            "var_mean": lambda Z: w.s2 * w.h(Z),
            "var_obs": lambda Z: w.s2 * (1 + w.h(Z)),
        } | {name: override(w) for name, override in overrides.items()}
        return (
            {name: statistics[name] for name in ("theta", *only)}
            if only is not None
            else statistics
        )

    fit_normal_equations.__name__ = "mine"  # the name of its back end
    return fit_normal_equations
