"""Keeping users' text as text in each output format."""

import re

_LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
    "\n": " ",
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
    "±": r"$\pm$",
    "δ": r"$\delta$",
    "s̄": r"$\bar{s}$",
    "ū": r"$\bar{u}$",
    "−": "$-$",
    "×": r"$\times$",
    "†": r"\dag{}",
    "‡": r"\ddag{}",
    "§": r"\S{}",
    "→": r"$\rightarrow$",
    "–": "--",
}
_LATEX_SIGNS = re.compile("|".join(map(re.escape, _LATEX)))


def latex_text(text: str) -> str:
    return _LATEX_SIGNS.sub(lambda match: _LATEX[match[0]], text)


def markdown_text(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&$~]", r"\\\g<0>", text).replace("\n", " ")


def csv_text(text: str) -> str:
    """A leading apostrophe stops a spreadsheet from taking text for a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def slug(text: str) -> str:
    return re.sub(r"[^a-z0-9+_-]+", "-", text.lower()).strip("-")[:60]
