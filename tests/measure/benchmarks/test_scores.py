from fastapi.testclient import TestClient

from modelyard.measure.benchmarks.job import MARK, Report
from modelyard.measure.benchmarks.scores import scores_in
from modelyard.pipeline.benchmarks import record
from modelyard.web.app import create_app
from tests.support.installations import job_for, quick_installation, submitted

RESULTS = {
    "results": {
        "exam": {"alias": "exam", "acc,none": 0.625, "acc_stderr,none": 0.125, "sample_len": 16},
        "exam_law": {"acc,none": 0.5, "acc_stderr,none": 0.25},
        "bundle": {"alias": "bundle"},
        "sums": {"exact_match,strict": 0.25, "exact_match_stderr,strict": "N/A", "f1,strict": float("nan")},
    },
    "group_subtasks": {"exam": ["exam_law"], "bundle": ["sums"]},
    "n-samples": {"sums": {"original": 100, "effective": 4}},
    "n-shot": {"sums": 5},
}


def test_a_scored_group_stands_for_its_parts_and_what_is_unknown_is_null():
    assert [tuple(score.model_dump().values()) for score in scores_in(RESULTS)] == [
        ("exam", "acc", 0.625, 0.125, 16, None),
        ("sums", "exact_match,strict", 0.25, None, 4, 5),
    ]


def test_scores_reach_xcom_the_record_the_comparison_and_the_leaderboard(tmp_path):
    installation = quick_installation(tmp_path)
    scored, other = submitted(installation), submitted(installation)
    report = Report(scores=list(scores_in(RESULTS)), harness_version="1", context_length=68, truncated=2)
    xcom = record(installation, job_for(scored, "benchmarks"), ["100%", MARK + report.model_dump_json(), ""])

    http = TestClient(create_app(lambda: None, lambda: installation))
    board = {
        row["submission_id"]: row["benchmark_scores"]
        for row in http.get("/api/leaderboard").json()["submissions"]
    }
    assert board == {scored: xcom["benchmark_scores"], other: None}
    assert http.get(f"/api/submissions/{scored}").json()["benchmark_scores"] == xcom["benchmark_scores"]
    for path in ("/", f"/compare?id={other}&id={scored}", f"/submissions/{scored}"):
        assert (page := http.get(path).text).count("0.625 ± 0.125") == 1
    assert "cut to the context of 68 tokens" in page
