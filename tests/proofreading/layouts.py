"""Printouts in the styles of other programs and of books. statsmodels computes every number."""

from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf
from statsmodels.stats.outliers_influence import variance_inflation_factor
from statsmodels.stats.stattools import durbin_watson

DIRECTORY = Path(__file__).parent / "printouts"
WAGES = pd.read_csv(DIRECTORY / "wages.csv")
FORMULA = "wage ~ region + experience + x2"
NAMES = ["Constant", "North West", "South", "experience", "x2"]


@cache
def fit_statsmodels(formula=FORMULA, cov_type="nonrobust", use_t=True):
    return smf.ols(formula, WAGES).fit(cov_type=cov_type, use_t=use_t)


def list_rows(r, names, level=0.95):
    """name, estimate, error, t, p, lower, upper."""
    ends = r.conf_int(1 - level)
    return list(zip(names, r.params, r.bse, r.tvalues, r.pvalues, ends[0], ends[1], strict=True))


def strip_leading_zero(value):
    return f"{value:.7g}".replace("0.", ".", abs(value) < 1)


def format_stata_table(rows, groups, level=95):
    lines = ["-" * 78]
    lines += [
        f"        wage | Coefficient  Std. err.      t    P>|t|     [{level}% conf. interval]"
    ]
    lines += ["-" * 13 + "+" + "-" * 64]
    for name, b, se, t, p, low, high in [*rows[1:], rows[0]]:
        if name in groups:
            lines += ["             |", f"{groups[name]:>12} |"]
        b, se, low, high = map(strip_leading_zero, (b, se, low, high))
        lines += [f"{name:>12} | {b:>10} {se:>10} {t:8.2f} {p:7.3f} {low:>12} {high:>11}"]
    return "\n".join([*lines, "-" * 78])


def format_stata():
    r = fit_statsmodels()
    rows = list_rows(r, ["_cons", "North West ", "South ", "experience", "x2"])
    return f"""\
. regress wage i.region experience x2 in 1/60

      Source |       SS           df       MS      Number of obs   = {r.nobs:9.0f}
-------------+----------------------------------   F(4, 53)        = {r.fvalue:9.2f}
       Model | {r.ess:11.2f}         4 {r.mse_model:11.2f}   Prob > F        = {r.f_pvalue:9.4f}
    Residual | {r.ssr:11.2f}        53 {r.scale:11.4f}   R-squared       = {r.rsquared:9.4f}
-------------+----------------------------------   Adj R-squared   = {r.rsquared_adj:9.4f}
       Total | {r.centered_tss:11.2f}        57 {r.mse_total:11.3f}   Root MSE        = \
{r.scale**0.5:9.2f}

{format_stata_table(rows, {"North West ": "region"})}"""


STATA_FACTORS = "wage ~ C(grade) * experience + union"


def format_stata_robust():
    """Numbers for levels, an interaction, a name cut short, another baseline and another level."""
    r = fit_statsmodels("wage ~ C(grade, Treatment(8)) * experience + union", "HC1")
    rows = list_rows(r, ["_cons", "4 ", "6 ", "Yes ", "experi~e", "4  ", "6  "], 0.9)
    groups = {"4 ": "grade", "Yes ": "union", "4  ": "grade#c.experience"}
    return f"""\
Linear regression                               Number of obs     =         60
                                                F(6, 53)          = {r.fvalue:10.2f}
                                                Prob > F          = {r.f_pvalue:10.4f}
                                                Root MSE          = {r.scale**0.5:10.2f}

             |               Robust
{format_stata_table(rows, groups, 90)}"""


def format_excel():
    r = fit_statsmodels()
    narrow = r.conf_int(0.1).to_numpy()
    names = ["Intercept", *(f"X Variable {j}" for j in range(1, 5))]
    heading = ["Coefficients", "Standard Error", "t Stat", "P-value", "Lower 95%", "Upper 95%"]
    cells = [
        ["SUMMARY OUTPUT"],
        [],
        ["Regression Statistics"],
        ["Multiple R", r.rsquared**0.5],
        ["R Square", r.rsquared],
        ["Adjusted R Square", r.rsquared_adj],
        ["Standard Error", r.scale**0.5],
        ["Observations", r.nobs],
        [],
        ["ANOVA"],
        ["", "df", "SS", "MS", "F", "Significance F"],
        ["Regression", 4, r.ess, r.mse_model, r.fvalue, r.f_pvalue],
        ["Residual", 53, r.ssr, r.scale],
        ["Total", 57, r.centered_tss],
        [],
        ["", *heading, "Lower 90.0%", "Upper 90.0%"],
        *([*row, *ends] for row, ends in zip(list_rows(r, names), narrow, strict=True)),
    ]
    return "\r\n".join(
        "\t".join(cell if isinstance(cell, str) else f"{cell:.9G}" for cell in row) for row in cells
    )


def format_gretl():
    r = fit_statsmodels()
    y, criterion = r.model.endog, 10 * np.log(np.log(58)) - 2 * r.llf
    table = "\n".join(
        f"  {name:12}{b:12.6g}{se:13.6g}{t:10.4g}{p:11.3g} {'***' * int(p < 0.01)}"
        for name, b, se, t, p, *_ in list_rows(r, ["const", "Dregion_2", "Dregion_3", *NAMES[3:]])
    )
    text = f"""\
Model 1: OLS, using observations 1-60 (n = 58)
Dependent variable: wage

               coefficient   std. error   t-ratio    p-value
  ----------------------------------------------------------
{table}

Mean dependent var   {y.mean():.3f}   S.D. dependent var   {y.std(ddof=1):.4f}
Sum squared resid     {r.ssr:.0f}   S.E. of regression   {r.scale**0.5:.4f}
R-squared            {r.rsquared:.6f}   Adjusted R-squared   {r.rsquared_adj:.6f}
F(4, 53)             {r.fvalue:.5f}   P-value(F)           {r.f_pvalue:.2e}
Log-likelihood      {r.llf:.4f}   Akaike criterion     {r.aic:.4f}
Schwarz criterion    {r.bic:.4f}   Hannan-Quinn         {criterion:.4f}
"""
    return text.replace(" -", " −").replace("−-", "--")


def format_spss():
    """An index before the first row, a footnote's letter, and empty cells."""
    r = fit_statsmodels()
    x, y = r.model.exog, r.model.endog
    lines = [
        "Model\tR\tR Square\tStd. Error of the Estimate\tDurbin-Watson",
        f"\t{r.rsquared**0.5:.3f}a\t{r.rsquared:.3f}\t{r.scale**0.5:.5f}"
        f"\t{durbin_watson(r.resid):.3f}",
        "",
        "Model\t\tB\tStd. Error\tBeta\tt\tSig.\tTolerance\tVIF",
    ]
    for j, (name, b, se, t, p, *_) in enumerate(list_rows(r, ["(Constant)", *NAMES[1:]])):
        vif = variance_inflation_factor(x, j) if j else 1
        beta = f"{b * x[:, j].std() / y.std():.3f}" if j else ""
        more = f"\t{1 / vif:.3f}\t{vif:.3f}" if j else ""
        lines += [f"{'' if j else 1}\t{name}\t{b:.3f}\t{se:.3f}\t{beta}\t{t:.3f}\t{p:.3f}{more}"]
    return "\n".join(lines).replace("\t0.", "\t.").replace("-0.", "-.")


def format_journal():
    """Errors under the estimates, stars, grouped thousands and a legend."""
    r = fit_statsmodels(cov_type="HC3")
    table = "\n\n".join(
        f"{name:20}{b:>10,.3f}{'**' * int(p < 0.05)}\n{'':20}{f'({se:.3f})':>11}"
        for name, b, se, _, p, *_ in list_rows(r, NAMES)
    )
    return f"""\
Table 3.2: Wages in 2019-06-30
                        (1)
{table}
Observations             58
R2                     {r.rsquared:.3f}
Residual Std. Error    {r.scale**0.5:.3f} (df = 53)
F Statistic            {fit_statsmodels().fvalue:.3f}*** (df = 4; 53)
Robust standard errors in parentheses
Note:  *p<0.1; **p<0.05; ***p<0.01""".replace(" -", " −")


def format_t_beside():
    return "\n".join(
        f"{name} {b:.2f} ({t:.2f})" for name, b, _, t, *_ in list_rows(fit_statsmodels(), NAMES)
    )


def format_book():
    """Copied from a PDF, which leaves one space between columns."""
    table = [
        f"{name} {b:.3f} {se:.4f} {t:.2f} {'< 0.0001' if p < 1e-4 else f'{p:.4f}'}"
        for name, b, se, t, p, *_ in list_rows(fit_statsmodels(), ["Intercept", *NAMES[1:]])
    ]
    return "\n".join(["Coefficient Std. error t-statistic p-value", *table]).replace(" -", " −")


def format_german():
    table = [
        f"{name:12}{b:14,.3f}{se:16.3f}{t:10.2f}{p:10.4f}"
        for name, b, se, t, p, *_ in list_rows(
            fit_statsmodels(), ["Konstante", *NAMES[1:3], "Erfahrung", "x2"]
        )
    ]
    text = "\n".join(["               Koeffizient  Standardfehler    t-Wert    p-Wert", *table])
    text += f"\nR² = {fit_statsmodels().rsquared:.3f}"
    return "Stand: 04.01.2027\n" + text.translate(str.maketrans(".,", ",."))


def format_equation():
    r = fit_statsmodels()
    (first, *slopes), sign = list_rows(r, NAMES), {True: "−", False: "+"}
    sum_ = " ".join(f"{sign[b < 0]} {abs(b):.2f} {name}" for name, b, *_ in slopes)
    errors = "     ".join(f"({se:.2f})" for se in r.bse)
    return f"wage = {first[1]:.1f} {sum_}\n    {errors}\nn = 58, R² = {r.rsquared:.3f}."


def format_apa():
    r = fit_statsmodels()
    lines = [
        f"{name}: b = {b:.2f}, SE = {se:.2f}, t(53) = {t:.2f}, p = {p:.3f}, "
        f"95% CI [{low:.2f}, {high:.2f}]"
        for name, b, se, t, p, low, high in list_rows(r, NAMES)
    ]
    return "\n".join([*lines, f"F(4,53) = {r.fvalue:.2f}, p < .001, R² = {r.rsquared:.1%}"])


def format_latex():
    table = [
        f"{name} & ${b:.2f}^{{**}}$ & ({se:.2f}) & [{low:.1f}, {high:.1f}] \\\\"
        for name, b, se, _, _, low, high in list_rows(fit_statsmodels(), NAMES, 0.99)
    ]
    return "\n".join(table)


def format_csv():
    table = pd.DataFrame(list_rows(fit_statsmodels(), fit_statsmodels().params.index))
    names = ["term", "estimate", "std.error", "statistic", "p.value", "conf.low", "conf.high"]
    return table.to_csv(index=False, header=names, float_format="%.6g")


def format_side_by_side():
    small, large = fit_statsmodels("wage ~ experience"), fit_statsmodels()
    lines = [f"{'':24}{'(1)':>12}{'(2)':>12}"]
    for name in large.params.index:
        pairs = [(r.params.get(name), r.bse.get(name)) for r in (small, large)]
        lines += [f"{name:24}" + "".join(f"{b:11.2f}*" if b else " " * 12 for b, _ in pairs)]
        lines += [" " * 24 + "".join(f"{f'({se:.2f})' if se else '':>12}" for _, se in pairs)]
    return "\n".join([*lines, f"{'R2':24}{small.rsquared:12.3f}{large.rsquared:12.3f}"])


def format_statsmodels():
    return str(fit_statsmodels(cov_type="HC2", use_t=False).summary())


def format_summary2():
    return str(fit_statsmodels().summary2())


STYLES = {
    style.__name__.removeprefix("format_"): (style, FORMULA)
    for style in (
        format_stata, format_excel, format_gretl, format_spss, format_journal, format_t_beside,
        format_book, format_german, format_equation, format_apa, format_latex, format_csv,
        format_statsmodels, format_summary2,
    )
}  # fmt: skip
STYLES["stata_robust"] = (format_stata_robust, STATA_FACTORS)
STYLES["r"] = (
    (DIRECTORY / "r.txt").read_text,
    "wage ~ poly(experience, 2, raw=TRUE) + log(x2) + factor(grade) * union + I(x2^2)",
)
