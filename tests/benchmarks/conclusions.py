"""How often clustered tests and the choice of a best model are wrong, in both directions."""

import numpy as np

import probreg as pr

CLUSTER_COUNT, CLUSTER_SIZE = 20, 10


def measure_clustered_rejections(treated_count, effect, replicates):
    """Return each estimator's rejection rate at 5%, with half of the variance between clusters."""
    rng = np.random.default_rng(treated_count)
    cluster = np.repeat(np.arange(CLUSTER_COUNT), CLUSTER_SIZE)
    treated, rejections = (cluster < treated_count) * 1.0, {}
    for _ in range(replicates):
        noise = rng.normal(size=CLUSTER_COUNT)[cluster] + rng.normal(size=len(cluster))
        for errors in ("CR1", "CR2"):
            fit = pr.fit_arrays(
                treated, effect * treated + noise, backend="ols", cluster=cluster, errors=errors
            )
            rejections.setdefault(errors, []).append(fit.tests["p_value"][1] < 0.05)
    return {name: f"{np.mean(outcomes):.1%}" for name, outcomes in rejections.items()}


def measure_model_choice(row_count, effect, replicates):
    """Return how often each of y ~ x and y ~ x + z is best, when y = x + effect·z + noise."""
    rng, formulas, winners = np.random.default_rng(row_count), ["y ~ x", "y ~ x + z"], []
    for _ in range(replicates):
        x, z, noise = rng.normal(size=(3, row_count))
        data = {"x": x, "z": z, "y": x + effect * z + noise}
        winners.append(pr.compare_models(formulas, data, psis=False).best)
    return {str(best): f"{winners.count(best) / replicates:.1%}" for best in (*formulas, None)}


def main(replicates=1000):
    for treated_count in (2, 3, 5, 10):
        for effect in (0, 2):
            rates = measure_clustered_rejections(treated_count, effect, replicates)
            print(
                f"{treated_count} of {CLUSTER_COUNT} treated, effect {effect}: {rates}", flush=True
            )
    for effect in (0, 0.1, 0.3, 0.5, 1):
        print(
            f"N = 100, effect {effect}: {measure_model_choice(100, effect, replicates)}", flush=True
        )
