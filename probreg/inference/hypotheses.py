"""The hypotheses of type 1, 2 and 3 analysis of variance as rows of L, and the overall F test."""

import math
from collections import defaultdict
from collections.abc import Iterator
from functools import reduce
from itertools import chain, product
from typing import NamedTuple

import numpy as np
from scipy import linalg

from probreg.adapters.backend_fit import BackendFit
from probreg.adapters.linear_combination import ConfidenceDistribution, JointTest
from probreg.adapters.robust_covariance import FReference
from probreg.design.design import Design
from probreg.design.encoders import FormulaEncoder
from probreg.design.terms import FittedTerm, list_terms
from probreg.errors import InputError
from probreg.formula.model_matrix import Block, Coding, VariableCoding
from probreg.linalg.arrays import Array


class Hypothesis(NamedTuple):
    """The hypothesis tested·θ = 0, within the model in which excluded·θ = 0."""

    term: str
    tested: Array
    excluded: Array


def iter_type1_hypotheses(design: Design) -> Iterator[Hypothesis]:
    """Type 1: each term after those before it."""
    identity = np.eye(design.column_count)
    for term in list_terms(design):
        yield Hypothesis(term.label, identity[term.columns], identity[term.columns.stop :])


def iter_type2_hypotheses(design: Design) -> Iterator[Hypothesis]:
    """Type 2: each term after all that do not contain it."""
    terms = list_terms(design)
    for term in terms:
        containing = [other for other in terms if {*term.variables} < {*other.variables}]
        combined = _compute_estimable_basis(design, [term, *containing])
        excluded = _compute_estimable_basis(design, containing)
        tested = (
            linalg.null_space(excluded @ combined.T, rcond=1e-8).T @ combined
            if len(excluded)
            else combined
        )
        yield Hypothesis(term.label, tested, excluded)


def iter_type3_hypotheses(design: Design) -> Iterator[Hypothesis]:
    """Type 3: each term after all the others, with every factor coded to sum to zero."""
    encoder = design.encoder
    if not isinstance(encoder, FormulaEncoder):
        yield from iter_type2_hypotheses(design)  # no column contains another
        return
    if encoder.redundancy is not None:
        raise InputError(
            "Type 3 tests are not defined where columns are redundant, as with an empty cell or "
            "a nested factor. Use type=2."
        )
    components = _compute_sum_coded_components(encoder.coding, design.column_count)
    for term, term_components in zip(encoder.coding.terms, components, strict=True):
        yield Hypothesis(term.label, np.vstack(term_components), np.empty((0, design.column_count)))


def _compute_estimable_basis(design: Design, terms: list[FittedTerm]) -> Array:
    """Return orthonormal rows spanning the estimable functions of these terms' coefficients."""
    column_indices = sorted(j for term in terms for j in term.columns)
    rows = np.zeros((len(column_indices), design.column_count))
    rows[np.arange(len(column_indices)), column_indices] = 1
    if (redundancy := getattr(design.encoder, "redundancy", None)) is None:
        return rows
    full_column_indices = [j for term in terms for j in term.full_columns]
    external_aliases = redundancy.aliases[column_indices][
        :, ~np.isin(redundancy.dropped, full_column_indices)
    ]
    return (
        np.asarray(linalg.null_space(external_aliases.T, rcond=1e-8).T @ rows)
        if external_aliases.any()
        else rows
    )


def _compute_sum_coded_components(coding: Coding, column_count: int) -> list[list[Array]]:
    """Return each term's sum-to-zero coefficients as linear combinations of the fitted ones.

    Each column of a factor is its mean over the levels plus a centered remainder. So a block of
    columns contributes to one component for each subset of factors that keep their remainders.
    """
    blocks = [
        (term_index, block)
        for term_index, term_blocks in enumerate(coding.blocks)
        for block in term_blocks
    ]
    spanning = {part.variable for part in chain(*(block for _, block in blocks)) if part.reduced}
    components: dict[frozenset[int], Array] = {}
    components_by_term, start = defaultdict(list), int(coding.formula.intercept)
    for term_index, block in blocks:
        for variables, is_spanned, rows in _iter_contributions(block, spanning):
            component = components.setdefault(variables, np.zeros((len(rows), column_count)))
            component[:, start : start + rows.shape[1]] += rows
            if is_spanned:
                components_by_term[term_index].append(component)
        start += rows.shape[1]
    return [components_by_term[term_index] for term_index in range(len(coding.blocks))]


def _iter_contributions(
    block: Block, spanning: set[int]
) -> Iterator[tuple[frozenset[int], bool, Array]]:
    """Yield each component's variables, whether `block` spans it, and the block's contribution."""
    options = [_split_constant(part, part.variable in spanning) for part in block]
    for varies in product(*options):
        chosen = [option[choice] for option, choice in zip(options, varies, strict=True)]
        # A component orders its rows by variable, whatever their order in this block.
        rows = reduce(np.kron, reversed(chosen))
        by_variable = np.argsort([part.variable for part in reversed(block)])
        rows = rows.reshape(*(len(matrix) for matrix in reversed(chosen)), -1)
        rows = rows.transpose(*by_variable, len(block)).reshape(-1, rows.shape[-1])
        pairs = list(zip(block, varies, strict=True))
        variables = frozenset(part.variable for part, varied in pairs if varied)
        yield variables, all(varied or not part.reduced for part, varied in pairs), rows


def _split_constant(part: VariableCoding, spans_constant: bool) -> dict[bool, Array]:
    """Split a part's coefficients into the varying (True) and the constant (False) component."""
    size = len(part.names)
    if part.contrast is not None or part.is_boolean:
        levels = np.eye(2)[:, part.reduced :] if part.contrast is None else part.contrast.T
        constant = levels.mean(axis=0, keepdims=True)
        return {True: levels[1:] - constant, False: constant}
    if spans_constant and not part.reduced:  # a spline whose columns sum to 1
        return {True: np.eye(size)[1:] - np.eye(size)[0], False: np.eye(1, size)}
    return {True: np.eye(size)}


def compute_overall_test(fit: BackendFit) -> JointTest | None:
    """Return least squares' test, under the fit's robust errors or known σ if it has either."""
    design, options = fit.design, fit.adapter.options
    slope_count = design.column_count - design.qr_factor.intercept
    if not slope_count or not design.has_maximum(options.sigma):
        return None
    solution = design.solution
    if options.errors:
        slopes = fit.adapter.estimate_combination(
            np.eye(design.column_count)[design.qr_factor.intercept :]
        )
        assert isinstance(
            slopes, ConfidenceDistribution
        )  # only a frequentist fit has robust errors
        return slopes.compute_joint_test(slope_count)
    if options.sigma is not None:
        wald_statistic = solution.explained_sum_of_squares / options.sigma**2
        return JointTest.from_wald_statistic(wald_statistic, slope_count, FReference(math.inf))
    if solution.is_exact:
        return None
    statistics = fit.statistics
    return JointTest(statistics.f_statistic, slope_count, solution.dof, statistics.f_p_value)


def describe_overall_test(fit: BackendFit, has_prior: bool) -> list[str]:
    """Return a sentence if the test exists. `has_prior` says that a posterior is shown with it."""
    if (test := compute_overall_test(fit)) is None:
        return []
    qualifiers = [fit.adapter.options.errors, "least squares" if has_prior else None]
    label = f" ({', '.join(filter(None, qualifiers))})" if any(qualifiers) else ""
    return [f"Test that every slope is 0{label}: {format_joint_test(test)}."]


def format_joint_test(test: JointTest) -> str:
    if math.isnan(test.statistic):
        return "undefined, because the covariance of these estimates is singular or unavailable"
    p_value = "p < 1e-300" if test.p_value < 1e-300 else f"p = {test.p_value:.3g}"
    if math.isinf(test.dof):
        return f"χ²({test.df}) = {test.df * test.statistic:.4g}, {p_value}"
    return f"F({test.df}, {round(test.dof, 2):.12g}) = {test.statistic:.4g}, {p_value}"
