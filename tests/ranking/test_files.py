import csv
import gzip
import io
import json
import re

import pandas as pd
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from modelyard.errors import BadInput
from modelyard.ranking.files import cells, reader, rows
from modelyard.ranking.files.columns import COLUMNS
from modelyard.ranking.files.reader import read_battles
from modelyard.typed import tidy
from tests.support.battles import WINNERS

BATTLES = [("café", "007", "model_a"), ("007", "NA", "tie"), ("NA", "café", "model_b")]
HEADER = "model_a,model_b,winner\n"
CSV = HEADER + "".join(",".join(row) + "\n" for row in BATTLES)
JSONL = "".join(
    json.dumps(dict(zip(COLUMNS, row, strict=True)), ensure_ascii=False) + "\n" for row in BATTLES
)
ARRAY = json.dumps([json.loads(line) for line in JSONL.splitlines()], indent=1)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("files") / "battles"

    def read(content, known=None):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return list(read_battles(path, known).rows())

    return read


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
)
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r", "\n\n"])
def test_encodings_and_line_endings_change_nothing(read, encoding, ending):
    for text in (CSV, JSONL):
        assert read(text.replace("\n", ending).encode(encoding)) == BATTLES


@pytest.mark.parametrize(
    "text",
    [
        CSV.replace(",", ";"),
        CSV.replace(",", "\t"),
        CSV.replace(",", " , "),
        CSV.replace("\n", ",,\n") + ",,,,\n",
        CSV.rstrip(),
        "sep=;\n" + CSV.replace(",", ";"),
        '[Draft] "Votes, May\n\n' + CSV,
        CSV.replace("model_a", "Model A").replace("winner", "WINNER"),
        CSV.replace("tie", "tie (bothbad)"),
        CSV.replace("tie", "both_bad"),
        CSV.replace("007,NA", "\ufeff" + HEADER + "007,NA"),
        HEADER + "café,007,café\n007,NA,Tie\nNA,café, café\n",
        f'note,winner,model_b,model_a\n"a, ""b""\nc",model_a,007,café\n{"x" * 200_000},tie,NA,007\n,model_b,café,NA',
        JSONL.replace("{", '{"chat": [{"text": "\\ud83d"}], '),
        JSONL.replace('"winner"', '"Winner"'),
        CSV.replace("é", "e\u0301", 1),
        CSV.replace(",", ",\u00a0").replace("NA", "NA\u200b"),
        HEADER + "café,007,A\n007,NA,draw\nNA,café,b\n",
        HEADER + "café,007,Café\n007,NA,tie\nNA,café,CAFÉ\n",
        f"```csv\n{CSV}```\n",
        "|" + CSV.replace(HEADER, HEADER + ":--,---,--:\n").replace(",", " | ").replace("\n", "|\n|")[:-1],
        "#," + CSV.replace("\n", "\n1,")[:-2],
        CSV + "\x1a",
        ARRAY,
        ARRAY.replace("\n", ""),
    ],
    ids=range(25),
)
def test_files_as_people_and_spreadsheets_save_them(read, text):
    assert read(text) == BATTLES


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CSV + "a,b,c\n", "line 5: winner should be model_a, model_b, tie, 'a' or 'b', not 'c'"),
        (CSV + "a,b,NA\n", "line 5: winner should be"),
        (CSV + "a,b,tie\n" * 2000 + "\na,a,tie\n", "line 2006: 'a' is on both sides"),
        ('\nnote,model_a,model_b,winner\n"x\ny",a,b,tie\n"x\ny",a,,tie\n', "line 5: a value is missing"),
        (CSV + "a,b\n", "line 5: a value is missing"),
        (CSV + "a,b,\n", "line 5: a value is missing"),
        (CSV + 'a,b,tie,"oops\na,b,tie\n', "line 5: not valid CSV"),
        (CSV + "a,\x1b[2J,tie\n", "line 5: .* control character"),
        (CSV + "#N/A,b,tie\n", "line 5: #N/A is what a spreadsheet writes"),
        ("battle_id," + HEADER + "#REF!,a,b,tie\n" * 2, "line 2: #REF! is what a spreadsheet writes"),
        (CSV + "tie,b,tie\n", "line 5: the winner 'tie' could be a model or a side"),
        ("model_a,model_b,victor\na,b,tie\n", "line 1: no column is named winner"),
        ("model_a,model_b,winner,Winner\n", "line 1: two columns are named winner"),
        (
            "battle_id," + HEADER + "7,a,b,tie\n7,a,b,a\n",
            "line 3: another battle has this battle_id, on line 2",
        ),
        ("battle_id," + HEADER + "7,a,b,tie\n,a,b,a\n", "line 3: a value is missing"),
        (JSONL + '{"model_a": "a", "model_b"', "line 4: this object never ends"),
        (JSONL + '{"model_a": "a", "model_b": "b", "winner": null}', "line 4: winner is missing"),
        (JSONL + '{"model_a": ["a"], "model_b": "b", "winner": "tie"}', "line 4: model_a should be a string"),
        (JSONL + '{"model_a": "\\ud83d", "model_b": "b", "winner": "tie"}', "line 4: "),
        (
            JSONL + '{"battle_id": 1, "model_a": "a", "model_b": "b", "winner": "tie"}',
            "line 4: .* all or to none",
        ),
        ('{"a":' * 100_000, "line 1: it is nested more than 200"),
        (ARRAY[:-1], "line 1: this list never ends"),
        (CSV + "Café,NA,tie\n", "line 5: 'Café' and 'café' differ only in case"),
        (CSV + "b,NA,A\n", "line 5: winner should be"),
        ("battle_id," + HEADER + "1.23457E+15,a,b,tie\n", "line 2: the battle_id 1.23457E.15 was rounded"),
        (gzip.compress(CSV.encode()), "this file is compressed"),
        (CSV.encode("utf-16")[:-1], "Save it as UTF-8"),
        (HEADER, "holds no battles"),
        ("", "holds no battles"),
    ],
    ids=range(29),
)
def test_a_bad_row_is_named_by_line(read, text, message):
    with pytest.raises(BadInput, match=message):
        read(text)


FLAGGED = pd.DataFrame(
    [(7, a, b, *(int(winner == each) for each in WINNERS)) for a, b, winner in BATTLES],
    columns=["id", "model_a", "model_b", "winner_model_a", "winner_model_b", "winner_tie"],
)
WORDED = pd.DataFrame(BATTLES, columns=COLUMNS).assign(conversation_a=[[{"role": "user"}]] * 3)


@pytest.mark.parametrize(
    "table",
    [
        FLAGGED,
        FLAGGED.astype(dict.fromkeys(FLAGGED.columns[3:], bool)),
        FLAGGED.astype(dict.fromkeys(FLAGGED.columns[3:], float)),
        *(WORDED.replace("tie", tie) for tie in ("tie (bothbad)", "tie (inconsistent)", "both_bad")),
    ],
)
def test_the_forms_in_which_the_arena_publishes_votes(read, table):
    objects = (table.to_json(orient="records", lines=lines) for lines in (True, False))
    for content in (table.to_csv(), table.to_parquet(), *objects):
        assert read(content) == read(content, known={"café", "007", "NA"}) == BATTLES


@pytest.mark.parametrize("flags", [(0, 0, 0), (1, 1, 0), (1, 0, 2)])
def test_flags_that_name_no_single_winner_are_refused(read, flags):
    table = FLAGGED.copy()
    table.iloc[2, 3:] = flags
    for content, line in [(table.to_csv(), 4), (table.to_parquet(), 3)]:
        with pytest.raises(BadInput, match=f"line {line}: exactly one of winner_model_a"):
            read(content)


def test_conversations_without_a_vote_in_parquet_are_no_battles(read):
    unvoted = WORDED.assign(winner=None)
    assert read(pd.concat([unvoted, WORDED, unvoted]).to_parquet()) == BATTLES


def test_parquet_that_was_cut_short_is_refused(read):
    with pytest.raises(BadInput, match="not valid Parquet"):
        read(WORDED.to_parquet()[:-20])


def test_a_repeated_battle_id_counts_once(read):
    assert read("battle_id," + HEADER + "9,a,b,tie\n1,a,b,tie\n9,a,b,tie\n") == [("a", "b", "tie")] * 2


def test_an_id_is_the_same_after_a_spreadsheet_or_pandas_saved_it(read):
    text = "battle_id," + HEADER + "".join(f"{each},a,b,tie\n" for each in ("007", "7", "7.0", "7.10", "7.1"))
    assert len(read(text)) == 3
    line = '{"Battle ID": %s, "model_a": "a", "model_b": "b", "winner": "tie"}\n'
    assert len(read("".join(line % each for each in ("7", "7.0", '"7"')))) == 1


def test_a_submission_that_a_spreadsheet_capitalised_is_found(read):
    assert read(HEADER + "Nemo_v1,other,Other\n", known={"nemo_v1", "other"}) == [
        ("nemo_v1", "other", "model_b")
    ]


def test_another_script_in_a_column_that_is_not_used_does_no_harm(read):
    assert read(b"note," + HEADER.encode() + "Привет,a,b,tie".encode("cp1251")) == [("a", "b", "tie")]


@pytest.mark.parametrize(("name", "encoding"), [("Модель", "cp1251"), ("Příliš žluťoučký", "cp1250")])
def test_names_in_another_code_page_are_read(read, name, encoding):
    assert read(f"{HEADER}{name},b,tie\n".encode(encoding)) == [(name, "b", "tie")]


def test_an_unknown_submission_gets_a_suggestion(read):
    with pytest.raises(BadInput, match=r"line 2: there is no submission 'nemo_v'\. Did you mean 'nemo_v1'"):
        read(HEADER + "nemo_v,other,tie\n", known={"nemo_v1", "other"})


def test_the_limits_are_kept(read, monkeypatch):
    monkeypatch.setattr(cells, "MAX_MODELS", 3)
    monkeypatch.setattr(rows, "MAX_LINE_LENGTH", 100)
    with pytest.raises(BadInput, match="line 5: more than the limit of 3 models"):
        read(CSV + "NA,fourth,tie\n")
    with monkeypatch.context() as patch:
        patch.setattr(reader, "MAX_BATTLES", 3)
        assert read(CSV) == BATTLES
        with pytest.raises(BadInput, match="limit of 3 battles"):
            read(CSV + "NA,007,tie\n")
    with pytest.raises(BadInput, match="line 5: longer than the limit"):
        read(CSV + "NA,007,tie," + "x" * 100)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(BadInput, match=r"Cannot read .*nowhere"):
        read_battles(tmp_path / "nowhere")


@given(st.sampled_from([CSV, JSONL, ARRAY]), st.integers(0, 230), st.binary(max_size=6))
def test_damage_gives_battles_or_a_message(read, text, at, noise):
    assume(not re.search(rb"#|//|/\*|```|~~~", noise))  # These rightly turn a row into a comment.
    try:
        found = read(text.encode()[:at] + noise + text.encode()[at:])
    except BadInput:
        return
    assert len(found) == len(BATTLES)


names = st.text(st.characters(categories=["Ll", "Nd", "P"]), min_size=2, max_size=6).map(
    lambda name: f"m{tidy(name)}"
)


@given(st.lists(st.tuples(names, names, st.sampled_from(WINNERS)), min_size=1), st.sampled_from(",;\t|"))
def test_what_a_library_wrote_reads_back(read, battles, delimiter):
    battles = [(f"{a}1", f"{b}2", winner) for a, b, winner in battles]
    table = io.StringIO()
    csv.writer(table, delimiter=delimiter).writerows([COLUMNS, *battles])
    objects = [dict(zip(COLUMNS, battle, strict=True)) for battle in battles]
    for text in (table.getvalue(), json.dumps(objects), json.dumps(objects, indent=2)):
        assert read(text) == battles


@pytest.mark.parametrize(
    ("column", "grouping"),
    [
        *(
            (name, 0)
            for name in ("conversationId", "conv_id", "ConvID", "chat-id", "thread.id", "questionId")
        ),
        *((name, 1) for name in ("userId", "UserID", "username", "rater", "annotatorId", "WorkerId")),
    ],
)
def test_the_usual_spellings_of_a_conversation_or_a_user_group_the_votes(tmp_path, column, grouping):
    (tmp_path / "votes.csv").write_text(f"model_a,model_b,winner,{column}\na,b,tie,x\na,b,tie,y\nb,a,tie,x\n")
    first, second, third = read_battles(tmp_path / "votes.csv").labels[:, grouping]
    assert first == third != second
