"""A text file that may be compressed: its first lines, its size, and the limits on both."""

import bz2
import codecs
import gzip
import lzma
import zlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from cfrl.machine import usable_cores
from cython_ext.text import follow_quotes, scan

MAX_HEAD_LINES = 200
MAX_LINE_LENGTH = 2**16
MAX_ROWS = 100_000_000
MAX_BYTES = 2**34  # once unpacked

_WORTH_A_THREAD = 2**24  # bytes
_PACKED: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}


class EncodingError(ValueError):
    """A file's bytes are not text in the encoding that was assumed."""


class Scan(NamedTuple):
    """What one pass over a file finds."""

    lines: int
    size: int  # in bytes, once unpacked
    padded: bool  # some cell may begin as 007 does
    spaced: bool  # some cell may begin with a space
    spanning: bool  # some line ends between quotation marks


def format_suffix(path: Path) -> str:
    """Return the suffix that names a file's format, in lower case: .csv for LOG.CSV.GZ."""
    unpacked = path.with_suffix("") if path.suffix.lower() in _PACKED else path
    return unpacked.suffix.lower()


@dataclass(frozen=True)
class TextFile:
    """A path, and the codec of its text."""

    path: Path
    encoding: str = "utf-8"

    @property
    def is_plain(self) -> bool:
        """Whether the bytes on the disk are UTF-8."""
        return self._is_utf8 and self.path.suffix.lower() not in _PACKED

    @contextmanager
    def open(self) -> Iterator[TextIO]:
        """Open the text, without a byte order mark and with its line ends as they are."""
        opener = _PACKED.get(self.path.suffix.lower(), open)
        encoding = "utf-8-sig" if self._is_utf8 else self.encoding
        with self.decoding(), opener(self.path, "rt", encoding=encoding, newline="") as file:
            yield file

    @contextmanager
    def decoding(self) -> Iterator[None]:
        """Within this context, an error in unpacking or decoding names the file."""
        try:
            yield
        except UnicodeError:
            raise self._not_text() from None
        except (EOFError, OSError, lzma.LZMAError, zlib.error) as error:
            if getattr(error, "errno", None) is not None:  # the system's refusal says enough
                raise
            raise ValueError(f"{self.path} cannot be unpacked: {error}") from None

    def head(self) -> list[str]:
        """Return the first lines."""
        if not self.path.is_file():
            raise ValueError(f"{self.path} {'is not a file' if self.path.exists() else 'does not exist'}")
        lines: list[str] = []
        with self.open() as file:
            while len(lines) < MAX_HEAD_LINES and (line := file.readline(MAX_LINE_LENGTH + 1)):
                lines.append(line)
                if "\0" in line:
                    raise self._not_text()
                if len(line) > MAX_LINE_LENGTH:
                    raise self._too_long(len(lines))
        return lines

    def scan(self, separator: str) -> Scan:
        """Go over the whole file, and refuse it as soon as it passes a limit."""
        cuts = self._cuts() if self.is_plain else []
        if len(cuts) > 2:
            # A fault is left to the single pass, which knows its line.
            with suppress(ValueError), ThreadPoolExecutor(len(cuts) - 1) as pool:
                stretches = (self._raw_blocks(start, stop) for start, stop in pairwise(cuts))
                lines, sizes, *found = zip(*pool.map(partial(self._scan, separator), stretches), strict=True)
                self._check_size(sum(lines), sum(sizes))
                return Scan(sum(lines), sum(sizes), *map(any, found))
        return self._scan(
            separator, self._raw_blocks(0, cuts[-1]) if self.is_plain else self._decoded_blocks()
        )

    def _scan(self, separator: str, blocks: Iterator[bytes]) -> Scan:
        """Go over blocks of UTF-8 that begin with a line. No line that is too long fits within a block."""
        lines, size, line_length = 1, 0, 0
        padded = spaced = spanning = quoted = False
        before = b"-\n"
        for block in blocks:
            if 0 in block:  # pandas would end a cell there, without a word
                raise self._not_text()
            newline = ord("\n" if b"\n" in block else "\r")
            first_end = block.find(newline)
            line_length += len(block) if first_end < 0 else first_end
            if line_length > MAX_LINE_LENGTH:
                raise self._too_long(lines)
            if first_end >= 0:
                line_length = len(block) - 1 - block.rfind(newline)

            text = before + block
            newlines, has_padded, has_spaced = scan(text, ord(separator), newline)
            before = text[-2:]
            lines += newlines
            size += len(block)
            padded |= has_padded
            spaced |= has_spaced
            if not spanning and (quoted or b'"' in block):
                spanning, quoted = follow_quotes(block, newline, quoted)
            self._check_size(lines, size)
        return Scan(lines, size, padded, spaced, spanning)

    @property
    def _is_utf8(self) -> bool:
        return codecs.lookup(self.encoding).name in ("utf-8", "utf-8-sig")

    def _cuts(self) -> list[int]:
        """Return offsets from the file's start to its end that cut it, between lines, for several threads."""
        size = self.path.stat().st_size
        self._check_size(0, size)
        parts = min(usable_cores(), size // _WORTH_A_THREAD) if size >= 2 * _WORTH_A_THREAD else 1
        cuts = [0]
        with self.path.open("rb") as raw:
            for part in range(1, parts):
                raw.seek(part * size // parts)
                if raw.readline(MAX_LINE_LENGTH).endswith(b"\n"):
                    cuts.append(raw.tell())
        return [*cuts, size]

    def _raw_blocks(self, start: int, stop: int) -> Iterator[bytes]:
        with self.path.open("rb", buffering=0) as raw:
            raw.seek(start)
            while block := raw.read(min(MAX_LINE_LENGTH, stop - start)):
                start += len(block)
                yield block

    def _decoded_blocks(self) -> Iterator[bytes]:
        with self.open() as file:
            while text := file.read(MAX_LINE_LENGTH):
                yield text.encode()

    def _check_size(self, lines: int, size: int) -> None:
        if lines > MAX_ROWS + MAX_HEAD_LINES or size > MAX_BYTES:
            raise ValueError(
                f"{self.path} is too large: the limits are {MAX_ROWS:,} rows and {MAX_BYTES >> 30} GiB"
            )

    def _not_text(self) -> EncodingError:
        name = "UTF-8" if self._is_utf8 else self.encoding
        return EncodingError(f"{self.path} is not {name} text: save it as UTF-8 CSV")

    def _too_long(self, line: int) -> ValueError:
        return ValueError(f"{self.path}, line {line} is longer than {MAX_LINE_LENGTH:,} characters")
