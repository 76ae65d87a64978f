"""CSV as spreadsheets save it, and CSV that is safe to open in one."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

from dancerec import storage
from dancerec.errors import DancerecError

MAX_ROWS = 5_000_000
MAX_BYTES = 1 << 30
_HEADER_WITHIN_LINES = 20
_FORMULA = re.compile(r"(?!-\d+(\.\d+)?$)'*\s*[=+\-@]")


def read_text(location: str) -> str:
    file = storage.stat(location)
    if file and file.size > MAX_BYTES:
        raise DancerecError(f"{location} is over the limit of 1 GiB for a list. Split it.")
    if location.lower().endswith((".xlsx", ".xls", ".ods", ".numbers")):
        raise DancerecError(f"{location} is a workbook. Save its sheet as CSV.")
    text = storage.read_text(location)
    if max(text.count("\n"), text.count("\r")) > MAX_ROWS + 1:
        raise DancerecError(f"{location} is over the limit of {MAX_ROWS:,} rows. Split it.")
    return text


class Sheet:
    """The rows below the first line that names the column `key`, in any usual dialect."""

    def __init__(self, location: str, text: str, key: str) -> None:
        self.location = location
        self.header: list[str] = []
        self._lines = io.StringIO(text, newline="")
        self._lines_above = 0
        for line in islice(self._lines, _HEADER_WITHIN_LINES):
            self._lines_above += 1
            for self.delimiter in ",;\t|":
                with suppress(csv.Error):
                    names = _column_names(next(self._reader([line]), []))
                    if key in names:
                        self.header = names
                        return

    def __iter__(self) -> Iterator[tuple[int, dict[str, str]]]:
        """(line number, cells by column) for each row that is not empty."""
        reader = self._reader(self._lines)
        width = max(n for n, name in enumerate(self.header, 1) if name)
        line = self._lines_above + 1
        try:
            for row in reader:
                cells = [cell.strip() for cell in row]
                if any(cells[len(self.header) :]):
                    raise self.fault(
                        line,
                        f"there are more cells than the header's {width}. "
                        f"Put quotes round any cell that holds a {self.delimiter!r}",
                    )
                is_header = cells and cells[0].casefold() == self.header[0]
                if any(cells) and not (is_header and _column_names(cells) == self.header):
                    yield line, dict(zip(self.header, map(_unguarded, cells), strict=False))
                line = self._lines_above + reader.line_num + 1
        except csv.Error as error:
            raise self.fault(line, f"{error}. Look for a stray quotation mark") from None

    def fault(self, line: int, message: str) -> DancerecError:
        return DancerecError(f"{self.location}, line {line}: {message}.")

    def _reader(self, lines: Iterable[str]) -> Any:
        return csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True, strict=True)


def write(location: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(header)
    writer.writerows([_guarded(cell) for cell in row] for row in rows)
    storage.write_bytes(location, text.getvalue().encode(errors="backslashreplace"))


def _column_names(cells: Iterable[str]) -> list[str]:
    return [cell.strip().casefold() for cell in cells]


def _guarded(cell: object) -> object:
    """A spreadsheet would run `=cmd()`, but shows `'=cmd()` as text."""
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def _unguarded(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell, 1) else cell
