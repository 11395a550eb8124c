import contextlib
import io
import json
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from quantizer.text import decoding
from quantizer.text.decoding import BadText, decode, read_lines

printable = st.characters(codec="utf-8", exclude_categories=["Cc"], exclude_characters="\ufeff")


@given(
    st.lists(st.text(printable)),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from([64, 68, 1 << 20]),
)
def test_any_text_reads_back_whole_or_by_line(lines, encoding, ending, block):
    text = "".join(f"{line}\n" for line in ["Títle", *lines])
    data = text.replace("\n", ending).encode(encoding)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(decoding, "_BLOCK_BYTES", block)
        assert decode(data) == text
        assert list(read_lines(io.BytesIO(data), 1000)) == [f"{line}\n" for line in ["Títle", *lines]]


@given(st.sampled_from([b"", b"\xff\xfe", b"\xef\xbb\xbf", b"\0\0\xfe\xff", b"a\0"]), st.binary())
def test_any_bytes_are_refused_or_can_be_stored(start, data):
    with contextlib.suppress(BadText):
        assert b"\0" not in decode(start + data).encode()


@pytest.mark.parametrize(
    "text", ["«\u00a0Été\u00a0»", "„groß“", "informação", "hääyö", "It\u2019s 5\u00a0€…"]
)
def test_western_text_saved_as_ansi_is_read(text):
    assert decode(text.encode("cp1252")) == text


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Zażółć gęślą jaźń", "cp1250"),
        ("Příliš žluťoučký kůň", "cp1250"),
        ("Привет", "cp1251"),
        ("テスト", "shift_jis"),
        ("你好世界", "gbk"),
        ("안녕하세요", "euc_kr"),
        ("Café", "utf-16-le"),
        ("Café", "utf-16-be"),
    ],
)
def test_other_encodings_without_a_mark_are_read(text, encoding):
    saved = json.dumps({"memory": f"Somebody who says: {text}"}, ensure_ascii=False)
    assert decode(saved.encode(encoding)) == saved


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_the_first_accent_may_come_late_in_a_long_file(encoding):
    text = "plain\n" * 400_000 + "A café in São João\n"
    assert decode(text.encode(encoding)) == text


def test_the_first_accent_may_lie_across_two_blocks():
    text = "a" * ((1 << 20) - 1) + "é\n"
    assert decode(text.encode()) == text


def test_a_line_from_a_pipe_is_read_before_the_next_is_written():
    output, into = os.pipe()
    with open(output, "rb") as reader, open(into, "wb", buffering=0) as writer:  # noqa: PTH123
        lines = read_lines(reader, 100)
        for line in ("Hello\n", "Café\n"):
            writer.write(line.encode())
            assert next(lines) == line


def test_files_that_windows_joined_are_read():
    assert decode("café\n".encode("utf-8-sig") * 2 + b"\x1a") == "café\n" * 2


@pytest.mark.parametrize("added", ["more".encode("utf-16-le"), "café ouvert".encode("cp1252")])
def test_a_long_file_that_goes_on_in_another_encoding_is_refused(added):
    with pytest.raises(BadText, match="Save it as UTF-8"):
        decode("café\n".encode() * 400_000 + added)
