"""From a file's bytes to its text, with a line feed at the end of each line."""

import codecs
import io
import os
import re
import stat
from collections.abc import Iterator
from pathlib import Path

# What editors and spreadsheets save. Each further candidate makes chardet misread more short texts.
ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"),
    *("cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256"),
    *("cp932", "cp949", "gb18030", "big5hkscs"),
)
_BLOCK_BYTES = 1 << 20
# chardet takes these for text, and they would then pass for calibration text.
_NOT_PLAIN_TEXT = {
    b"{\\rtf": "rich text",
    b"version https://git-lfs": "a Git LFS pointer",
    b"\x1f\x8b": "compressed",
}


class BadText(ValueError):
    """The problem is a sentence that can follow a file's name and a colon."""

    def __init__(self, problem: str, line: int | None = None, column: int | None = None) -> None:
        self.problem, self.line, self.column = problem, line, column
        self._place = [f"{unit} {at}" for unit, at in (("line", line), ("column", column)) if at]
        super().__init__(f"{', '.join(self._place)}: {problem}" if self._place else problem)

    def within(self, file: object) -> str:
        return f"{', '.join([str(file), *self._place])}: {self.problem}"


def open_file(path: Path) -> io.BufferedReader:
    """Takes a pipe too, and unlike `open` does not wait for ever at one that nothing writes to."""
    file = open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK))  # noqa: SIM115
    os.set_blocking(file.fileno(), True)
    if stat.S_ISFIFO(os.fstat(file.fileno()).st_mode) and not file.peek(1):
        file.close()
        raise BadText("it is a pipe, and nothing writes to it. Name a file.")
    return file


def decode(data: bytes) -> str:
    text = "".join(_decoded_blocks(io.BytesIO(data)))
    if (at := text.find("\0")) >= 0:
        raise BadText("it holds a NUL, so it is not text. Save it as UTF-8.", text.count("\n", 0, at) + 1)
    return text


def split_lines(text: str) -> Iterator[str]:
    """Unlike `splitlines`, this does not cut at the separators that JSON allows inside a string."""
    return (line[0] for line in re.finditer(r".*\n|.+", text))


def read_lines(file: io.BufferedIOBase, longest: int) -> Iterator[str]:
    """For a file that is too large to hold, or a pipe that is still being written."""
    count, unfinished = 0, ""
    for text in _decoded_blocks(file):
        lines = (unfinished + text).split("\n")
        for number, line in enumerate(lines, count + 1):
            if len(line) > longest:
                raise BadText(f"longer than the limit of {longest:,} characters. Split it.", number)
        unfinished = lines.pop()
        count += len(lines)
        yield from [f"{line}\n" for line in lines]
    if unfinished:
        yield unfinished


def _decoded_blocks(file: io.BufferedIOBase) -> Iterator[str]:
    encoding = "ascii"
    decoder = codecs.getincrementaldecoder(encoding)()
    newlines = io.IncrementalNewlineDecoder(None, translate=True)
    try:
        while block := file.read1(_BLOCK_BYTES):
            if encoding == "ascii":  # A long file's first accent may be anywhere.
                block += b"" if block[-1:].isascii() else file.read1(_BLOCK_BYTES)  # It may be cut in two.
                encoding = _encoding_of(block)
                decoder = codecs.getincrementaldecoder(encoding)()
            # Files that were joined keep their byte-order marks, and Windows' `copy` ends with Ctrl-Z.
            yield newlines.decode(decoder.decode(block)).replace("\ufeff", "").replace("\x1a", "")
        yield newlines.decode(decoder.decode(b"", final=True), final=True)
    except UnicodeError:
        raise BadText(f"it starts as {encoding}, but not all of it is. Save it as UTF-8.") from None


def _encoding_of(block: bytes) -> str:
    import chardet  # Here, so that a command that reads no file does not pay for it.

    found = chardet.detect(block.rstrip(b"\x1a"), max_bytes=len(block), include_encodings=ENCODINGS)
    kind = next((kind for start, kind in _NOT_PLAIN_TEXT.items() if block.startswith(start)), None)
    if kind or not found["encoding"]:
        raise BadText(f"this file is {kind or found['mime_type']}, not plain text. Save it as UTF-8.")
    return found["encoding"]
