import json
import logging

from modelyard.gateway.visits import REQUEST_LOG
from tests.gateway.running import model_at, promote
from tests.support.servers import wait_for


def test_each_request_is_one_log_line_and_the_callers_text_is_in_no_line_or_label(
    installation, serve, start, caplog
):
    caplog.set_level(logging.INFO, REQUEST_LOG.name)
    promote(installation, model := model_at(installation, serve("A", " secret")))
    gateway = start(installation)
    good = gateway.chat("Prod", messages=[{"role": "user", "content": "My secret"}], stream=True)
    gateway.chat("secret")
    gateway.chat("prod", "secret")
    gateway.chat("prod", secret=1)
    gateway.http.get("/secret")
    gateway.http.get("/v1/models/secret")
    gateway.http.get("/health")

    def logged():
        return [json.loads(each.message) for each in caplog.records if each.name == REQUEST_LOG.name]

    lines = wait_for(lambda: len(logged()) == 6 and logged(), "the lines", every=0.01)
    assert [line["outcome"] for line in lines] == ["ok", "bad_request", "unauthorized", *["bad_request"] * 3]
    expected = {"id": good.headers["x-request-id"], "name": "prod", "submission": model, "output_tokens": 2}
    assert lines[0].items() >= expected.items()
    ours = "".join(each.message for each in caplog.records if each.name.startswith("modelyard"))
    assert "secret" not in ours + gateway.http.get("/metrics").text

    labels = {"submission": model, "name": "prod", "key": "(environment)"}
    assert gateway.metric("requests_total", outcome="ok", **labels) == 1
    assert gateway.metric("tokens_total", direction="input", **labels) == lines[0]["input_tokens"] > 0
    first, whole = (gateway.metric(f"{name}_seconds_sum", **labels) for name in ("first_token", "request"))
    assert 0 < first < whole
