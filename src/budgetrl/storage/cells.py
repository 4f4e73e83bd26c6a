"""Labels in CSV cells: a spreadsheet must show them as text, and never run them as formulas."""

import re

# A leading apostrophe makes a spreadsheet treat the cell as text. Labels that already begin with
# apostrophes get one more, so that the reader can always take exactly one off.
_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")


def to_cell(label: object) -> str:
    text = str(label)
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def from_cell(text: str) -> str:
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text
