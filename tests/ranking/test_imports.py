import json
import random

import numpy as np
import pytest
from sqlalchemy.exc import IntegrityError

from modelyard.errors import BadInput
from modelyard.ranking import battles, imports, repeats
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


LOG = votes(300, seed=0)


def test_a_file_is_imported_once_however_it_is_saved_and_only_its_growth_after_that(abcd, tmp_path):
    path = battles_file(tmp_path / "votes.csv", ("a", "b", 20, 10, 5))
    assert import_file(abcd, path) == Imported(35, 0)
    path.write_text(path.read_text().replace(",", ";"), encoding="utf-16", newline="\r\n")
    assert import_file(abcd, path) == Imported(0, 35)
    assert import_file(abcd, battles_file(path, ("a", "b", 20, 10, 5), ("a", "c", 1, 1))) == Imported(2, 35)
    assert import_file(abcd, battles_file(path, ("a", "b", 12, 15, 8))) == Imported(35, 0)
    assert (row_of(abcd, "a").num_battles, row_of(abcd, "a").num_wins) == (72, 33)


def test_a_short_file_is_not_mistaken_for_the_start_of_another(abcd, tmp_path):
    found = [import_file(abcd, battles_file(tmp_path / "votes.csv", ("a", "b", wins))) for wins in (2, 2, 3)]
    assert found == [Imported(2, 0), Imported(0, 2), Imported(3, 0)]


def test_a_first_short_sheet_that_has_grown_is_refused_unless_it_is_called_new(abcd, tmp_path):
    import_file(abcd, sheet(tmp_path, LOG[:12]))
    with pytest.raises(BadInput, match="Battles 1 to 12 are those of an earlier file"):
        import_file(abcd, sheet(tmp_path, LOG[:13]))
    assert import_file(abcd, sheet(tmp_path, LOG[:13]), as_new=True) == Imported(13, 0)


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
    ("rows", "likeness"),
    [
        (sorted(LOG), "sorted or corrected"),
        (sorted(LOG[:200]), "sorted or corrected"),
        (sorted(["a,b,tie", *LOG[3:]]), "sorted or corrected"),
        ([*LOG[:100], "d,a,tie", *LOG[101:], *votes(900, seed=1)], "Battles 1 to 100 are on record"),
        ([*LOG[220:], *votes(500, seed=1)], "Battles 1 to 80 are on record"),
        ([*votes(50, seed=1), *LOG], "Battles 51 to 350 are on record"),
    ],
    ids=[
        "sorted",
        "first part sorted",
        "sorted and corrected",
        "corrected and grown",
        "overlap",
        "newest first",
    ],
)
def test_a_file_that_repeats_earlier_imports_is_refused_unless_it_is_called_new(
    abcd, tmp_path, rows, likeness
):
    for length in (200, 300):
        import_file(abcd, sheet(tmp_path, LOG[:length]))
    with pytest.raises(BadInput, match=likeness):
        import_file(abcd, sheet(tmp_path, rows))
    assert len(list_battles(abcd.database, limit=5000)) == 300
    assert import_file(abcd, sheet(tmp_path, rows), as_new=True) == Imported(len(rows), 0)
    assert import_file(abcd, sheet(tmp_path, rows)) == Imported(0, len(rows))


def test_a_file_that_was_given_ids_afterwards_is_noticed(abcd, tmp_path):
    import_file(abcd, sheet(tmp_path, LOG))
    numbered = [f"{row},{number}" for number, row in enumerate(LOG)]
    with pytest.raises(BadInput, match="would count twice"):
        import_file(abcd, sheet(tmp_path, numbered, "model_a,model_b,winner,battle_id"))


def test_other_days_of_the_same_models_are_new(abcd, tmp_path):
    assert {import_file(abcd, sheet(tmp_path, votes(300, day))) for day in range(10)} == {Imported(300, 0)}


@pytest.mark.parametrize("share", [0.5, 0.9, 0.99])
def test_two_long_logs_of_one_pair_share_no_telling_run(share):
    new, stored = (np.random.default_rng(0).random((2, 100_000)) < share).astype(np.int64)
    assert repeats.shared_run(new, stored) is None
    assert repeats.shared_run(np.sort(new), np.sort(stored)) is None


def test_a_dry_run_counts_and_stores_nothing(installation, tmp_path):
    on_record(installation, "abcd")
    path = sheet(tmp_path, LOG)
    done = modelyard("battles", "import", path, "--dry-run", "--json", env=environment_for(tmp_path))
    assert json.loads(done.stdout) == {"added": 300, "already_stored": 0}
    assert import_file(installation, path) == Imported(300, 0)
