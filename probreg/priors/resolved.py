"""The `Prior` interface, and the common form of every prior once resolved for a design matrix."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from probreg.errors import InputError, quote_names
from probreg.linalg.arrays import Array
from probreg.linalg.qr_factor import QRFactor
from probreg.priors.coefficient_distributions import CoefficientPrior, Normal
from probreg.priors.distributions import (
    InverseGamma,
    Known,
    LogFlat,
    ProperSigmaPrior,
    SigmaPrior,
    get_conjugate_sum_of_squares,
)
from probreg.random_streams import create_rng

Family = Literal["scaled", "normal", "laplace", "mixed"]


class Prior(ABC):
    """A prior on the coefficients and σ."""

    @abstractmethod
    def resolve(self, qr_factor: QRFactor, terms: tuple[str, ...]) -> ResolvedPrior:
        """Return the prior for one design matrix, scaled to the data if it is data-dependent."""

    @property
    def is_frozen_by_update(self) -> bool:
        """Whether it is scaled to the data, and keeps the first batch's scale in an update."""
        return False

    @property
    def specified_sigma_prior(self) -> SigmaPrior | None:
        """The proper prior on σ that the user specified, which a known σ would contradict."""
        sigma = getattr(self, "sigma", None)
        return sigma if isinstance(sigma, ProperSigmaPrior) and not sigma.is_estimated else None


@dataclass(frozen=True, eq=False, repr=False)
class ResolvedPrior(Prior):
    """The k entries of rows·θ − target are independent, and each is, by family:

    scaled: N(0, σ²), so that the prior acts as k more observations;
    normal: N(0, 1);
    mixed: a component distribution, minus its location and divided by its scale;
    laplace: likewise, with a Laplace distribution for every component.

    The other D − k directions are flat. The prior is unchanged when applied to other data.
    """

    name: str
    terms: tuple[str, ...]
    family: Family
    rows: Array
    target: Array
    flat: Array  # marks the D − k terms that have no row of their own
    sigma: SigmaPrior
    descriptions: tuple[str, ...]  # the prior on the coefficients, in the user's units
    notes: tuple[str, ...] = ()  # caveats to print with the posterior
    components: tuple[CoefficientPrior, ...] = ()  # one for each row, unless the prior is Gaussian

    def resolve(self, qr_factor: QRFactor, terms: tuple[str, ...]) -> ResolvedPrior:
        if terms != self.terms:
            raise InputError(
                f"This prior was fixed for the terms {quote_names(self.terms)}, but the model has "
                f"{quote_names(terms)}. Use the same formula, or pass an unresolved prior."
            )
        return self

    def __repr__(self) -> str:
        return f"{self.name}: " + "; ".join([*self.descriptions, str(self.sigma)])

    @property
    def is_reference(self) -> bool:
        """Flat on θ, and on ln σ unless σ is known."""
        return not len(self.rows) and (
            self.sigma == LogFlat() or self.sigma.fixed_value is not None
        )

    @property
    def is_gaussian(self) -> bool:
        """Whether θ is Gaussian given σ, which is what an exact posterior needs."""
        return not self.components

    @property
    def is_conjugate(self) -> bool:
        return self.family == "scaled" and get_conjugate_sum_of_squares(self.sigma) is not None

    @property
    def has_rss_over_chi2_posterior(self) -> bool:
        """Whether the posterior of σ² is that of RSS/χ², with nothing added to RSS."""
        return self.is_conjugate and not len(self.rows) and not isinstance(self.sigma, InverseGamma)

    @property
    def component_rows(self) -> Array:
        """The linear combinations of θ that follow the component distributions, one per row."""
        scales = np.array([component.nominal_sd for component in self.components])
        return np.asarray(self.rows * scales[:, None])

    @property
    def bounded_component_count(self) -> int:
        return sum(bool(np.isfinite(component.support).any()) for component in self.components)

    @property
    def flat_terms(self) -> tuple[str, ...]:
        return tuple(term for term, flat in zip(self.terms, self.flat, strict=True) if flat)

    @property
    def flat_directions(self) -> Array:
        """A basis of the null space of `rows`, with a column for each flat term."""
        directions = np.eye(len(self.terms))[:, self.flat]
        directions[~self.flat] = -np.linalg.solve(self.rows[:, ~self.flat], self.rows[:, self.flat])
        return directions

    @property
    def log_determinant(self) -> float:
        """The log Jacobian that converts a density of rows·θ to one of the non-flat terms."""
        return float(np.linalg.slogdet(self.rows[:, ~self.flat])[1])

    def compute_posterior_dof(self, n: int) -> float:
        """Return m in p(σ | y) ~ σ^−(m+1). σ² has a mean if m > 2, and a variance if m > 4."""
        return n - int(self.flat.sum()) + self.sigma.tail_index

    def compute_tail_indices(self, x: Array, qr_factor: QRFactor) -> Array:
        """Return the tail index of the posterior of xᵀθ, for each row of `x`.

        Under a prior that is not scaled by σ, xᵀθ inherits the tails of σ only through the flat
        directions.
        """
        dof = np.full(len(x), self.compute_posterior_dof(qr_factor.n), dtype=float)
        if self.family != "scaled" and self.compute_posterior_dof(qr_factor.n) <= 4:
            loading = np.abs(x @ self.flat_directions)
            dof[(loading <= 1e-12 * np.abs(x[:, self.flat])).all(axis=1)] = np.inf
        for direction, tail_index in self._iter_heavy_tailed_directions(qr_factor):
            is_affected = np.abs(x @ direction) > 1e-9 * np.abs(x) @ np.abs(direction)
            dof[is_affected] = np.minimum(dof[is_affected], tail_index)
        return dof

    def _iter_heavy_tailed_directions(self, qr_factor: QRFactor) -> Iterator[tuple[Array, float]]:
        """Yield each direction of θ that only one heavy-tailed component constrains.

        The likelihood is constant along it, so the posterior has that component's tail index,
        which is yielded with it.
        """
        indices = [
            index for index, component in enumerate(self.components) if component.tail_index <= 4
        ]
        if not indices:
            return
        x, flat_basis = qr_factor.x, self.flat_directions
        directions = np.zeros((len(self.terms), len(indices)))
        directions[~self.flat] = self._loadings[:, indices]
        norms = np.linalg.norm(np.abs(x) @ np.abs(directions), axis=0)
        directions -= flat_basis @ np.linalg.lstsq(x @ flat_basis, x @ directions)[0]
        for column in np.flatnonzero(np.linalg.norm(x @ directions, axis=0) <= 1e-12 * norms):
            yield directions[:, column], self.components[indices[column]].tail_index

    @property
    def _loadings(self) -> Array:
        """The derivative of each non-flat coefficient with respect to each entry of rows·θ."""
        return np.linalg.inv(self.rows[:, ~self.flat])

    def compute_marginals(self, sigma: float = 1.0) -> tuple[Array, Array]:
        """Return each coefficient's prior location and scale given σ: nan and inf if it is flat."""
        loadings = self._loadings
        is_proper = ~(loadings @ self.rows[:, self.flat]).any(axis=1)
        loadings, indices = loadings[is_proper], np.flatnonzero(~self.flat)[is_proper]
        location, scale = np.full(len(self.terms), np.nan), np.full(len(self.terms), np.inf)
        location[indices], scale[indices] = loadings @ self.target, np.linalg.norm(loadings, axis=1)
        return location, scale * (sigma if self.family == "scaled" else 1)

    def compute_marginal_density(self, index: int, grid: Array, sigma: float) -> Array:
        """Return coefficient `index`'s prior density on `grid`, given σ: nan if it is flat."""
        location, scale = (float(values[index]) for values in self.compute_marginals(sigma))
        if math.isinf(scale):
            return np.full(len(grid), np.nan)
        if self.is_gaussian:
            return np.exp(Normal(location, scale).compute_log_density(grid))
        scales = np.array([component.nominal_sd for component in self.components])
        loading = self._loadings[np.count_nonzero(~self.flat[:index])]
        dominant, weights = int(np.abs(loading).argmax()), loading / scales
        # A centered intercept is a sum of components. Convolve them by averaging the density of
        # the one with the largest scale over draws of the others.
        rng, other_sum = create_rng(0, "prior density"), np.zeros(1)
        for other in set(np.flatnonzero(weights).tolist()) - {dominant}:
            other_sum = other_sum + weights[other] * self.components[other].draw(2000, rng)
        log_densities = self.components[dominant].compute_masked_log_density(
            (grid[:, None] - other_sum) / weights[dominant]
        )
        return np.asarray(np.exp(log_densities).mean(axis=1) / abs(weights[dominant]))

    def get_pseudo_observations(
        self, sigma: float, reference_theta: Array | None = None
    ) -> tuple[Array, Array]:
        """Return a Gaussian prior as extra observations (X, y) whose noise has sd `sigma`.

        y is the residual at `reference_theta`, if that is given. The result does not depend on
        `sigma` if the prior is scaled by σ.
        """
        multiplier = 1.0 if self.family == "scaled" else sigma
        y = self.target if reference_theta is None else self.target - self.rows @ reference_theta
        return multiplier * self.rows, multiplier * y

    def scale_precision(self, multiplier: float) -> ResolvedPrior:
        """Return the prior with its precision on the coefficients multiplied by `multiplier`."""
        if multiplier == 1:
            return self
        sqrt_multiplier = math.sqrt(multiplier)
        return replace(
            self,
            name=f"{self.name} at {multiplier:.4g} times the precision of",
            rows=self.rows * sqrt_multiplier,
            target=self.target * sqrt_multiplier,
            components=tuple(
                component.shrink_scale(sqrt_multiplier) for component in self.components
            ),
        )

    def freeze_sigma(self, sigma: float) -> ResolvedPrior:
        return replace(self, sigma=Known(sigma))

    def require_proper(self) -> ProperSigmaPrior:
        if self.flat.any() or not isinstance(self.sigma, ProperSigmaPrior):
            cause = f"flat on {quote_names(self.flat_terms)}" if self.flat.any() else self.sigma
            raise InputError(
                f"Nothing can be drawn from the prior {self.name}: it is improper ({cause}). "
                "Use a proper prior, such as WeaklyInformative() or NormalInverseGamma(...)."
            )
        return self.sigma

    def draw(self, size: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Draw θ with shape (size, D) and σ with shape (size,)."""
        sigma = self.require_proper().draw(size, rng)
        if not sigma.max() < 1e70:
            raise InputError(
                f"Draws from {self.sigma} overflow: the prior is too vague to simulate from. "
                "Give it lighter tails."
            )
        return self.draw_theta(sigma, rng), sigma

    def draw_theta(self, sigma: Array, rng: np.random.Generator) -> Array:
        """Draw one θ for each σ. No coefficient may be flat. The prior on σ is not used."""
        replace(self, sigma=Known(1.0)).require_proper()
        if self.components:
            values = np.array([component.draw(len(sigma), rng) for component in self.components])
            return np.linalg.solve(self.component_rows, values).T
        errors = rng.normal(size=(len(sigma), len(self.terms)))
        if self.family == "scaled":
            errors *= sigma[:, None]
        return np.linalg.solve(self.rows, (self.target + errors).T).T
