"""Excel and OpenDocument workbooks."""

import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

from python_calamine import CalamineError, CalamineWorkbook

from budgetrl.base.checks import unknown
from budgetrl.base.errors import InputError
from budgetrl.io.tables.frames import cell_text
from budgetrl.io.tables.source import HEADER_WITHIN, Header, Source
from budgetrl.io.tables.text import text_source

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
NO_VALUE = "#FORMULA!"  # stands for a formula whose value the file does not hold
_MAY_HAVE_FAULTS = re.compile(rb"""t=["']e["']|<(\w+:)?f[\s/>]""")


def sheet_source(path: Path, header: Header, sheet: str | None) -> Source:
    """Unless a sheet is named, it is the only one that has the header."""
    try:
        with CalamineWorkbook.from_path(path) as book:
            if sheet is not None and sheet not in book.sheet_names:
                raise unknown(f"sheet of {path}:", sheet, book.sheet_names)
            names = book.sheet_names if sheet is None else [sheet]
            sheets = {name: book.get_sheet_by_name(name).to_python(skip_empty_area=False) for name in names}
        tops = {name: [[*map(cell_text, row)] for row in sheets[name][:HEADER_WITHIN]] for name in names}
        name, *others = [name for name in names if any(map(header.fits, tops[name]))] or names[:1]
        faults = [*_faults(path, name)] if path.suffix.lower() in (".xlsx", ".xlsm") else []
    except (CalamineError, ElementTree.ParseError, zipfile.BadZipFile, KeyError) as error:
        raise InputError(f"cannot read {path}: {error}") from None
    if others:
        raise InputError(f"{path} has the table on several sheets, {[name, *others]}: name one, or join them")
    place, rows = f"{path}, sheet {name!r}", sheets[name]
    titles = tops[name][(first := header.among(tops[name], place) + 1) - 1]
    for row, column, text in faults:
        if row >= first and column < len(titles):
            rows += [[""] * len(titles) for _ in range(len(rows), row + 1)]
            rows[row][column] = text
    texts = enumerate(([*map(cell_text, row)] for row in rows[first:]), first + 1)
    return text_source(str(path), f"{place}, row", first, titles, texts, ",")


def _faults(path: Path, sheet: str) -> Iterator[tuple[int, int, str]]:
    """The row, column and text of each error or formula with no value. Calamine gives them as empty."""
    with zipfile.ZipFile(path) as archive:
        sheets = ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet")
        own = {each.get("name"): each.attrib for each in sheets}[sheet]
        links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
        targets = {each.get("Id"): each.get("Target", "") for each in links}
        target = targets[next((value for key, value in own.items() if key.endswith("}id")), None)]
        part = target[1:] if target.startswith("/") else f"xl/{target}"
        if not _MAY_HAVE_FAULTS.search(archive.read(part)):
            return
        row = 0
        for _, element in ElementTree.iterparse(archive.open(part)):
            if element.tag.endswith("}row"):
                row, column = int(element.get("r", row + 1)), 0
                for cell in element.iterfind("{*}c"):
                    column = _column_number(cell.get("r", "")) or column + 1
                    kind, value = cell.get("t"), cell.findtext("{*}v")
                    is_text = kind == "inlineStr" or (kind == "str" and value is not None)
                    if kind == "e" or not (value or is_text or cell.find("{*}f") is None):
                        yield row - 1, column - 1, value or NO_VALUE
                element.clear()


def _column_number(address: str) -> int:
    """AB7 is in column 28."""
    letters = address.rstrip("0123456789").upper()
    return sum((ord(letter) - 64) * int(26**place) for place, letter in enumerate(reversed(letters)))
