"""The speed of check() against statsmodels, and the error rates of its rules."""

from collections import Counter

import numpy as np
import pandas as pd
import statsmodels.api as sm
from statsmodels.stats import diagnostic, stattools

import probreg as pr
from probreg import priors
from probreg.diagnostics.linearity import Projection, run_linearity_tests
from probreg.diagnostics.prior_conflict import tabulate_prior_conflict
from tests.benchmarks.harness import Benchmark, register_case
from tests.support import get_design, simulate_dataset


def run_statsmodels_diagnostics(result):
    """Run four of the tests, Cook's distances and HC3, which is less than check() computes."""
    result = result.model.fit()  # only empties the caches: the model keeps its solution
    result.get_influence().cooks_distance, result.HC3_se
    return [
        diagnostic.acorr_ljungbox(result.resid, lags=[1])["lb_stat"].item(),
        diagnostic.het_breuschpagan(result.resid, result.model.exog)[0],
        stattools.jarque_bera(result.resid)[0],
        diagnostic.lilliefors(result.resid, pvalmethod="approx")[0],
    ]


@register_case("check(), 200,000 x 10", 2, 200_000, 10)
@register_case("check(), 15,000 x 8", 1, 15_000, 8)
@register_case("check(), 5,000 x 100", 1, 5000, 100)
@register_case("check(), 5,000 x 8", 1, 5000, 8)
def benchmark_check(n, p):
    data = simulate_dataset(n, p)
    fit = pr.fit("y ~ .", data, backend="mle")
    peer = sm.OLS(data["y"].to_numpy(), sm.add_constant(data.drop(columns="y").to_numpy())).fit()
    return Benchmark(
        lambda: fit.check().table["statistic"].tail(4),
        {"statsmodels": lambda: run_statsmodels_diagnostics(peer)},
    )


LINEARITY, HOMOSKEDASTICITY = "the shape of the mean", "equal variance"
PREDICTORS = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "uniform": lambda rng, shape: rng.uniform(1, 9, shape),
    "lognormal": lambda rng, shape: rng.lognormal(size=shape),
    "one row at 8": lambda rng, shape: np.vstack(
        [np.full(shape[1], 8), rng.normal(size=shape)[1:]]
    ),
}


def add_response(rng, data, mean, sd):
    """`mean` and `sd` are expressions from this module. DataFrame.eval is far slower."""
    names = {"log": np.log, "exp": np.exp} | {name: data[name].to_numpy() for name in data}
    return data.assign(y=eval(mean, names) + eval(sd, names) * rng.normal(size=len(data)))


def simulate_scenario(rng, distribution, row_count, mean="x1", sd="1", predictor_count=1):
    x = PREDICTORS[distribution](rng, (row_count, predictor_count))
    data = pd.DataFrame(x, columns=[f"x{j + 1}" for j in range(predictor_count)])
    return add_response(rng, data, mean, sd)


def run_check(data, seed, **options):
    return pr.fit("y ~ .", data, **({"backend": "mle"} | options)).check(seed=seed)


def print_rates(name, events, replicate_count):
    """Print the proportion of replicates in which each event occurred."""
    counts = sorted(Counter(event for replicate in events for event in replicate).items())
    rates = ", ".join(f"{event} {count / replicate_count:.1%}" for event, count in counts)
    print(f"  {name}: {rates or 'never'}", flush=True)


def generate_designs(rng):
    def make_groups(count, size):
        return pd.DataFrame({"g": np.repeat([f"g{k}" for k in range(count)], size)})

    for n, p in ((20, 3), (200, 3), (500, 8), (500, 24), (5000, 8)):
        yield f"{n:,} x {p}", simulate_dataset(n, p).drop(columns="y")
    yield "20 pairs", make_groups(20, 2).assign(after=[0, 1] * 20)
    yield "10 groups of 4", make_groups(10, 4)
    yield "25 groups of 20", make_groups(25, 20)
    yield "1,000 x 3, lognormal", pd.DataFrame(rng.lognormal(size=(1000, 3)), columns=[*"abc"])
    yield "1,000 rows, a level of 3", pd.DataFrame({"g": ["a"] * 500 + ["b"] * 497 + ["c"] * 3})


def measure_false_alarms(rng, replicate_count):
    def list_events(x, seed):
        checks = run_check(x.assign(y=rng.normal(size=len(x))), seed)
        rejected = [test.test for test in checks.table.itertuples() if test.p_value <= 0.01]
        return rejected + ["any test"] * bool(rejected) + ["any doubt"] * bool(checks.doubts)

    for name, x in generate_designs(rng):
        count = 2 * replicate_count
        print_rates(name, (list_events(x, seed) for seed in range(count)), count)


def measure_linearity(rng, replicate_count):
    def list_events(scenario, seed):
        design = get_design(pr.fit("y ~ .", simulate_scenario(rng, *scenario), backend="mle"))
        tests = run_linearity_tests(Projection.from_design(design, design.residuals), seed)
        p_values = {
            "robust": [t.p_value for t in tests],
            "classical": [t.p_tabulated for t in tests],
        }
        return [name for name in p_values if min(p_values[name]) <= 0.01]

    heteroskedastic = [
        (distribution, row_count, "x1", sd)
        for distribution, sd in [
            ("uniform", "x1"), ("lognormal", "x1"), ("one row at 8", "1 + abs(x1)"),
            ("normal", "x1**2"),
        ]
        for row_count in (20, 60, 300)
    ]  # fmt: skip
    nonlinear = [
        ("lognormal", 60, "3 * log(x1)"),
        ("lognormal", 30, "3 * log(x1)"),
        ("lognormal", 60, "exp(x1 / 3)", "0.3"),
        ("normal", 60, "x1 + 0.4 * x1**2"),
        ("normal", 20, "x1 + x1**2"),
    ]
    for scenario in heteroskedastic + nonlinear:
        events = (list_events(scenario, seed) for seed in range(replicate_count))
        print_rates(scenario, events, replicate_count)


def measure_attribution(rng, replicate_count):
    """x2 is at fault, among four predictors that have a correlation of 0.5."""

    def list_events(doubt, mean, sd, seed):
        data = add_response(rng, simulate_dataset(100, 4, seed), mean, sd)
        doubts = run_check(data, seed).tables["doubts"]
        return [f"names {name}" for name in doubts["predictor"][doubts["doubt"] == doubt]]

    for scenario in [(LINEARITY, "x1 + 0.6 * x2**2", "1"), (HOMOSKEDASTICITY, "x1", "exp(x2 / 2)")]:
        events = (list_events(*scenario, seed) for seed in range(replicate_count))
        print_rates(scenario, events, replicate_count)


def measure_influence(rng, replicate_count):
    def list_events(scenario, mistyped_column, seed):
        data = simulate_scenario(rng, *scenario)
        if mistyped_column:
            data.loc[0, mistyped_column] *= 10
        checks = run_check(data, seed)
        events = {
            "influence": "influence" in checks.doubts,
            "listed first": checks.doubts[:1] == ("influence",),
            "a distance above 1": checks.residuals["cooks_distance"].max() > 1,
        }
        return [event for event, occurred in events.items() if occurred]

    clean = [((name, n), None) for name in ("normal", "lognormal") for n in (10, 20, 60, 300)]
    mistyped = [(("uniform", n), column) for column in ("x1", "y") for n in (20, 100)]
    for scenario in [*clean, (("lognormal", 30, "x1", "1", 3), None), *mistyped]:
        events = (list_events(*scenario, seed) for seed in range(replicate_count))
        print_rates(scenario, events, replicate_count)


def measure_prior_conflict(rng, replicate_count):
    """Call the rule directly, because a fit under a non-normal prior needs the sampler."""

    def list_events(prior, row_count, slope, seed):
        data = simulate_scenario(rng, "normal", row_count, predictor_count=3)
        design = get_design(pr.fit("y ~ .", data, backend="mle"))
        resolved = prior.resolve(design.qr_factor, design.terms)
        [theta], [sigma] = resolved.draw(1, rng)
        theta[1] = theta[1] if slope is None else slope
        y = design.rows.multiply(theta) + sigma * rng.normal(size=row_count)
        table = tabulate_prior_conflict(resolved, design.replace_response(y).solution, None, seed)
        return ["conflict"] * bool(table["p_value"].min() <= 0.01)

    normal = priors.Independent(priors.Normal(0, 1), priors.HalfNormal(1))
    families = {
        "Normal": normal,
        "NormalInverseGamma": priors.NormalInverseGamma(0, 1, 3, 2),
        "StudentT": priors.Independent(priors.StudentT(3, 0, 1), priors.HalfCauchy(1)),
        "Uniform": priors.Independent(priors.Uniform(-1, 1), priors.Uniform(0, 2)),
        "LogNormal": priors.Independent(priors.LogNormal(0, 0.5), priors.LogNormal(0, 0.5)),
    }
    scenarios = [(name, row_count, None) for name in families for row_count in (10, 100)]
    scenarios += [("Normal", 100, 3), ("Normal", 100, 4), ("Normal", 10, 5), ("Uniform", 100, 1.5)]
    for name, *scenario in scenarios:
        events = (list_events(families[name], *scenario, seed) for seed in range(replicate_count))
        print_rates((name, *scenario), events, replicate_count)


def main(replicate_count=500):
    for measure in (
        measure_false_alarms,
        measure_linearity,
        measure_attribution,
        measure_influence,
        measure_prior_conflict,
    ):
        print(measure.__name__)
        measure(np.random.default_rng(0), replicate_count)
