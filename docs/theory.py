"""Write theory.md from the claims in the code: python docs/theory.py."""

import re
from pathlib import Path

from probreg.claims.builtin import BUILTIN_CLAIMS, CLAIM_GROUPS

INTRODUCTION = """# Theory

Written by `python docs/theory.py` from the checks that `probreg validate` runs.

The model is y = Xθ + ε, with ε ~ N(0, σ²I) and X fixed and of full rank. X has N rows and D
columns, the intercept included. ν = N − D, S = RSS, G = (XᵀX)⁻¹, H = XGXᵀ and h₀ = x₀ᵀGx₀. The true
mean is f, a fit is f̂, and b\\* gives the linear function nearest f.
Each claim lists what it needs beyond zero-mean noise.
"""


def escape_markdown(text):
    return re.sub(r"([*<_])", r"\\\1", text)


def render_claim(claim):
    lines = [f"### {claim.id}", f"**{escape_markdown(claim.formula)}**"]
    if claim.correction:
        correction = BUILTIN_CLAIMS[claim.correction]
        lines[1] = f"Wrong: {escape_markdown(claim.formula)}"
        link = f"[{correction.id}](#{correction.id})"
        lines.append(f"Right ({link}): **{escape_markdown(correction.formula)}**")
    if claim.assumptions:
        lines.append(f"Needs: {escape_markdown(', '.join(claim.assumptions))}.")
    return "\n\n".join([*lines, escape_markdown(claim.derivation)])


def render_page():
    sections = [
        "\n\n".join([f"## {title}", *map(render_claim, claims)])
        for title, claims in CLAIM_GROUPS.items()
    ]
    return INTRODUCTION + "\n" + "\n\n".join(sections) + "\n"


if __name__ == "__main__":
    Path(__file__).with_suffix(".md").write_text(render_page(), encoding="utf-8")
