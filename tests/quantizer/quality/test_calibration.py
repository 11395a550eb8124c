import json
import subprocess
import sys

import pytest

from quantizer.errors import BadInput
from quantizer.quality.calibration import read_calibration

DOCUMENTS = ("A café by the “old” bridge, open all night.", "    indented = True", "The last line.")
PLAIN = "\n".join(DOCUMENTS) + "\n"
JSONL = "".join(json.dumps({"id": 1, "text": text}, ensure_ascii=False) + "\n" for text in DOCUMENTS)
ARRAY = json.dumps([{"text": text} for text in DOCUMENTS], indent=2)
SAVED = {
    "clean": str.encode,
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16 with no mark": lambda text: text.encode("utf-16-be"),
    "utf-32": lambda text: text.encode("utf-32"),
    "windows-1252": lambda text: text.encode("cp1252"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "blank lines": lambda text: ("\n" + text.replace("\n", " \n\n\t\n")).encode(),
    "no last newline": lambda text: text.rstrip().encode(),
    "decomposed accents": lambda text: text.replace("é", "e\u0301").encode(),
}


def read(folder, data, name="calibration.txt"):
    (folder / name).write_bytes(data)
    return read_calibration(folder / name)


@pytest.mark.parametrize("text", [PLAIN, JSONL, ARRAY], ids=["plain", "jsonl", "array"])
@pytest.mark.parametrize("way", SAVED)
def test_every_way_of_saving_gives_the_same_documents(tmp_path, text, way):
    assert read(tmp_path, SAVED[way](text)).documents == DOCUMENTS


def test_a_spreadsheet_gives_its_text_column(tmp_path):
    table = "Id;Text\r\n" + "".join(f'1;"{text}"\r\n' for text in DOCUMENTS) + ";\r\n"
    assert read(tmp_path, table.encode("cp1252"), "Samples.CSV").documents == DOCUMENTS


@pytest.mark.parametrize("start", ["[INST] Hello", "{user}: Hello", "{{char}} smiles.", "# Chapter 1", "[1]"])
def test_plain_text_may_start_like_json(tmp_path, start):
    assert read(tmp_path, f"{start}\n{PLAIN}".encode()).documents == (start, *DOCUMENTS)


def test_the_checksum_follows_the_text_alone(tmp_path):
    plain = read(tmp_path, PLAIN.encode()).sha256
    assert read(tmp_path, JSONL.encode("utf-16"), "other.jsonl").sha256 == plain
    assert read(tmp_path, PLAIN.lower().encode()).sha256 != plain


def test_a_record_keeps_its_paragraphs_and_line_separators(tmp_path):
    line = '{"text": "One.\\r\\n\\r\\nTwo\u2028three \\ud83d"}'
    assert read(tmp_path, line.encode()).documents == ("One.\n\nTwo\u2028three ?",)


def test_a_bare_file_name_is_found_in_the_working_folder(tmp_path, monkeypatch):
    (tmp_path / "sample.txt").write_text(PLAIN, encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    assert read_calibration("sample.txt").documents == DOCUMENTS


@pytest.mark.parametrize(
    ("data", "name", "cause"),
    [
        (b" \n\n", "a.txt", "holds no text"),
        (b'{"text": ""}', "a.jsonl", "holds no text"),
        (b'{"text": "a"}\n\n{"text": "b', "a.txt", "line 3: this object never ends"),
        (b'{"messages": []}', "a.txt", 'line 1: .* no string named "text"'),
        (b'{"text": 3}', "a.jsonl", 'no string named "text"'),
        (b"[" * 100_000, "a.jsonl", "not a JSON object"),
        (b"PAR1\x15\x00\x00\xff\xfe\x81", "a.parquet", "this file is .*parquet"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0", "a.txt", "Git LFS pointer"),
        (b"id,words\n1,a", "a.csv", "no column is named text"),
        (b"id,text\n1,well, then", "a.csv", "line 2: this row has more cells"),
        (PLAIN.encode() + "More.".encode("utf-16-le"), "a.txt", "Save it as UTF-8"),
    ],
    ids=[
        "blank",
        "empty text",
        "cut off",
        "no field",
        "number",
        "nested",
        "binary",
        "pointer",
        "no column",
        "unquoted",
        "two encodings",
    ],
)
def test_unusable_content_is_refused_with_its_cause(tmp_path, data, name, cause):
    with pytest.raises(BadInput, match=cause):
        read(tmp_path, data, name)


def test_a_missing_file_and_a_folder_are_refused(tmp_path):
    with pytest.raises(BadInput, match="does not exist"):
        read_calibration(tmp_path / "absent.txt")
    with pytest.raises(BadInput, match="Is a directory"):
        read_calibration(tmp_path)


def test_reading_imports_neither_torch_nor_transformers():
    code = "import sys, quantizer.quality.calibration; print({'torch', 'transformers'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.servers
def test_an_s3_object_reads_like_a_file(minio):
    client, bucket = minio.client(), minio.new_bucket()
    client.put_object(Bucket=bucket, Key="texts/sample.jsonl", Body=JSONL.encode())
    assert read_calibration(f"s3://{bucket}/texts/sample.jsonl", s3_client=client).documents == DOCUMENTS
    with pytest.raises(BadInput, match="does not exist"):
        read_calibration(f"s3://{bucket}/absent.txt", s3_client=client)
