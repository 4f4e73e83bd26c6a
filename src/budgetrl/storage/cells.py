"""Labels in CSV cells: a spreadsheet must show them as text, and never run them as formulas."""

import re

# A leading apostrophe makes a spreadsheet treat the cell as text. Labels that already begin with
# apostrophes get one more, so that the reader can always take exactly one off.
_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_NUMBER = re.compile(r"[+-]?(\d+([.,]\d+)?|\.\d+)([eE][+-]?\d+)?")
ESCAPED = f"^'({_FORMULA.pattern})"  # for polars: the start of a cell that `to_cell` has changed


def to_cell(label: object) -> str:
    text = str(label)
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def from_cell(text: str) -> str:
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text
