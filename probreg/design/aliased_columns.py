"""Drop aliased indicator columns, which nested factors and empty cells produce."""

from dataclasses import replace

import numpy as np

from probreg.design.design import Design
from probreg.design.encoders import FormulaEncoder
from probreg.errors import InputError, quote_names
from probreg.formula.model_matrix import Coding
from probreg.linalg.arrays import compute_r_factor, make_read_only
from probreg.linalg.qr_factor import compute_qr_factor
from probreg.linalg.rank import ColumnAliasing
from probreg.priors import Prior
from probreg.priors.propriety import require_posterior


def drop_aliased_columns(
    design: Design, prior: Prior | None = None, sigma: float | None = None
) -> Design:
    """Return `design` without its aliased indicators, unless `prior` identifies them."""
    encoder = design.encoder
    if design.has_solution or not isinstance(encoder, FormulaEncoder):
        return design
    if not design.n or not encoder.coding.factors or _has_proper_posterior(design, prior, sigma):
        return design
    redundancy = ColumnAliasing.from_matrix(design.qr_factor.x)
    min_row_count = len(redundancy.kept) + (sigma is None)
    if design.n < min_row_count or not _is_factor_aliasing(redundancy, encoder.coding):
        return design
    dropped_terms = quote_names(np.array(design.terms)[redundancy.dropped], 6)
    note = (
        f"Left out as aliased (collinear or all zero): {dropped_terms}. Each coefficient is taken "
        "as 0, and a quantity that is not estimable is nan."
    )
    reduced = _select_kept_columns(design, replace(encoder, redundancy=redundancy), redundancy)
    return replace(reduced, full_design=design, notes=(*design.notes, note))


def _has_proper_posterior(design: Design, prior: Prior | None, sigma: float | None) -> bool:
    if prior is None:
        return False
    try:
        resolved = prior.resolve(design.qr_factor, design.terms)
        require_posterior(design.qr_factor, resolved.freeze_sigma(sigma) if sigma else resolved)
    except InputError:  # the prior may be specified for the reduced design
        return False
    return True


def _is_factor_aliasing(redundancy: ColumnAliasing, coding: Coding) -> bool:
    """Return whether only factors cause the aliasing. Any other collinearity is likely an error."""
    term_by_column = {
        index: term
        for term in coding.terms
        for index in range(term.columns.start, term.columns.stop)
    }
    for column, aliases in zip(redundancy.dropped, redundancy.aliases.T, strict=True):
        aliased_term = term_by_column[column]
        spanning_terms = [
            term_by_column[index]
            for index in redundancy.kept[aliases != 0]
            if index in term_by_column
        ]
        is_constant = len(aliased_term.variables) == 1 and not spanning_terms
        other_variables = {
            name for term in spanning_terms for name in term.variables
        } - aliased_term.variables
        if not aliased_term.has_factor or is_constant or other_variables - coding.factors.keys():
            return False
    return bool(len(redundancy.dropped))


def _select_kept_columns(
    design: Design, encoder: FormulaEncoder, redundancy: ColumnAliasing
) -> Design:
    """Return `design` with the kept columns only, from its rows or else from its QR factor."""
    if design.has_rows:
        rows = design.rows
        x = make_read_only(rows.x[:, redundancy.kept[rows.intercept :] - rows.intercept])
        rows = replace(rows, x=x)
        reduced = design.replace_qr_factor(encoder, compute_qr_factor(rows), rows, design.n_dropped)
        batch = replace(design.observations, encoder=encoder, rows=rows)
        return replace(reduced, batches=(batch,))
    qr_factor = design.qr_factor
    response = (
        qr_factor.r[:, -1]
        + qr_factor.x[:, redundancy.dropped] @ qr_factor.reference_theta[redundancy.dropped]
    )
    r = compute_r_factor(np.column_stack([qr_factor.x[:, redundancy.kept], response]))
    qr_factor = replace(qr_factor, r=r, reference_theta=qr_factor.reference_theta[redundancy.kept])
    return design.replace_qr_factor(encoder, qr_factor, None, design.n_dropped)
