"""Tables as spreadsheets save them, and CSV that is safe to open in one."""

import csv
import datetime
import io
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import PurePosixPath
from typing import Any, NamedTuple

from dancerec import storage
from dancerec.errors import DancerecError

MAX_ROWS = 5_000_000
MAX_BYTES = 1 << 30
MAX_WORKBOOK_BYTES = 200 << 20  # unpacked
_HEADER_WITHIN_LINES = 20
_FORMULA = re.compile(r"(?!-\d+(\.\d+)?$)'*\s*[=+\-@]")


class Page(NamedTuple):
    """A text file, or one sheet of a workbook as CSV."""

    location: str
    place: str  # as messages name it
    name: str  # the file's or the sheet's, in lower case
    text: str
    encoding: str = "utf-8"

    def report_encoding(self) -> None:
        storage.report_encoding(self.location, self.text, self.encoding)


def read_pages(location: str) -> list[Page]:
    file, path = storage.stat(location), PurePosixPath(location.lower())
    if file and file.size > MAX_BYTES:
        raise DancerecError(f"{location} is over the limit of 1 GiB for a list. Split it.")
    if path.suffix in (".xls", ".ods", ".numbers"):
        raise DancerecError(f"{location} cannot be read. Save it as .xlsx or as CSV.")
    if path.suffix in (".xlsx", ".xlsm"):
        sheets = _read_workbook(location)
        if len(sheets) == 1:
            return [Page(location, location, path.stem, *sheets.values())]
        return [
            Page(location, f"{location}, sheet {title}", title.strip().lower(), text)
            for title, text in sheets.items()
        ]
    text, encoding = storage.decode(storage.read_bytes(location))
    if max(text.count("\n"), text.count("\r")) > MAX_ROWS + 1:
        raise DancerecError(f"{location} is over the limit of {MAX_ROWS:,} rows. Split it.")
    return [Page(location, location, path.stem, text, encoding)]


def _read_workbook(location: str) -> dict[str, str]:
    """Each sheet that is not empty, by its title. A merged cell's value is on all its rows."""
    import openpyxl

    data = io.BytesIO(storage.read_bytes(location))
    try:
        if sum(part.file_size for part in zipfile.ZipFile(data).infolist()) > MAX_WORKBOOK_BYTES:
            raise ValueError("it is over the limit of 200 MiB, unpacked")
        with warnings.catch_warnings(action="ignore"):  # of styles that it does not know
            book = openpyxl.load_workbook(data, data_only=True)
    except Exception as error:  # the reader trusts its input, and fails anywhere
        raise DancerecError(f"{location} cannot be read ({error}). Save it as CSV.") from None
    sheets = {}
    for sheet in book.worksheets:
        rows = [list(map(_as_shown, row)) for row in sheet.iter_rows()]
        for left, top, _, bottom in (merged.bounds for merged in sheet.merged_cells.ranges):
            for row in rows[top:bottom]:
                row[left - 1] = rows[top - 1][left - 1]
        if any(map(any, rows)):
            csv.writer(text := io.StringIO()).writerows(rows)
            sheets[sheet.title] = text.getvalue()
    return sheets


def _as_shown(cell: Any) -> str:
    value = cell.value
    if isinstance(value, datetime.time):
        value = datetime.datetime.combine(datetime.date.min, value) - datetime.datetime.min
    if isinstance(value, datetime.timedelta):
        # Excel takes a typed 1:05 for an hour and five minutes, but shows and exports it as typed.
        return str(value.total_seconds() / (1 if "s" in cell.number_format.lower() else 60))
    if isinstance(value, int) and re.fullmatch("0+", cell.number_format):
        return str(value).zfill(len(cell.number_format))
    return "" if value is None else " ".join(str(value).splitlines())


class Sheet:
    """The rows below the line that names one of the columns `keys`, in any usual dialect."""

    def __init__(self, location: str, text: str, *keys: str) -> None:
        self.location, self.delimiter, self._text = location, ",", text
        self.header: list[str] = []
        self._lines_above, best = 0, 0.0
        for number, line in enumerate(islice(self._lines(), _HEADER_WITHIN_LINES), 1):
            for delimiter in ",;\t|":
                with suppress(csv.Error):
                    names = _column_names(next(_reader([line], delimiter), []))
                    # A title such as "Video" may stand alone above the header.
                    width = min(sum(map(bool, names)), 2) if set(keys) & set(names) else 0
                    if (merit := float("inf") if keys[0] in names else width) > best:
                        self.header, self.delimiter = names, delimiter
                        self._lines_above, best = number, merit

    def __iter__(self) -> Iterator[tuple[int, dict[str, str]]]:
        """(line number, cells by column) for each row that is not empty."""
        reader = _reader(islice(self._lines(), self._lines_above, None), self.delimiter)
        width = max(n for n, name in enumerate(self.header, 1) if name)
        line = self._lines_above + 1
        try:
            for row in reader:
                cells = [cell.strip() for cell in row]
                if any(cells[len(self.header) :]):
                    raise self.fault(
                        line,
                        f"there are more cells than the header's {width}. Put quotes round any "
                        f"cell that holds a {self.delimiter!r}",
                    )
                is_header = cells and cells[0].casefold() == self.header[0]
                if any(cells) and not (is_header and _column_names(cells) == self.header):
                    yield line, dict(zip(self.header, map(_unguarded, cells), strict=False))
                line = self._lines_above + reader.line_num + 1
        except csv.Error as error:
            raise self.fault(line, f"{error}. Look for a stray quotation mark") from None

    def fault(self, line: int, message: str) -> DancerecError:
        return DancerecError(f"{self.location}, line {line}: {message}.")

    def _lines(self) -> io.StringIO:
        return io.StringIO(self._text, newline="")


def to_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(header)
    writer.writerows([_guarded(cell) for cell in row] for row in rows)
    return text.getvalue().encode(errors="backslashreplace")


def write(location: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    storage.write_bytes(location, to_csv(header, rows))


def _reader(lines: Iterable[str], delimiter: str) -> Any:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)


def _column_names(cells: Iterable[str]) -> list[str]:
    return [cell.strip().casefold() for cell in cells]


def _guarded(cell: object) -> object:
    """A spreadsheet would run `=cmd()`, but shows `'=cmd()` as text."""
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def _unguarded(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell, 1) else cell
