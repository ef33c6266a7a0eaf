"""Large text files: pandas parses each block that is regular, and types the columns of plain numbers."""

import io
import re
from collections.abc import Iterator

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from thinned.tabular.reading import text
from thinned.tabular.reading.cells import MAX_CELL, Record

_PLAIN = re.compile(r"(-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?([eE][-+][0-9]{1,2})?)?")
_GROUPED = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")


class BulkParser:
    """`sample` holds the first rows. `points` says if 1.234 is a fraction; None where that is in doubt."""

    def __init__(
        self,
        separator: str,
        header: list[str],
        sample: list[list[str]],
        as_text: set[int],
        points: bool | None,
    ) -> None:
        self.separator = separator
        self.width = len(sample[0])
        self.typed: set[int] = set()  # a column leaves this for good at its first cell that is not plain
        self.forced: set[int] = set()  # text that pandas would type; it is faster where it finds text itself
        self.whole: set[int] = set()  # those in which a point may group thousands
        for k, cells in enumerate(zip(*sample, strict=False)):
            if k not in as_text and any(cells) and all(map(_PLAIN.fullmatch, cells)):
                self.typed.add(k)
            settled = any("." in cell and not _GROUPED.fullmatch(cell) for cell in cells)
            if not (settled if points is None else points):
                self.whole.add(k)
        between = f'[ "{re.escape(separator)}]*+'
        again = between + between.join(map(re.escape, header[:5])) if header else "(?!)"
        self._skipped = re.compile(rf'\n(?:[ \t"{re.escape(separator)}]*+\r?\n|\ufeff|{again})')

    def pieces(self, blocks: Iterator[str], number: int) -> Iterator[Record | pd.DataFrame]:
        """Frames for the regular blocks, and rows for the others and for the foot."""
        for block in blocks:
            if len(block) > 2 * text.FOOT and (frame := self._frame(block)) is not None:
                yield frame.set_axis(frame.index + number)
                number += int(frame.index[-1]) + 1 + "".join(map(str, frame.iloc[-1])).count("\n")
                continue
            for record, following in text.split(block, blocks, self.separator, number):
                number = following
                yield record

    def typed_alike(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Rows of text with the types of the regular blocks, so that joining them keeps those."""
        for k in self.typed & {k for k, dtype in frame.dtypes.items() if dtype.kind == "O"}:
            cells = frame[k].tolist()
            if all(map(_PLAIN.fullmatch, cells)) and not (k in self.whole and "." in "".join(cells)):
                frame[k] = pd.to_numeric(np.array(cells, object))
        return frame

    def _ends(self, data: NDArray[np.uint8]) -> NDArray[np.intp] | None:
        """(rows, width): where each cell ends. None unless all rows are whole and properly quoted."""
        ends = np.flatnonzero((data == ord(self.separator)) | (data == ord("\n")) | (data == ord('"')))
        if (is_quote := data[ends] == ord('"')).any():
            quotes = ends[is_quote]
            ends = ends[~(np.logical_xor.accumulate(is_quote) | is_quote)]
            outside = np.concatenate([data[quotes[::2] - 1], data[quotes[1::2] + 1]])
            if len(quotes) % 2 or not np.isin(outside, list(f'{self.separator}"\r\n'.encode())).all():
                return None
        breaks = np.flatnonzero(data[ends] == ord("\n"))
        is_whole = np.array_equal(breaks, np.arange(self.width - 1, len(ends), self.width))
        return ends.reshape(-1, self.width) if is_whole else None

    def _frame(self, block: str) -> pd.DataFrame | None:
        """Indexed by line within the block."""
        has_lone_return = "\r" in block and re.search(r"\r(?!\n)", block)
        if block[-1] != "\n" or "\0" in block or has_lone_return or self._skipped.search("\n" + block):
            return None
        raw = block.encode()
        data = np.frombuffer(raw + b"\n\n", np.uint8)  # room to look past the start of the last cell
        if (ends := self._ends(data[:-2])) is None:
            return None
        if np.diff(ends[:, -1], prepend=-1).max() > MAX_CELL:
            return None
        starts = np.concatenate([[0], ends.ravel()[:-1] + 1])
        if " " in block or '"' in block:
            starts += (data[starts] == ord(" ")) | (data[starts] == ord('"'))
        first = data[starts]
        is_padded = (first == ord("0")) & (data[1:][starts] - np.uint8(ord("0")) < 10)
        is_odd = is_padded | (first == ord("+")) | (first == ord(" "))
        self.typed -= set((np.flatnonzero(is_odd) % self.width).tolist())
        while True:
            frame = pd.read_csv(
                io.BytesIO(raw),
                sep=self.separator,
                header=None,
                skipinitialspace=True,
                dtype=dict.fromkeys(self.forced, str),
                keep_default_na=False,
                na_values={k: [""] for k in self.typed},
                low_memory=False,
            )
            if not (inexact := {k for k in range(self.width) if not self._is_exact(k, frame[k])}):
                break
            self.typed -= inexact
            self.forced |= inexact
        if np.count_nonzero(data[:-2] == ord("\n")) > len(ends):  # a cell holds several lines
            rows = np.concatenate([[0], ends[:-1, -1] + 1])
            frame.index = np.searchsorted(np.flatnonzero(data == ord("\n")), rows)
        return frame

    def _is_exact(self, place: int, column: pd.Series) -> bool:
        if place not in self.typed:
            return bool(pd.api.types.infer_dtype(column) == "string")
        values = column.to_numpy()
        kinds = "i" if place in self.whole else "if"
        return values.dtype.kind in kinds and not ((values >= 1e15) | (values <= -1e15)).any()
