"""Means of design rows over the data or a reference grid, computed without building the rows.

A design column is a product of parts. When a factor is set to a level its parts are constant, so
one mean of the remaining parts serves every level.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from probreg.design.design import Design
from probreg.design.encoders import FormulaEncoder
from probreg.formula.derivatives import differentiate_variable, replace_numbers, to_doubles
from probreg.formula.evaluator import Evaluator
from probreg.formula.model_matrix import VariableCoding
from probreg.formula.transforms import Basis
from probreg.inference.predictors import FactorLevels, Predictors
from probreg.io.columns import Column
from probreg.io.conversion import Cases
from probreg.linalg.arrays import Array, iter_slices

Product = tuple[
    tuple[VariableCoding, int], ...
]  # a design column: each part, and the index of its column
_BLOCK_ROWS = 2**14
# A sum this small relative to its terms, as that of center(x) is, is rounding error.
_CANCELLATION_TOLERANCE = 1e-8


@dataclass(frozen=True, eq=False)
class PredictorValues:
    """Rows of predictor values, on which the parts of design columns are evaluated."""

    encoder: FormulaEncoder
    columns: dict[str, Column]
    length: int
    _values: dict[int, Array | Basis] = field(default_factory=dict)
    _slopes: dict[int, Array | Basis] = field(default_factory=dict)

    @cached_property
    def evaluator(self) -> Evaluator:
        cases = Cases(self.columns, np.arange(self.length), ())
        return Evaluator(cases, dict(self.encoder.states))

    def evaluate_product(self, parts: Iterable[tuple[VariableCoding, int]]) -> Array:
        values = np.ones(self.length)
        for part, index in parts:
            if (i := part.variable) not in self._values:
                value = self.evaluator.evaluate_variable(self.encoder.formula.variables[i])
                self._values[i] = self.encoder.coding.encode_variable(
                    i, value, self.evaluator.cases.positions
                )
            values *= part.compute_column(self._values[i], index)
        return values

    def differentiate_part(self, part: VariableCoding, index: int, name: str) -> Array:
        if (i := part.variable) not in self._slopes:
            variable = self.encoder.formula.variables[i]
            self._slopes[i] = differentiate_variable(variable, self.evaluator, name)
        return part.compute_column(self._slopes[i], index)


class Batch(NamedTuple):
    """A batch of rows that contribute to the means of `products`."""

    products: Collection[Product]
    columns: dict[str, Column]
    groups: Array  # each row's group index
    counts: Array | int  # the number of rows in each group, over all batches


@dataclass(frozen=True, eq=False)
class DataPopulation:
    """The fitted rows, grouped by the combinations of the levels of `by`."""

    predictors: Predictors
    by: Sequence[FactorLevels]

    @property
    def group_count(self) -> int:
        return math.prod(len(levels.labels) for levels in self.by)

    def average_products(
        self,
        products: Iterable[Product],
        evaluate: Callable[[PredictorValues, Product], Array] = PredictorValues.evaluate_product,
        fixed: Mapping[str, Column] = {},
    ) -> dict[Product, Array]:
        """Return the mean of each product in each nonempty group, with `fixed` columns constant."""
        means: dict[Product, Array] = defaultdict(lambda: np.zeros(self.group_count))
        mean_magnitudes: dict[Product, Array] = defaultdict(lambda: np.zeros(self.group_count))
        for batch_products, columns, groups, counts in self.iter_batches(set(products)):
            constants = {name: column[np.zeros(len(groups), int)] for name, column in fixed.items()}
            block = PredictorValues(self.predictors.encoder, columns | constants, len(groups))
            for product in batch_products:
                values = evaluate(block, product)
                means[product] += self._sum_by_group(values, groups) / counts
                mean_magnitudes[product] += self._sum_by_group(np.abs(values), groups) / counts
        for product, mean in means.items():
            mean[np.abs(mean) < _CANCELLATION_TOLERANCE * mean_magnitudes[product]] = 0
        return {product: mean[self.nonempty_groups] for product, mean in means.items()}

    def _sum_by_group(self, values: Array, groups: Array) -> Array:
        return (
            np.bincount(groups, values, self.group_count) if self.by else values.sum(keepdims=True)
        )

    @cached_property
    def groups(self) -> Array:
        """The group index of each row."""
        groups = np.zeros(self.predictors.n, int)
        for levels in self.by:
            groups = groups * len(levels.labels) + levels.codes
        return groups

    @cached_property
    def nonempty_groups(self) -> Array:
        """The indices of the groups that have rows."""
        return np.flatnonzero(np.bincount(self.groups))

    def iter_batches(self, products: Collection[Product]) -> Iterator[Batch]:
        counts = np.maximum(np.bincount(self.groups, minlength=self.group_count), 1)
        for span in iter_slices(self.predictors.n, _BLOCK_ROWS):
            columns = {name: column[span] for name, column in self.predictors.columns.items()}  # type: ignore[index]
            yield Batch(products, columns, self.groups[span], counts)


class GridPopulation(DataPopulation):
    """A reference grid: each combination of levels once, with numeric predictors at their means."""

    @cached_property
    def nonempty_groups(self) -> Array:
        return np.arange(self.group_count)

    def iter_batches(self, products: Collection[Product]) -> Iterator[Batch]:
        """Yield for each product a grid of only its own factors. The full grid may be huge."""
        predictors, products_by_columns = self.predictors, defaultdict(list)
        for product in products:
            used_columns = frozenset(
                name for part, _ in product for name in predictors.variable_columns[part.variable]
            )
            products_by_columns[used_columns - {levels.name for levels in self.by}].append(product)
        for names, batch_products in products_by_columns.items():
            numeric_names = names - set(predictors.discrete)
            crossed = [predictors.get_levels(name) for name in sorted(names - numeric_names)]
            shape = [len(axis.labels) for axis in (*self.by, *crossed)]
            length = math.prod(shape)
            codes = zip((*self.by, *crossed), np.indices(shape), strict=True)
            columns = {axis.name: axis.values[code.ravel()] for axis, code in codes}
            for name in numeric_names:
                mean = to_doubles(predictors.columns[name]).mean()
                columns[name] = replace_numbers(predictors.columns[name], np.full(length, mean))
            count = length // self.group_count
            yield Batch(batch_products, columns, np.repeat(self.nonempty_groups, count), count)


def compute_mean_rows(population: DataPopulation, factor: FactorLevels) -> Array:
    """Return each group's mean design row with `factor` set to each level: (groups, levels, D)."""
    encoder = population.predictors.encoder
    variable_columns = population.predictors.variable_columns
    products, levels = _list_products(encoder), np.arange(len(factor.labels))
    factor_variables = {i for i, names in enumerate(variable_columns) if names == {factor.name}}
    # A variable such as I(x * (g == 'a')) mixes the factor with other columns.
    if any(factor.name in names and len(names) > 1 for names in variable_columns):
        means_by_level = (
            population.average_products(products, fixed={factor.name: factor.values[k]})
            for k in levels[:, None]
        )
        rows = np.array(
            [[product_means[product] for product in products] for product_means in means_by_level]
        )
        return np.asarray(rows.transpose(2, 0, 1))
    at_levels = PredictorValues(encoder, {factor.name: factor.values}, len(levels))
    level_values = [
        at_levels.evaluate_product(pair for pair in product if pair[0].variable in factor_variables)
        for product in products
    ]
    remainders = [
        tuple(pair for pair in product if pair[0].variable not in factor_variables)
        for product in products
    ]
    product_means = population.average_products(remainders)
    means = np.array([product_means[remainder] for remainder in remainders]).T
    return np.asarray(means[:, None] * np.array(level_values).T)


def zero_rounding_errors(rows: Array, design: Design) -> Array:
    """Set to 0 each mean design row, or difference of two, that is rounding error throughout.

    That of poly(x, 1) at the mean of x is an example. The scale is each column's own.
    """
    qr_factor = (design.full_design or design).qr_factor
    root_mean_squares = np.linalg.norm(qr_factor.x, axis=0) / np.sqrt(design.rows.precisions.sum())
    tolerance = _CANCELLATION_TOLERANCE * root_mean_squares
    is_zero = (np.abs(rows) <= tolerance).all(axis=1, keepdims=True)
    return np.where(is_zero, 0.0, rows)


def compute_slope_rows(population: DataPopulation, name: str) -> Array:
    """Return the mean of ∂(design row)/∂name in each group, with shape (groups, D)."""
    differentiable = population.predictors.find_differentiable_variables(name)
    products = _list_products(population.predictors.encoder)

    def apply_product_rule(block: PredictorValues, product: Product) -> Array:
        summands = (
            block.differentiate_part(part, index, name)
            * block.evaluate_product(other for other in product if other[0] != part)
            for part, index in product
            if part.variable in differentiable
        )
        return sum(summands, np.zeros(block.length))

    varying_products = [
        product
        for product in products
        if any(part.variable in differentiable for part, _ in product)
    ]
    mean_slopes = population.average_products(varying_products, apply_product_rule)
    zeros = np.zeros(len(population.nonempty_groups))
    return np.array([mean_slopes.get(product, zeros) for product in products]).T


def _list_products(encoder: FormulaEncoder) -> list[Product]:
    products = list(map(tuple, encoder.coding.iter_products()))
    return [(), *products] if encoder.formula.intercept else products
