"""Large text files: pandas parses each block that is regular, and types the columns of plain numbers."""

import io
import os
import re
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from thinned.tabular.frames import frame_of
from thinned.tabular.io import text
from thinned.tabular.io.records import MAX_CELL, Record

_PLAIN = re.compile(r"(-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?([eE][-+][0-9]{1,2})?)?")
_TYPABLE = re.compile(r"[-+\d.e ]*|true|false", re.IGNORECASE)
_GROUPED = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")
_THREADS = min(4, os.cpu_count() or 1)
_Parsed = tuple[pd.DataFrame, int] | None  # indexed by line within the block; and the number of lines


class BulkParser:
    """`sample` holds the first rows. `points` says if 1.234 is a fraction; None where that is in doubt.

    Any cells after the first `columns` must be empty.
    """

    def __init__(
        self,
        separator: str,
        header: list[str],
        sample: list[list[str]],
        as_text: set[int],
        points: bool | None,
        columns: int,
    ) -> None:
        self.separator = separator
        self.width = len(sample[0])
        self.columns = columns
        self.typed: set[int] = set()
        self.forced: set[int] = set()  # text that pandas would type; it is faster where it finds text itself
        self.whole: set[int] = set()  # columns in which a point may group thousands
        for k, cells in enumerate(zip(*sample, strict=True)):
            if k not in as_text and any(cells) and all(map(_PLAIN.fullmatch, cells)):
                self.typed.add(k)
            elif all(map(_TYPABLE.fullmatch, cells)):
                self.forced.add(k)
            settled = any("." in cell and not _GROUPED.fullmatch(cell) for cell in cells)
            if not (settled if points is None else points):
                self.whole.add(k)
        # Rows that are no data: empty ones, and the headers of joined files.
        between = f'[ \t"{re.escape(separator)}]*+'
        again = between.join(map(re.escape, header[:5])) or "(?!)"
        self._skipped = re.compile(f"\n{between}(?:\r?\n|\ufeff|{again})".encode())
        self._skipped_starts = list(f' \t"{separator}\r\n'.encode() + b"\xef" + "".join(header).encode()[:1])

    def pieces(self, blocks: Iterator[str], number: int) -> Iterator[Record | pd.DataFrame]:
        """Frames for the regular blocks, and rows for the others and for the foot."""
        started = self._started(blocks)
        for block, future in started:
            if parsed := future.result():
                frame, lines = parsed
                frame.index += number
                number += lines
                yield frame
                continue
            for record, following in text.split(
                block, (later for later, _ in started), self.separator, number
            ):
                number = following
                yield record

    def typed_alike(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Rows of text with the types of the regular blocks, so that joining them keeps those."""
        texts = self.typed & {k for k, dtype in frame.dtypes.items() if dtype.kind == "O"}
        if not texts:
            return frame
        columns = dict(enumerate(frame_of(frame).columns))
        for k in texts:
            cells = columns[k].tolist()
            if all(map(_PLAIN.fullmatch, cells)) and not (k in self.whole and "." in "".join(cells)):
                columns[k] = pd.to_numeric(np.array(cells, object))
        return pd.DataFrame(columns, frame.index)

    def _started(self, blocks: Iterator[str]) -> Iterator[tuple[str, Future[_Parsed]]]:
        queue: deque[tuple[str, Future[_Parsed]]] = deque()
        with ThreadPoolExecutor(_THREADS) as pool:
            for block in blocks:
                queue.append((block, pool.submit(self._parsed, block)))
                if len(queue) > _THREADS:
                    yield queue.popleft()
            yield from queue

    def _ends(self, data: NDArray[np.uint8]) -> NDArray[np.intp] | None:
        """(rows, width): where each cell ends. None unless all rows are whole and properly quoted."""
        is_mark = data == ord(self.separator)
        is_mark |= data == ord("\n")
        is_mark |= data == ord('"')
        ends = np.flatnonzero(is_mark)
        marks = data.take(ends)
        if (is_quote := marks == ord('"')).any():
            quotes = ends[is_quote]
            outside = np.concatenate([data[quotes[::2] - 1], data[quotes[1::2] + 1]])
            if len(quotes) % 2 or not np.isin(outside, list(f'{self.separator}"\r\n'.encode())).all():
                return None
            is_end = ~(np.logical_xor.accumulate(is_quote) | is_quote)
            ends = ends[is_end]
            marks = marks[is_end]
        breaks = np.flatnonzero(marks == ord("\n"))
        is_whole = np.array_equal(breaks, np.arange(self.width - 1, len(ends), self.width))
        return ends.reshape(-1, self.width) if is_whole else None

    def _parsed(self, block: str) -> _Parsed:
        if len(block) <= 2 * text.FOOT or block[-1] != "\n" or "\0" in block:
            return None
        raw = block.encode()
        data = np.frombuffer(raw, np.uint8)
        if (ends := self._ends(data)) is None:
            return None
        rows = np.concatenate([[0], ends[:-1, -1] + 1])
        if (ends[:, -1] - rows).max() > MAX_CELL:
            return None
        if b"\r" in raw and (data[1:][data[:-1] == ord("\r")] != ord("\n")).any():
            return None
        if np.isin(data[rows], self._skipped_starts).any() and self._skipped.search(b"\n" + raw):
            return None
        forced = set(self.forced)
        for k in self.typed:
            starts = ends[:, k - 1] + 1 if k else rows
            first = data.take(starts)
            if (is_lead := (first == ord(" ")) | (first == ord('"'))).any():
                starts = starts + is_lead
                first = data.take(starts)
            second = data.take(starts[first == ord("0")] + 1)
            if (second - np.uint8(ord("0")) < 10).any() or ((first == ord("+")) | (first == ord(" "))).any():
                forced.add(k)
        is_spaced = b" " in raw and (
            raw[0] == ord(" ") or (data[1:].take(ends.ravel()[:-1]) == ord(" ")).any()
        )
        frame = self._frame(raw, forced, bool(is_spaced))
        for k in range(self.columns, self.width):
            if (frame.pop(k) != "").any():
                return None
        lines = int(np.count_nonzero(data == ord("\n")))
        if lines > len(rows):  # a cell holds several
            frame.index = np.searchsorted(np.flatnonzero(data == ord("\n")), rows)
        return frame, lines

    def _frame(self, raw: bytes, forced: set[int], is_spaced: bool) -> pd.DataFrame:
        typed = self.typed - forced
        frame = pd.read_csv(
            io.BytesIO(raw),
            sep=self.separator,
            header=None,
            skipinitialspace=is_spaced,  # it slows pandas by half
            dtype=dict.fromkeys(forced, str),
            keep_default_na=False,
            na_values={k: [""] for k in typed},
            low_memory=False,
        )
        inexact = set()
        for k, column in enumerate(frame_of(frame).columns):
            if pd.api.types.infer_dtype(column) == "string":
                if k in typed:
                    frame[k] = frame[k].fillna("")
                continue
            kinds = "" if k not in typed else "i" if k in self.whole else "if"
            if column.dtype.kind not in kinds or (np.abs(column.astype(float)) >= 1e15).any():
                inexact.add(k)
        return self._frame(raw, forced | inexact, is_spaced) if inexact - forced else frame
