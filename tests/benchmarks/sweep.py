"""Every public function and command over a sweep of sizes, to find a size at which one is slow."""

import subprocess
import sys
import tempfile
from functools import cached_property
from itertools import pairwise
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import probreg as pr
from tests.benchmarks.harness import format_duration, time_call
from tests.support import simulate_dataset

SIZES = (30, 300, 1000, 5000, 15_000, 50_000, 200_000)
FORMULA = "y ~ x1 + x2 + x3 + x4 + g"
PRIOR = "Independent(Normal(0, 5), HalfNormal(2))"


def estimate_by_least_squares(X, y):
    theta, [rss], *_ = np.linalg.lstsq(X, y)
    return {"theta": theta, "sigma2": rss / len(y)}


class SweepFixture:
    """Data of one size, with the fits and files that several cases share."""

    def __init__(self, n, directory):
        self.n, self.directory = n, Path(directory)
        self.data = simulate_dataset(n, 4).assign(g=np.resize(list("abc"), n))
        self.data.to_csv(self.get_path("d.csv"), index=False)
        self.fit = pr.fit(FORMULA, self.data, backend="mle")
        self.truth = pr.Truth.from_fit(self.fit)
        self.comparison = pr.compare(FORMULA, self.data)
        self.printout = str(self.comparison.fits["ols"].native.summary())
        Path(self.get_path("p.txt")).write_text(self.printout, encoding="utf-8")
        pr.compare(FORMULA, self.get_path("d.csv"), backends="mle,ols").save(
            self.get_path("m.toml")
        )

    @cached_property
    def from_file(self):
        return pr.compare(FORMULA, self.get_path("d.csv"), backends="mle,ols")

    def get_path(self, name):
        return str(self.directory / name)

    def run_command(self, *arguments):
        subprocess.run(
            [sys.executable, "-m", "probreg", *arguments], capture_output=True, check=True
        )


CALLS = {
    "read_table": lambda fixture: pr.read_table(fixture.get_path("d.csv")),
    "fit": lambda fixture: repr(pr.fit(FORMULA, fixture.data, backend="mle")),
    "fit, ols with HC3": lambda fixture: repr(
        pr.fit(FORMULA, fixture.data, backend="ols", errors="HC3")
    ),
    "fit_arrays": lambda fixture: (
        pr.fit_arrays(fixture.data.iloc[:, :4], fixture.data["y"], backend="mle").coefficients
    ),
    "compare": lambda fixture: repr(pr.compare(FORMULA, fixture.data)),
    "compare, a proper prior": lambda fixture: repr(pr.compare(FORMULA, fixture.data, prior=PRIOR)),
    "compare, Laplace": lambda fixture: repr(pr.compare(FORMULA, fixture.data, prior="Laplace(1)")),
    "compare, your function": lambda fixture: repr(
        pr.compare(FORMULA, fixture.data, backends=["mle", estimate_by_least_squares])
    ),
    "update, ten rows": lambda fixture: fixture.fit.update(fixture.data.head(10)).coefficients,
    "predict": lambda fixture: fixture.fit.predict(fixture.data),
    "contrast": lambda fixture: repr(fixture.comparison.contrast("g[T.b] - g[T.c]")),
    "means": lambda fixture: repr(fixture.comparison.means("g")),
    "differences": lambda fixture: repr(fixture.comparison.differences("g", adjust="tukey")),
    "slopes": lambda fixture: repr(fixture.comparison.slopes("x1", by="g")),
    "anova": lambda fixture: repr(fixture.comparison.anova(3)),
    "check": lambda fixture: repr(fixture.comparison.check()),
    "audit": lambda fixture: fixture.comparison.audit(fixture.comparison.fits["pymc"].draws()).ok,
    "regression_table": lambda fixture: pr.regression_table(fixture.comparison).export("latex"),
    "plot": lambda fixture: plt.close(fixture.comparison.plot("fit").figure),
    "report": lambda fixture: fixture.comparison.report(fixture.get_path("r.html")),
    "save": lambda fixture: fixture.from_file.save(fixture.get_path("s.toml")),
    "load_model": lambda fixture: pr.load_model(fixture.get_path("m.toml")).validate(),
    "compare_models": lambda fixture: pr.compare_models(
        ["y ~ x1", "y ~ x1 + g", FORMULA], fixture.data
    ),
    "prior_sweep": lambda fixture: pr.prior_sweep(FORMULA, fixture.data, "Ridge(1)"),
    "calibrate": lambda fixture: pr.calibrate(FORMULA, fixture.data, PRIOR, simulations=20),
    "fit_penalised, ridge": lambda fixture: pr.fit_penalised(FORMULA, fixture.data, pr.Ridge()),
    "fit_penalised, lasso": lambda fixture: pr.fit_penalised(FORMULA, fixture.data, pr.Lasso()),
    "sampling_study": lambda fixture: pr.sampling_study(fixture.truth, replicates=200),
    "sampling_sweep": lambda fixture: pr.sampling_sweep(
        fixture.truth, n=[fixture.n // 2, fixture.n], replicates=200
    ),
    "bias_variance": lambda fixture: pr.bias_variance(
        fixture.truth, estimator=pr.Ridge(), replicates=200
    ),
    "validate": lambda fixture: pr.validate(
        fixture.truth, claims=["sigma2-bias", "score"], replicates=200
    ),
    "identify": lambda fixture: pr.identify("1.00", fixture.fit),
    "proofread": lambda fixture: pr.proofread(fixture.printout, fixture.fit),
    "probreg compare": lambda fixture: fixture.run_command(
        "compare", fixture.get_path("d.csv"), FORMULA, "--backends", "mle"
    ),
    "probreg table": lambda fixture: fixture.run_command(
        "table", fixture.get_path("d.csv"), "y ~ x1", FORMULA
    ),
    "probreg study": lambda fixture: fixture.run_command(
        "study", fixture.get_path("d.csv"), FORMULA, "--replicates", "200"
    ),
    "probreg validate": lambda fixture: fixture.run_command("validate", fixture.get_path("m.toml")),
    "probreg identify": lambda fixture: fixture.run_command(
        "identify", str(fixture.fit.statistics.rss), fixture.get_path("m.toml")
    ),
    "probreg proofread": lambda fixture: fixture.run_command(
        "proofread", fixture.get_path("p.txt"), fixture.get_path("d.csv"), FORMULA
    ),
}
SIZE_INDEPENDENT_CALLS = {
    "grade": lambda fixture: pr.grade(estimate_by_least_squares),
    "assert_claim": lambda fixture: pr.assert_claim("sigma2-bias"),
    "load_dataset": lambda fixture: pr.load_dataset("grunfeld"),
    "list_models": lambda fixture: pr.list_models(),
    "probreg demo": lambda fixture: fixture.run_command("demo"),
    "probreg models": lambda fixture: fixture.run_command("models"),
}


def find_scaling_anomalies(times):
    """Flag times that fall with size, or grow faster than size, by more than a factor of 2."""
    pairs = list(pairwise(zip(SIZES, times, strict=True)))
    anomalies = [f"{n:,} is slower" for (n, t), (_, next_time) in pairs if t > 2 * next_time + 0.02]
    return anomalies + [
        f"{m:,} jumps" for (n, t), (m, next_time) in pairs if next_time > 2 * t * m / n + 0.02
    ]


def main(words=()):
    plt.switch_backend("Agg")
    print(f"| work | {' | '.join(f'{n:,}' for n in SIZES)} |\n|---|{'---|' * len(SIZES)}")
    with tempfile.TemporaryDirectory() as directory:
        fixtures = [SweepFixture(n, tempfile.mkdtemp(dir=directory)) for n in SIZES]
        for name, call in (CALLS | SIZE_INDEPENDENT_CALLS).items():
            if words and not any(word in name for word in words):
                continue
            call(fixtures[0])  # imports and compilation
            selected_fixtures = fixtures if name in CALLS else fixtures[:1]
            times = [
                time_call(lambda fixture=fixture, call=call: call(fixture))[0]
                for fixture in selected_fixtures
            ]
            flags = ", ".join(find_scaling_anomalies(times)) if name in CALLS else ""
            print(f"| {name} | {' | '.join(map(format_duration, times))} | {flags}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
