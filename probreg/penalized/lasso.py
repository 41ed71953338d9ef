"""The lasso, for many responses and penalties at once. Importing this imports numba.

Coordinate descent finds the active set, the non-zero coefficients, and a Newton step on that set
finds their values. Coordinate descent alone converges slowly on correlated columns.
"""

import numpy as np

from probreg.jit import compile_cached
from probreg.linalg.arrays import Array, compute_squared_norms

_TOLERANCE = 1e-14  # on the KKT conditions, relative to the magnitude of their terms
_JITTER = 1e-12
_MAX_ITERATIONS = 20_000
_MIN_CANDIDATES = 200  # inactive columns in the working set when P is much larger than N
_ALPHA_BATCH_SIZE = 12  # values of α solved between two KKT checks of all columns


def solve_paths(x: Array, y: Array, correlations: Array, alphas: Array) -> Array:
    """Minimise ½‖y − Xw‖² + α‖w‖₁ for each row y and each α, as (responses, alphas, P).

    `x` holds one X, or one for each response, and `correlations` is Xᵀy. `alphas` decreases
    along each row. A solution that does not converge is nan.
    """
    row_count, column_count = x.shape[1:]
    if column_count <= 2 * row_count + _MIN_CANDIDATES:
        return _solve_gram_paths(x.swapaxes(1, 2) @ x, correlations, alphas, np.zeros(column_count))
    return np.stack([_solve_wide_path(x[i % len(x)], y[i], alphas[i]) for i in range(len(y))])


def _solve_wide_path(x: Array, y: Array, alphas: Array) -> Array:
    """Solve the path on a working set of columns, without forming the full XᵀX.

    A solution is accepted if no column outside the working set violates the KKT conditions.
    """
    slopes, norms = np.full((len(alphas), x.shape[1]), np.nan), np.sqrt(compute_squared_norms(x.T))
    w, xty, solved_count = np.zeros(x.shape[1]), y @ x, 0
    score, candidate_count = np.abs(xty), max(_MIN_CANDIDATES, len(x))
    while solved_count < len(alphas):
        working_count = min(int(np.count_nonzero(w)) + candidate_count, len(w))
        priority = np.where(w != 0, np.inf, score)
        working_set = np.argpartition(priority, -working_count)[-working_count:]
        working_x = x[:, working_set]
        batch_alphas = alphas[solved_count : solved_count + _ALPHA_BATCH_SIZE]
        solutions = _solve_gram_paths(
            (working_x.T @ working_x)[None],
            xty[None, working_set],
            batch_alphas[None],
            w[working_set],
        )[0]
        scores = np.abs((y - solutions @ working_x.T) @ x)
        tolerance = _TOLERANCE * (
            np.outer(np.abs(solutions) @ norms[working_set], norms) + np.abs(xty)
        )
        violates_kkt = scores > batch_alphas[:, None] + tolerance
        violates_kkt[:, working_set] = False
        accepted_count = int(np.cumprod(~violates_kkt.any(axis=1)).sum())
        if np.isnan(solutions[:accepted_count]).any():
            break
        accepted = slice(solved_count, solved_count + accepted_count)
        slopes[accepted] = 0.0
        slopes[accepted, working_set] = solutions[:accepted_count]
        # Restart from the first rejected solution, or else from the last one.
        restart_index = min(accepted_count, len(batch_alphas) - 1)
        w[working_set] = solutions[restart_index]
        score = scores[restart_index]
        solved_count += accepted_count
        if not accepted_count:
            candidate_count += _MIN_CANDIDATES // 8  # guarantees termination despite rounding error
    return slopes


@compile_cached
def _solve_gram_paths(grams: Array, correlations: Array, alphas: Array, start: Array) -> Array:
    """Minimise ½wᵀGw − cᵀw + α‖w‖₁ for each row c. Each solution warm-starts the next α."""
    column_count = len(start)
    slopes = np.full((len(correlations), alphas.shape[1], column_count), np.nan)
    # The Cholesky factor of G on the active set, order[:active_count].
    lower, order = np.empty((column_count, column_count)), np.empty(column_count, np.int64)
    for row in range(len(correlations)):
        gram, xty = grams[row % len(grams)], correlations[row]
        w = start.copy()
        gradient = np.empty(column_count)
        norms = np.sqrt(np.diag(gram))
        active_count = 0
        _set_gradient(gram, xty, w, gradient)
        for index, alpha in enumerate(alphas[row]):
            for _ in range(_MAX_ITERATIONS):
                # Extra sweeps set many coefficients to 0 at once; a Newton step sets only one.
                for _ in range(1 + active_count // 32):
                    _run_coordinate_descent(gram, w, gradient, alpha)
                is_full_step = False
                while not is_full_step:  # each truncated step sets one more coefficient to zero
                    active_count = _update_cholesky(gram, w, lower, order, active_count)
                    is_full_step = _take_newton_step(
                        lower, order[:active_count], w, gradient, alpha
                    )
                _set_gradient(gram, xty, w, gradient)
                if _is_optimal(norms, xty, w, gradient, alpha):
                    slopes[row, index] = w
                    break
    return slopes


@compile_cached
def _set_gradient(gram: Array, xty: Array, w: Array, gradient: Array) -> None:
    """Set `gradient` to c − Gw, the negative gradient of the quadratic term."""
    for k in range(len(w)):
        gradient[k] = xty[k]
    for j in range(len(w)):
        if w[j] != 0:
            _subtract_scaled_vector(gradient, w[j], gram[j])


@compile_cached
def _subtract_scaled_vector(values: Array, multiple: float, row: Array) -> None:
    for k in range(len(values)):
        values[k] -= multiple * row[k]


@compile_cached
def _run_coordinate_descent(gram: Array, w: Array, gradient: Array, alpha: float) -> None:
    """Run one sweep of coordinate descent with soft thresholding, and update `gradient`."""
    for j in range(len(w)):
        if gram[j, j] > 0:
            partial_correlation = gradient[j] + gram[j, j] * w[j]
            updated = (
                np.sign(partial_correlation)
                * max(abs(partial_correlation) - alpha, 0.0)
                / gram[j, j]
            )
            change, w[j] = updated - w[j], updated
            if change != 0:
                _subtract_scaled_vector(gradient, change, gram[j])


@compile_cached
def _take_newton_step(lower: Array, active: Array, w: Array, gradient: Array, alpha: float) -> bool:
    """Step towards the minimum for the current signs of `w`, and return whether it was reached.

    The step is truncated where a coefficient would change sign. `gradient` is updated for the
    active coefficients only.
    """
    step = np.empty(len(active))
    for i, j in enumerate(active):
        step[i] = gradient[j] - alpha * np.sign(w[j])
    _solve_lower_triangular(lower, step)
    for i in range(len(active) - 1, -1, -1):
        step[i] /= lower[i, i]
        _subtract_scaled_vector(step[:i], step[i], lower[i])
    step_length, blocking_index = 1.0, -1
    for i, j in enumerate(active):
        if (w[j] + step_length * step[i]) * w[j] < 0:
            step_length, blocking_index = -w[j] / step[i], int(j)
    for i, j in enumerate(active):
        gradient[j] -= step_length * (gradient[j] - alpha * np.sign(w[j]))
        w[j] = 0.0 if j == blocking_index else w[j] + step_length * step[i]
    return blocking_index < 0


@compile_cached
def _solve_lower_triangular(lower: Array, values: Array) -> None:
    for i in range(len(values)):
        remainder = values[i]
        for j in range(i):
            remainder -= lower[i, j] * values[j]
        values[i] = remainder / lower[i, i]


@compile_cached
def _update_cholesky(gram: Array, w: Array, lower: Array, order: Array, active_count: int) -> int:
    """Update the Cholesky factor to the non-zero coefficients of `w`, and return their number."""
    is_new = w != 0
    for i in range(active_count - 1, -1, -1):
        is_new[order[i]] = False
        if w[order[i]] == 0:
            active_count -= 1
            _delete_cholesky_row(lower, order, i, active_count)
    for j in range(len(w)):
        if is_new[j]:
            row, pivot = lower[active_count, :active_count], gram[j, j]
            for i in range(active_count):
                row[i] = gram[j, order[i]]
            _solve_lower_triangular(lower, row)
            for entry in row:
                pivot -= entry**2
            # The jitter keeps the factor invertible when active columns are dependent.
            lower[active_count, active_count] = np.sqrt(max(pivot, 0.0) + _JITTER * gram[j, j])
            order[active_count] = j
            active_count += 1
    return active_count


@compile_cached
def _delete_cholesky_row(lower: Array, order: Array, index: int, active_count: int) -> None:
    """Delete row `index` of the Cholesky factor, and restore its triangle by Givens rotations.

    `active_count` is the number of rows after the deletion.
    """
    for i in range(index, active_count):
        order[i] = order[i + 1]
        for j in range(i + 2):
            lower[i, j] = lower[i + 1, j]
    for j in range(index, active_count):
        radius = np.hypot(lower[j, j], lower[j, j + 1])
        cos, sin = lower[j, j] / radius, lower[j, j + 1] / radius
        for i in range(j, active_count):
            left, right = lower[i, j], lower[i, j + 1]
            lower[i, j], lower[i, j + 1] = cos * left + sin * right, cos * right - sin * left


@compile_cached
def _is_optimal(norms: Array, xty: Array, w: Array, gradient: Array, alpha: float) -> bool:
    """Return whether `w` satisfies the KKT conditions to within rounding error."""
    magnitude = 0.0
    for j in range(len(w)):
        magnitude += norms[j] * abs(w[j])
    for j in range(len(w)):
        violation = abs(gradient[j] - alpha * np.sign(w[j])) if w[j] else abs(gradient[j]) - alpha
        if not violation <= _TOLERANCE * (norms[j] * magnitude + abs(xty[j])):
            return False
    return True
