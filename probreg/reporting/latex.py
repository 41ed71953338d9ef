"""Tables for LaTeX. They need no package, and compile under pdfLaTeX for Latin and Greek text."""

import re
import unicodedata

from probreg.reporting.document import NumberText, TextTable

_SYMBOLS = {
    **{char: "\\" + char for char in "&%$#_{}"},
    "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}",
    "<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "`": r"\textasciigrave{}",
    # After a row's \\ these would be read as its options.
    "[": "{[}", "]": "{]}", "*": "{*}",
    "−": "$-$", "≤": r"$\le$", "≥": r"$\ge$", "√": r"$\surd$", "·": r"$\cdot$", "‖": r"$\|$",
    "∂": r"$\partial$", "→": r"$\to$", "∝": r"$\propto$",
}  # fmt: skip
_ACCENTS = {"\u0301": "acute", "\u0302": "hat", "\u0304": "bar", "\u0308": "ddot"}
_LATIN_HOMOGLYPHS = dict(zip("ΑΒΕΖΗΙΚΜΝΟΡΤΧο", "ABEZHIKMNOPTXo", strict=True))
_GREEK_NAMES = {"lamda": "lambda", "final sigma": "varsigma"}
_SCRIPTS = {"<super>": r"\textsuperscript", "<sub>": r"\textsubscript"}
_LETTER = re.compile(r".[\u0300-\u036f]*")


def render_tabular(name: str, cells: TextTable) -> str:
    def format_row(row: list[str]) -> str:
        return " & ".join(map(escape_text, row)) + r" \\"

    columns = "".join("r" if is_numeric else "l" for is_numeric in cells.is_numeric)
    body = [r"\hline", format_row(cells.header), r"\hline", *map(format_row, cells.rows), r"\hline"]
    return "\n".join([f"% {name}", rf"\begin{{tabular}}{{{columns}}}", *body, r"\end{tabular}"])


def escape_text(text: str) -> str:
    if isinstance(text, NumberText):
        return re.sub(r"^[-<>]", r"$\g<0>$", text)
    return _LETTER.sub(lambda match: _escape_character(match.group()), text)


def _escape_character(letter: str) -> str:
    """Escape one character with its accents. Greek uses math mode, whose fonts every TeX has."""
    kind, *codes = unicodedata.decomposition(letter[0]).split() or [""]
    if kind in _SCRIPTS:
        return f"{_SCRIPTS[kind]}{{{escape_text(''.join(chr(int(code, 16)) for code in codes))}}}"
    base, *accents = list(unicodedata.normalize("NFD", letter))
    name = re.fullmatch(r"GREEK (SMALL|CAPITAL) LETTER (.*)", unicodedata.name(base, ""))
    if not name and len(unicodedata.normalize("NFC", letter)) == 1:
        return _SYMBOLS.get(letter, unicodedata.normalize("NFC", letter))
    symbol = base if base.isalnum() else ""
    if name:
        word = _GREEK_NAMES.get(name[2].lower(), name[2].lower())
        symbol = _LATIN_HOMOGLYPHS.get(base) or "\\" + (
            word if name[1] == "SMALL" else word.title()
        )
    for accent in filter(None, map(_ACCENTS.get, accents)):
        symbol = rf"\{accent}{{{symbol}}}"
    return f"${{{symbol}}}$"
