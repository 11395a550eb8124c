import csv
import io
import json

import pandas as pd
import pytest
from typer.testing import CliRunner

from modelyard.cli.main import app
from modelyard.cli.output import console
from modelyard.db.tables import now
from modelyard.errors import BadInput
from modelyard.submissions import submissions
from modelyard.submissions.record import Summary
from tests.support.battles import battles_file, import_and_rate, on_record, row_of
from tests.support.installations import environment_for, modelyard, quick_installation


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture
def installation(tmp_path, monkeypatch):
    monkeypatch.setenv("MODELYARD_SETTINGS", environment_for(tmp_path)["MODELYARD_SETTINGS"])
    installation = quick_installation(tmp_path)
    on_record(installation, "abc")
    return installation


def test_rate_prints_only_json_warns_of_groups_and_makes_no_database(tmp_path):
    path = battles_file(tmp_path / "votes.csv", ("a", "b", 10, 1), ("x", "y", 1, 0))
    done = modelyard("rate", path, "--json", "--anchor", "b=1100", env=environment_for(tmp_path))
    best = json.loads(done.stdout)[0]
    assert best.pop("celo_low") < best.pop("celo_rating") == pytest.approx(1500)
    assert best.pop("celo_high") > 1500
    assert best == {
        "submission_id": "a",
        "num_battles": 11,
        "num_wins": 10,
        "num_ties": 0,
        "win_ratio": 10 / 11,
        "rating_group": 1,
    }
    assert "2 groups that never met" in done.stderr
    assert not (tmp_path / "home").exists()


def test_names_in_the_table_stay_text(tmp_path):
    assert "[/bold]" in run("rate", battles_file(tmp_path / "votes.csv", ("[/bold]", "b", 2, 1))).stdout


@pytest.mark.parametrize("anchor", ["a", "a=high", "a=nan", "=5", "c=1000"])
def test_a_bad_anchor_is_refused(tmp_path, anchor):
    with pytest.raises(BadInput, match="--anchor"):
        run("rate", battles_file(tmp_path / "votes.csv", ("a", "b", 2, 1)), "--anchor", anchor)


def test_an_import_is_on_the_leaderboard_at_once(installation, tmp_path):
    path = battles_file(tmp_path / "votes.csv", ("a", "b", 1, 10))
    submissions.update(installation.database, "b", throughput_at_target=1.5)
    assert [json.loads(run("battles", "import", path, "--json").stdout)["added"] for _ in range(2)] == [11, 0]
    rows = json.loads(run("leaderboard", "--json").stdout)
    assert [(row["submission_id"], row["rank"]) for row in rows[:3]] == [("b", 1), ("a", 2), ("c", None)]
    assert "b *" in run("leaderboard").stdout


def test_the_longest_id_and_its_mark_fit_80_columns(installation, monkeypatch):
    on_record(installation, [longest := "x" * 32])
    import_and_rate(installation, (longest, "b", 6000, 4000))
    submissions.update(installation.database, longest, throughput_at_target=12.5, status="protected")
    monkeypatch.setattr(console, "width", 80)
    assert f"{longest} *" in run("leaderboard").stdout


def test_the_list_and_the_leaderboard_show_the_same_throughput(installation):
    submissions.update(installation.database, "a", throughput_at_target=1.25, throughput_3p7s=2.5)
    assert ["1.25" in run(command).stdout for command in ("list", "leaderboard")] == [True, True]


def test_one_bad_row_keeps_the_whole_file_out(installation, tmp_path):
    with pytest.raises(BadInput, match="line 5: there is no submission 'stranger'"):
        run("battles", "import", battles_file(tmp_path / "votes.csv", ("a", "b", 2, 1), ("a", "stranger", 1)))
    assert row_of(installation, "a").num_battles == 0


def test_the_three_formats_hold_the_same_records(installation, tmp_path):
    import_and_rate(installation, ("a", "b", 10, 1))
    submissions.update(installation.database, "a", throughput_at_target=1.5, model_name="Zoë,\n007")
    for suffix in ("csv", "json", "parquet"):
        assert json.loads(run("export", tmp_path / f"all.{suffix}", "--json").stdout)["records"] == 4
    records = json.loads((tmp_path / "all.json").read_text())
    assert records == json.loads(run("export", "--json").stdout)
    for table in (pd.read_csv(tmp_path / "all.csv"), pd.read_parquet(tmp_path / "all.parquet")):
        assert (
            list(table)
            == list(records[0])
            == [*Summary.model_fields, "rank", "pareto", "rating_group", "gpu_hours"]
        )
        a, _, c = (table.set_index("submission_id").loc[model] for model in "abc")
        assert (a.model_name, a.pareto, a["rank"], a.celo_rating) == (
            "Zoë,\n007",
            True,
            1,
            pytest.approx(1200),
        )
        assert json.loads(a.generation_params) == records[0]["generation_params"]
        assert pd.isna(c.celo_rating)


@pytest.mark.parametrize("command", ["rate", "leaderboard"])
def test_ratings_come_in_the_formats_of_an_export(installation, tmp_path, command):
    path = battles_file(tmp_path / "votes.csv", ("a", "b", 10, 1, 2))
    run("battles", "import", path)
    arguments = ["rate", path] if command == "rate" else ["leaderboard", "--status", "Pending"]
    expected = pd.DataFrame(json.loads(run(*arguments, "--json").stdout))
    for kind, read in [("csv", pd.read_csv), ("parquet", pd.read_parquet)]:
        table = read(io.BytesIO(run(*arguments, "--format", kind).stdout_bytes))
        assert list(table) == list(expected)
        assert list(table.submission_id) == list(expected.submission_id)
        assert list(table.celo_rating[:2]) == pytest.approx(list(expected.celo_rating[:2]))


def test_csv_keeps_formulas_as_text_and_numbers_as_numbers(installation):
    texts = {"model_name": "=1+1", "developer_uid": "@me", "status_reason": " -2", "calibration": "\t+3"}
    submissions.update(installation.database, "a", celo_low=-5.5, model_group="x;=1", **texts)
    text = run("export").stdout
    [row] = (row for row in csv.DictReader(io.StringIO(text)) if row["submission_id"] == "a")
    assert {name: row[name] for name in texts} == {name: f"'{text}" for name, text in texts.items()}
    assert (",-5.5," in text, ',"x;=1",' in text) == (True, True)


def test_no_records_export_as_a_table_without_rows(tmp_path, monkeypatch):
    monkeypatch.setenv("MODELYARD_HOME", str(tmp_path))
    for kind, read in [("csv", pd.read_csv), ("parquet", pd.read_parquet)]:
        table = read(io.BytesIO(run("export", "--format", kind).stdout_bytes))
        assert table.shape == (
            0,
            len(Summary.model_fields) + 4,
        )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["export", "all.xlsx"], "should end in"),
        (["export", "no/such/folder/all.csv"], "Cannot write"),
        (["export", "--json", "--format", "csv"], "disagree"),
        (["leaderboard", "--status", "up"], "--status"),
    ],
)
def test_bad_options_are_explained(installation, arguments, message):
    with pytest.raises(BadInput, match=message):
        run(*arguments)


def test_groups_that_never_met_get_a_table_each(installation):
    on_record(installation, "d")
    import_and_rate(installation, ("a", "b", 10, 5), ("c", "d", 5, 1))
    titles = [line.split()[0] for line in run("leaderboard").stdout.splitlines() if line.strip(" ─")]
    assert titles[:10] == ["Rating", "model", "a", "b", "Rating", "model", "c", "d", "Not", "model"]


def test_the_best_model_that_is_fast_and_safe_enough_comes_first(installation):
    import_and_rate(installation, ("a", "b", 10, 5), ("b", "c", 10, 5))
    for model, (speed, score) in {"a": (1, 1), "b": (2, 0.8), "c": (2, 0.9)}.items():
        submissions.update(
            installation.database, model, throughput_at_target=speed, family_friendly_score=score
        )
    rows = json.loads(
        run("leaderboard", "--min-throughput", 2, "--min-family-friendly", 0.9, "--json").stdout
    )
    assert [(row["submission_id"], row["rank"]) for row in rows] == [("c", 3)]
    with pytest.raises(BadInput, match="--min-family-friendly"):
        run("leaderboard", "--min-family-friendly", 90)
    assert (
        json.loads(run("leaderboard", "--min-throughput", 2, "--min-family-friendly", "90%", "--json").stdout)
        == rows
    )


def test_the_table_has_the_safety_score_and_says_that_a_model_is_unhealthy(installation):
    submissions.update(installation.database, "a", family_friendly_score=0.93, unhealthy_since=now())
    (line,) = (line for line in run("leaderboard").stdout.splitlines() if line.startswith("a "))
    assert line.split()[-2:] == ["0.93", "unhealthy"]
