"""Which coefficients a plot shows by default, and the point estimates that it draws."""

import numpy as np

from probreg.adapters.backend_fit import BackendFit
from probreg.adapters.linear_combination import LinearCombination
from probreg.linalg.arrays import Array
from probreg.reconciliation.decomposition import UNEXPLAINED
from probreg.reconciliation.fit_group import FitGroup, has_informative_prior, select_primary_fit
from probreg.reporting.plot_style import find_term_index


def compute_point_estimates(combination: LinearCombination) -> Array:
    """Return the estimates, with the median where a posterior has no mean."""
    estimates = combination.estimate
    if np.isfinite(estimates).all():
        return estimates
    return np.where(np.isfinite(estimates), estimates, combination.compute_interval(1e-6)[0])


def find_terms_with_intervals(fit: BackendFit) -> list[int]:
    """Return the indices of the coefficients whose intervals are not nan."""
    is_undefined = np.isnan(fit.adapter.coefficients.compute_interval(fit.level)).all(axis=0)
    return np.flatnonzero(~is_undefined).tolist()


def select_term(group: FitGroup, term: str | None) -> int:
    """Return the index of `term`.

    The default is a term that the explanation names, or else the first slope with an interval.
    """
    if term is None and (highlighted := _find_highlighted_terms(group)):
        return highlighted[0]
    index = find_term_index(group.design.terms, term)
    if term is not None:
        return index
    with_intervals = find_terms_with_intervals(select_primary_fit(group))
    return next((j for j in with_intervals if j >= index), index)


def select_default_pair(group: FitGroup) -> list[str]:
    """Return the last two terms that have intervals, or the last two if fewer have them."""
    terms = group.design.terms
    with_intervals = [terms[j] for j in find_terms_with_intervals(select_primary_fit(group))]
    return with_intervals[-2:] if len(with_intervals) >= 2 else list(terms[-2:])


def rank_terms(group: FitGroup) -> list[int]:
    """Return term indices: first those that the explanation names, then the other slopes."""
    slopes = _rank_slopes_by_significance(select_primary_fit(group))
    return list(dict.fromkeys([*_find_highlighted_terms(group), *slopes]))


def _rank_slopes_by_significance(fit: BackendFit) -> list[int]:
    """Return the slopes' indices, by decreasing |midpoint| / width of their intervals."""
    lower, upper = fit.adapter.coefficients.compute_interval(fit.level)
    with np.errstate(divide="ignore", invalid="ignore"):
        order = np.argsort(-np.abs(upper + lower) / (upper - lower), kind="stable")
    return [j for j in order.tolist() if j >= fit.design.qr_factor.intercept]


def _find_highlighted_terms(group: FitGroup) -> list[int]:
    """Return the indices of unexplained terms, then those that a prior shifts and narrows most."""
    if not group.is_comparison:
        return []
    table, terms, baseline = group.reconciliation, group.design.terms, group.baseline
    quantities = table.loc[table["verdict"] == UNEXPLAINED, "quantity"]  # as in "estimate[x1]"
    names = [quantity.partition("[")[2].removesuffix("]") for quantity in quantities]
    indices = [terms.index(name) for name in dict.fromkeys(names) if name in terms]
    if baseline and (bayesian_fit := group.posterior_fit) and has_informative_prior(group):
        least_squares = baseline.adapter.model_based.coefficients
        posterior = bayesian_fit.adapter.coefficients
        with np.errstate(divide="ignore", invalid="ignore"):
            shifts = (posterior.estimate - least_squares.estimate) ** 2 / least_squares.variance
            variance_ratios = least_squares.variance / posterior.variance
        indices += [int(np.nan_to_num(effect).argmax()) for effect in (shifts, variance_ratios)]
    return list(dict.fromkeys(indices))
