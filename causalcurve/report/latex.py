"""Text as LaTeX that compiles with any engine, and needs no package."""

import re
import unicodedata

_ESCAPES = (
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"$\sim$", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "]": "{]}", "*": "{*}", "`": r"\textasciigrave{}"}
    | {'"': r"\texttt{\char34}", "\n": " "}
)
_GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau upsilon phi chi "
    "psi omega"
)
_MATHEMATICS = (
    {unicodedata.lookup(f"greek small letter {name.replace('lambda', 'lamda')}"): name for name in _GREEK.split()}
    | dict(
        zip(
            "ΓΔΘΛΞΠΣΦΨΩ", ["Gamma", "Delta", "Theta", "Lambda", "Xi", "Pi", "Sigma", "Phi", "Psi", "Omega"], strict=True
        )
    )
    | {"≤": "leq", "≥": "geq", "≠": "neq", "≈": "approx", "∞": "infty", "\N{MICRO SIGN}": "mu", "∆": "Delta"}
)
_SYMBOLS = {character: f"\\ensuremath{{\\{name}}}" for character, name in _MATHEMATICS.items()}
_SYMBOLS |= {"†": r"\dag{}", "\N{MINUS SIGN}": r"\ensuremath{-}"}
_SYMBOLS |= {chr(0x2080 + digit): f"\\ensuremath{{_{digit}}}" for digit in range(10)}
# What pdfLaTeX can set in its default font encoding: these, and Latin letters under these accents.
_SET_ANYWAY = "ßæÆœŒøØłŁ£€¥§°±²³·©\u00a0\u00d7\u0131\u2013\u2014\u2018\u2019\u201c\u201d\u2026"
_ACCENTS = "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0326\u0327"
_MINUS = re.compile(r"(?<![^\s(}])-(?=\d)")
# Mathematics as pandoc finds it, which leaves "$5 to $10" as prices; a command with any key; or a bare special.
_IN_CAPTION = re.compile(
    r"\$(?=\S)(?:\\.|[^$%\\])+(?<=\S)\$(?!\d)|\\\(.*?\\\)|\\(?:\w*ref|cite\w*|label|url)\{[^}]*\}|\\.|(?P<bare>[%&#_^$])"
)


def escaped(text: str) -> str:
    return _characters(_MINUS.sub("$-$", text.translate(str.maketrans(_ESCAPES))).replace("--", "-{}-"))


def as_caption(text: str) -> str:
    """Commands and mathematics stay LaTeX. A special character that could only be a mistake there becomes text."""
    return _characters(_IN_CAPTION.sub(lambda found: _ESCAPES[found[0]] if found["bare"] else found[0], text))


def _characters(text: str) -> str:
    return re.sub(r"[^\n -~]", lambda found: _character(found[0]), unicodedata.normalize("NFC", text))


def _character(character: str) -> str:
    if character in _SYMBOLS or character in _SET_ANYWAY:
        return _SYMBOLS.get(character, character)
    if unicodedata.category(character) == "Cc":
        return " "
    base, *accents = list(unicodedata.normalize("NFD", character))
    if base.isascii() and len(accents) == 1 and accents[0] in _ACCENTS and ord(character) < 0x180:
        return character
    # XeLaTeX and LuaLaTeX take any character. pdfLaTeX would stop at this one.
    stand_in = base if base.isascii() else f"{{[}}U+{ord(character):04X}{{]}}"
    return f"{{\\ifdefined\\Umathcode {character}\\else {stand_in}\\fi}}"
