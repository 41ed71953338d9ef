"""The marginality rule: which factors of a term get contrasts, and which get full dummy coding.

A full set of indicators spans the constant as well as the contrasts. So a term spans several
subterms, each a product of numeric variables and contrasts only. R's rule determines these
subterms. One that an earlier term already spans is omitted, where R would report NA coefficients.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import combinations, product
from typing import NamedTuple

from probreg.formula.parser import Formula
from probreg.formula.term_algebra import Product


class CodedVariable(NamedTuple):
    """A variable in a block of columns, with its coding."""

    variable: int
    reduced: bool  # to the columns that exclude the constant, such as a factor's contrasts


CodedProduct = tuple[CodedVariable, ...]  # the variables whose product is one block of columns


@lru_cache(maxsize=256)
def compute_term_blocks(
    formula: Formula, factors: frozenset[int], spanning: frozenset[int]
) -> Sequence[Sequence[CodedProduct]]:
    """Return the blocks of columns of each term.

    `spanning` are the variables whose columns sum to 1: the `factors`, and some splines.
    """
    if not spanning:
        return [[tuple(CodedVariable(i, False) for i in term)] for term in formula.terms]
    spanned: set[frozenset[int]] = {frozenset()} if formula.intercept else set()
    blocks_by_term = []
    for term, contrasted in zip(
        formula.terms, _iter_contrast_coded_factors(formula, factors), strict=True
    ):
        new_subterms = []
        for subterm in _iter_subterms(term, spanning - contrasted):
            if frozenset(subterm) not in spanned:
                spanned.add(frozenset(subterm))
                new_subterms.append(tuple(CodedVariable(i, i in spanning) for i in subterm))
        blocks_by_term.append(_merge_subterms(new_subterms))
    return blocks_by_term


def _iter_contrast_coded_factors(formula: Formula, factors: frozenset[int]) -> Iterator[set[int]]:
    """Yield the factors of each term that get contrasts.

    In R, a factor does if the rest of its term is contained in an earlier term. Without an
    intercept, the first factor keeps all its levels regardless.
    """
    earlier: set[frozenset[int]] = {frozenset()}
    lacks_constant = not formula.intercept
    for term in formula.terms:
        contrasted = {i for i in term if i in factors and frozenset(term) - {i} in earlier}
        if lacks_constant and not factors.isdisjoint(term):
            contrasted.discard(formula.sort_by_appearance(factors.intersection(term))[0])
            lacks_constant = False
        yield contrasted
        for size in range(1, len(term) + 1):
            earlier.update(map(frozenset, combinations(term, size)))


def _iter_subterms(term: Product, optional: frozenset[int]) -> Iterator[Product]:
    """Yield `term` with each subset of the `optional` variables removed."""
    for mask in product(*([True, False] if i in optional else [True] for i in term)):
        yield tuple(i for i, is_kept in zip(term, mask, strict=True) if is_kept)


def _merge_subterms(subterms: Sequence[CodedProduct]) -> list[CodedProduct]:
    """Merge subterms: x and x times the contrasts of g span x times all its levels."""
    blocks: list[CodedProduct] = []
    for subterm in sorted(subterms, key=len):
        for other in blocks:
            extra = set(subterm) - set(other)
            if len(subterm) == len(other) + 1 and len(extra) == 1 and min(extra).reduced:
                merged = tuple(
                    CodedVariable(use.variable, False) if use in extra else use for use in subterm
                )
                blocks = _merge_subterms([*(block for block in blocks if block != other), merged])
                break
        else:
            blocks.append(subterm)
    return blocks
