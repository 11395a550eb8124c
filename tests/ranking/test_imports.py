import json
import random

import pytest
from sqlalchemy.exc import IntegrityError

from modelyard.errors import BadInput
from modelyard.ranking import battles, imports
from modelyard.ranking.battles import list_battles
from modelyard.ranking.files.reader import read_battles
from modelyard.ranking.imports import Imported
from tests.support.battles import WINNERS, battles_file, import_file, on_record, row_of
from tests.support.installations import environment_for, modelyard


def votes(count, seed):
    draw = random.Random(seed)
    return [",".join([*draw.sample("abcd", 2), draw.choice(WINNERS)]) for _ in range(count)]


def sheet(folder, rows, header="model_a,model_b,winner"):
    (folder / "votes.csv").write_text("\n".join([header, *rows]))
    return folder / "votes.csv"


def timed(rows, day, time="2025-03-{day:02} {hour:02}:{minute:02}:30"):
    return [f"{row},{time.format(day=day, hour=at // 60, minute=at % 60)}" for at, row in enumerate(rows)]


LOG = votes(300, seed=0)
TIMED = "model_a,model_b,winner,time"
UNCLEAR = "may count twice.* --as-new.* battle_id"


def test_a_file_is_imported_once_however_it_is_saved_and_only_its_growth_after_that(abcd, tmp_path):
    path = battles_file(tmp_path / "votes.csv", ("a", "b", 20, 10, 5))
    assert import_file(abcd, path) == Imported(35, 0)
    path.write_text(path.read_text().replace(",", ";"), encoding="utf-16", newline="\r\n")
    assert import_file(abcd, path) == Imported(0, 35)
    assert import_file(abcd, battles_file(path, ("a", "b", 20, 10, 5), ("a", "c", 1, 1))) == Imported(2, 35)
    assert import_file(abcd, battles_file(path, ("a", "b", 12, 15, 8)), as_new=True) == Imported(35, 0)
    assert (row_of(abcd, "a").num_battles, row_of(abcd, "a").num_wins) == (72, 33)


@pytest.mark.parametrize("length", [1, 3, 12, 50])
def test_a_log_of_any_length_that_has_grown_adds_its_new_rows(abcd, tmp_path, length):
    found = [import_file(abcd, sheet(tmp_path, LOG[:size])) for size in (length, length, 60, 61)]
    assert found == [Imported(length, 0), Imported(0, length), Imported(60 - length, length), Imported(1, 60)]


def test_two_logs_grow_side_by_side(abcd, tmp_path):
    logs = LOG, votes(300, seed=1)
    for log in logs:
        import_file(abcd, sheet(tmp_path, log[:100]), as_new=True)
    assert {import_file(abcd, sheet(tmp_path, log)) for log in logs} == {Imported(200, 100)}
    with pytest.raises(BadInput, match=UNCLEAR):
        import_file(abcd, sheet(tmp_path, [*logs[0], *logs[1]]))


def test_only_a_short_start_can_be_called_new(abcd, tmp_path):
    found = [import_file(abcd, sheet(tmp_path, LOG[:size]), as_new=True) for size in (12, 30, 40)]
    assert found == [Imported(12, 0), Imported(30, 0), Imported(10, 30)]


def test_files_with_battle_ids_may_overlap_in_any_order(abcd, tmp_path):
    path = tmp_path / "votes.csv"
    for ids, expected in [("123", Imported(3, 0)), ("432", Imported(1, 2))]:
        path.write_text("battle_id,model_a,model_b,winner\n" + "".join(f"{each},a,b,tie\n" for each in ids))
        assert import_file(abcd, path) == expected


def test_a_second_sheet_that_is_numbered_from_one_again_is_refused_and_not_dropped(abcd, tmp_path):
    path, header = tmp_path / "votes.csv", "battle_id,model_a,model_b,winner\n"
    path.write_text(header + "1,a,b,tie\n")
    import_file(abcd, path)
    path.write_text(header + "2,c,d,tie\n1,c,d,model_a\n")
    with pytest.raises(BadInput, match="is on record for a against b"):
        import_file(abcd, path)
    assert row_of(abcd, "c").num_battles == 0


def test_an_import_that_is_too_big_or_fails_midway_leaves_nothing_and_can_be_repeated(
    abcd, tmp_path, monkeypatch
):
    path = battles_file(tmp_path / "votes.csv", ("a", "b", 20, 10))
    monkeypatch.setattr(battles, "_BATCH", 7)
    with monkeypatch.context() as patch:
        patch.setattr(imports, "MAX_IMPORT", 25)
        with pytest.raises(BadInput, match="in parts"):
            import_file(abcd, path)
    stranger = read_battles(battles_file(tmp_path / "other.csv", ("a", "b", 20), ("a", "stranger", 1)))
    with pytest.raises(IntegrityError):
        imports.import_battles(abcd.database, stranger, abcd.settings.ratings)
    assert not list_battles(abcd.database, limit=1)
    assert import_file(abcd, path) == Imported(30, 0)


@pytest.mark.parametrize(
    "rows",
    [
        pytest.param(sorted(LOG), id="sorted"),
        pytest.param(sorted(LOG[:200]), id="first part sorted"),
        pytest.param(sorted(["a,b,tie", *LOG[3:]]), id="sorted and corrected"),
        pytest.param(sorted([*LOG, *votes(3000, seed=1)]), id="sorted and much extended"),
        pytest.param([*LOG[:100], "d,a,tie", *LOG[101:], *votes(900, seed=1)], id="corrected and grown"),
        pytest.param([*LOG[220:], *votes(500, seed=1)], id="overlap"),
        pytest.param([*votes(50, seed=1), *LOG], id="newest first"),
        pytest.param(votes(4, seed=1), id="another day"),
    ],
)
def test_a_file_that_may_repeat_earlier_imports_is_refused_unless_it_is_called_new(abcd, tmp_path, rows):
    for length in (200, 300):
        import_file(abcd, sheet(tmp_path, LOG[:length]))
    with pytest.raises(BadInput, match=UNCLEAR):
        import_file(abcd, sheet(tmp_path, rows))
    assert len(list_battles(abcd.database, limit=5000)) == 300
    assert import_file(abcd, sheet(tmp_path, rows), as_new=True) == Imported(len(rows), 0)
    assert import_file(abcd, sheet(tmp_path, rows)) == Imported(0, len(rows))


def test_a_file_that_was_given_ids_afterwards_is_noticed(abcd, tmp_path):
    import_file(abcd, sheet(tmp_path, LOG))
    numbered = [f"{row},{number}" for number, row in enumerate(LOG)]
    with pytest.raises(BadInput, match=UNCLEAR):
        import_file(abcd, sheet(tmp_path, numbered, "model_a,model_b,winner,battle_id"))


def test_files_with_ids_are_taken_once_one_has_been_called_new(abcd, tmp_path):
    import_file(abcd, sheet(tmp_path, LOG[:5]))
    first, second = ([f"{row},{day}-{at}" for at, row in enumerate(sorted(LOG))] for day in (1, 2))
    header = "model_a,model_b,winner,battle_id"
    with pytest.raises(BadInput, match=UNCLEAR):
        import_file(abcd, sheet(tmp_path, first, header))
    import_file(abcd, sheet(tmp_path, first, header), as_new=True)
    assert import_file(abcd, sheet(tmp_path, second, header)) == Imported(300, 0)


def test_a_log_that_was_corrected_after_its_first_import_is_refused(abcd, tmp_path):
    for length in (200, 300):
        import_file(abcd, sheet(tmp_path, LOG[:length]))
    with pytest.raises(BadInput, match=f"99 of the file's 299 .*{UNCLEAR}"):
        import_file(abcd, sheet(tmp_path, [*LOG[:250], *LOG[251:]]))


def test_battles_of_other_models_are_new(abcd, tmp_path):
    import_file(abcd, sheet(tmp_path, ["a,b,tie"]))
    assert import_file(abcd, sheet(tmp_path, ["c,d,tie", "a,c,tie"])) == Imported(2, 0)


def test_rows_with_a_time_are_known_in_any_order_and_other_days_are_new(abcd, tmp_path):
    first, second, third = (timed(LOG, day) for day in (1, 2, 3))
    first.append(first[-1])  # Two votes in one second.
    assert import_file(abcd, sheet(tmp_path, first, TIMED)) == Imported(301, 0)
    assert import_file(abcd, sheet(tmp_path, second, TIMED)) == Imported(300, 0)
    assert import_file(abcd, sheet(tmp_path, sorted(first), TIMED)) == Imported(0, 301)
    mixed = sorted([*first[100:], *second[:50], *third])
    assert import_file(abcd, sheet(tmp_path, mixed, TIMED), as_new=True) == Imported(300, 251)


def test_a_spreadsheet_that_reorders_columns_and_respells_cells_adds_nothing(abcd, tmp_path):
    rows = [f"{at},{row},{at:03},0.123456789012,True,Zoë" for at, row in enumerate(LOG)]
    import_file(abcd, sheet(tmp_path, rows, ",model_a,model_b,winner,conversation_id,score,anony,judge"))
    saved = sorted(f"TRUE,{row},0.123456789,{at},Zoe\u0308" for at, row in enumerate(LOG))
    saved = [f"{at},{row}" for at, row in enumerate(saved)]
    header = ",anony,model_a,model_b,winner,score,Conversation ID,judge"
    assert import_file(abcd, sheet(tmp_path, saved, header)) == Imported(0, 300)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("2025-03-{day:02} {hour:02}:{minute:02}:30", "3/{day}/2025 {hour}:{minute:02}"),
        ("174000{hour:02}{minute:02}.734", "174000{hour:02}{minute:02}"),
        ("174000{hour:02}{minute:02}734", "1.74E+12"),
        ("174{hour:03}{minute:03}", '"174,{hour:03},{minute:03}"'),
    ],
)
def test_times_that_a_spreadsheet_rewrote_do_not_count_twice(abcd, tmp_path, before, after):
    import_file(abcd, sheet(tmp_path, timed(LOG[:200], 1, before), TIMED))
    saved = timed(LOG, 1, after)
    with pytest.raises(BadInput, match=UNCLEAR):
        import_file(abcd, sheet(tmp_path, sorted(saved), TIMED))
    assert import_file(abcd, sheet(tmp_path, saved, TIMED)) == Imported(100, 200)


@pytest.mark.parametrize(("column", "cell"), [("language", "en"), ("date", "2025-03-01"), ("id", "{}")])
def test_a_column_that_does_not_tell_battles_apart_drops_none(abcd, tmp_path, column, cell):
    first, second = ([f"{row},{cell.format(at)}" for at, row in enumerate(votes(300, day))] for day in (1, 2))
    header = f"model_a,model_b,winner,{column}"
    import_file(abcd, sheet(tmp_path, first, header))
    with pytest.raises(BadInput, match=UNCLEAR):
        import_file(abcd, sheet(tmp_path, second, header))
    assert import_file(abcd, sheet(tmp_path, second, header), as_new=True) == Imported(300, 0)


def test_a_dry_run_counts_and_stores_nothing(installation, tmp_path):
    on_record(installation, "abcd")
    path = sheet(tmp_path, LOG)
    done = modelyard("battles", "import", path, "--dry-run", "--json", env=environment_for(tmp_path))
    assert json.loads(done.stdout) == {"added": 300, "already_stored": 0}
    assert import_file(installation, path) == Imported(300, 0)


def numbered(rows):
    return [f"{row},{at}" for at, row in enumerate(rows)]


ANCHORS = {
    "tstamp": timed(LOG, 1),
    "convId": [f"{row},c{at}" for at, row in enumerate(LOG)],
    "n": numbered(LOG),
}


@pytest.mark.parametrize("column", ANCHORS)
@pytest.mark.parametrize("side", ["idx", "row", "id"])
@pytest.mark.parametrize("order", [sorted, reversed])
def test_rows_that_were_numbered_again_do_not_count_twice(abcd, tmp_path, column, side, order):
    header, log = f"model_a,model_b,winner,{column},{side}", ANCHORS[column]
    import_file(abcd, sheet(tmp_path, numbered(log[:30]), header))
    with pytest.raises(BadInput, match=UNCLEAR):
        import_file(abcd, sheet(tmp_path, numbered(order(log[:60])), header))


@pytest.mark.parametrize("side", ["exported_at", "export_date", "status"])
def test_a_timed_log_adds_its_growth_whatever_happens_to_its_other_cells(abcd, tmp_path, side):
    log, found = timed(LOG, 1), []
    log.insert(30, log[29])  # The second export begins with another vote of the same second.
    for day, size in enumerate((30, 60, 60, 90), 1):
        rows = [f"{row},2025-04-0{day} 09:15:07" for row in log[:size]]
        found.append(import_file(abcd, sheet(tmp_path, rows, f"{TIMED},{side}")))
    assert found == [Imported(30, 0), Imported(30, 30), Imported(0, 60), Imported(30, 60)]


@pytest.mark.parametrize(("column", "side"), [("convId", "exported_at"), ("n", "status"), ("tstamp", "user")])
def test_the_same_results_with_another_cell_are_neither_added_nor_dropped(abcd, tmp_path, column, side):
    header = f"model_a,model_b,winner,{column},{side}"
    first, second = ([f"{row},{cell}" for row in ANCHORS[column][:30]] for cell in "xy")
    import_file(abcd, sheet(tmp_path, first, header))
    with pytest.raises(BadInput, match=UNCLEAR):
        import_file(abcd, sheet(tmp_path, second, header))
    assert import_file(abcd, sheet(tmp_path, second, header), as_new=True) == Imported(30, 0)


@pytest.mark.parametrize("stored", [["model_a"], ["model_a", "tie"]])
@pytest.mark.parametrize("day", ["2024-05-01", "2024-05-01 00:00:00", "2024-05-01T10:00+05:30", "1714521600"])
def test_a_day_or_an_hour_does_not_tell_votes_apart(abcd, tmp_path, stored, day):
    header = "model_a,model_b,winner,date"
    import_file(abcd, sheet(tmp_path, [f"a,b,{winner},{day}" for winner in stored], header))
    second = sheet(tmp_path, [f"a,b,model_b,{day}", f"a,b,model_a,{day}"], header)
    with pytest.raises(BadInput, match=UNCLEAR):
        import_file(abcd, second)
    assert import_file(abcd, second, as_new=True) == Imported(2, 0)


@pytest.mark.parametrize(("column", "cell"), [("time", "2024-05-01 10:37:12"), ("question_id", "q{}")])
def test_a_second_run_with_the_same_time_or_questions_loses_no_vote(abcd, tmp_path, column, cell):
    first, second = (
        [f"a,b,{winner},{cell.format(at)}" for at, winner in enumerate(winners)]
        for winners in (["model_a", "tie"], ["model_a", "model_b"])
    )
    header = f"model_a,model_b,winner,{column}"
    import_file(abcd, sheet(tmp_path, first, header))
    with pytest.raises(BadInput, match=UNCLEAR):
        import_file(abcd, sheet(tmp_path, second, header))
    assert import_file(abcd, sheet(tmp_path, second, header), as_new=True) == Imported(2, 0)


@pytest.mark.parametrize(("column", "cell"), [("date", "2025-03-0{}"), ("conversation_id", "c{}")])
def test_another_day_or_conversation_is_new(abcd, tmp_path, column, cell):
    for number in (1, 2):
        rows = [f"{row},{cell.format(number)}" for row in LOG]
        assert import_file(abcd, sheet(tmp_path, rows, f"model_a,model_b,winner,{column}")) == Imported(
            300, 0
        )


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("a,b,tie,2025-03-02 10:37:12", "a,b,model_a,2025-03-02 10:37:12"),
        ("a,b,tie,", "a,b,tie,2025-03-02 10:37:12"),
        ('a,b,tie,"March 2, 2025 10:37"', "a,b,tie,2 Mar 2025 10:37"),
    ],
)
def test_a_timed_row_that_was_edited_does_not_count_twice(abcd, tmp_path, before, after):
    log = timed(LOG[:30], 1)
    import_file(abcd, sheet(tmp_path, [*log, before], TIMED))
    with pytest.raises(BadInput, match=UNCLEAR):
        import_file(abcd, sheet(tmp_path, [after, *log], TIMED))


def test_a_conversation_whose_date_changed_does_not_count_twice(abcd, tmp_path):
    header = "model_a,model_b,winner,conversation_id,date"
    import_file(abcd, sheet(tmp_path, ["a,b,tie,c1,2025-03-01"], header))
    with pytest.raises(BadInput, match=UNCLEAR):
        import_file(abcd, sheet(tmp_path, ["a,b,tie,c1,2025-03-02"], header))
