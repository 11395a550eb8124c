"""The shipped rules and dashboard, with the real promtool and Prometheus."""

import contextlib
import json
import re
import subprocess

import httpx
import pytest
import yaml

from modelyard.traffic import keys
from modelyard.traffic.requests import KeyRequest
from tests.gateway.running import as_a_command, model_at, promote
from tests.shipping.installed import ROOT
from tests.support.installations import environment_for
from tests.support.servers import free_port, program, wait_for

FOLDER = ROOT / "astro/monitoring"
RULES = {
    rule["alert"]: rule for rule in yaml.safe_load((FOLDER / "alerts.yaml").read_text())["groups"][0]["rules"]
}
RISING, LEVEL = "0+60x30", "1x30"
FIRES_ON = {
    "GatewayDown": {'up{job="modelyard-gateway"}': "0x30"},
    "GatewayErrors": {'requests_total{submission="m", outcome="model_error"}': RISING},
    "ModelDown": {'model_down{submission="m"}': LEVEL},
    "NameOnFallback": {'fallbacks_total{submission="m", name="prod"}': RISING},
    "ModelOverloaded": {'requests_total{submission="m", outcome="overloaded"}': RISING},
    "ModelSlow": {
        'first_token_seconds_bucket{submission="m", le="10.0"}': "0x30",
        'first_token_seconds_bucket{submission="m", le="20.0"}': RISING,
        'first_token_seconds_bucket{submission="m", le="+Inf"}': RISING,
    },
    "RoutesStale": {'routes_stale{source="database"}': LEVEL},
    "KeyRateLimited": {'requests_total{key="shop", outcome="rate_limited"}': RISING},
}
HEALTHY = {
    'up{job="modelyard-gateway"}': LEVEL,
    'requests_total{submission="m", outcome="ok"}': "0+6000x30",
    'requests_total{submission="m", outcome="model_error"}': RISING,
    'model_down{submission="m"}': "0x30",
    'routes_stale{source="database"}': "0x30",
    'first_token_seconds_bucket{submission="m", le="1.0"}': RISING,
    'first_token_seconds_bucket{submission="m", le="+Inf"}': RISING,
}


def test_each_alert_has_a_remedy():
    page = (ROOT / "docs/on-call.md").read_text()
    assert [alert for alert in RULES if f"| `{alert}` |" not in page] == []


def promtool(*words):
    done = subprocess.run([program("promtool"), *words], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.servers
def test_each_alert_fires_on_its_fault_and_none_in_good_health(tmp_path):
    def case(series, firing, count):
        named = {
            name if name.startswith("up") else f"modelyard_gateway_{name}": each
            for name, each in series.items()
        }
        check = {
            "expr": f"count({firing}) or vector(0)",
            "eval_time": "25m",
            "exp_samples": [{"value": count}],
        }
        inputs = [{"series": name, "values": values} for name, values in named.items()]
        return {"interval": "1m", "input_series": inputs, "promql_expr_test": [check]}

    cases = [
        case(FIRES_ON[alert], f'ALERTS{{alertname="{alert}", alertstate="firing"}}', 1) for alert in RULES
    ]
    tests = {"rule_files": [str(FOLDER / "alerts.yaml")], "tests": [*cases, case(HEALTHY, "ALERTS", 0)]}
    (tmp_path / "tests.yaml").write_text(yaml.safe_dump(tests))
    promtool("check", "rules", FOLDER / "alerts.yaml")
    promtool("check", "config", "--syntax-only", FOLDER / "prometheus.yaml")
    promtool("test", "rules", tmp_path / "tests.yaml")


@contextlib.contextmanager
def scraping(port, key, folder):
    """Gives a function for queries. The configuration is the shipped one, but for the target and the interval."""
    config = yaml.safe_load((FOLDER / "prometheus.yaml").read_text()) | {
        "rule_files": [str(FOLDER / "alerts.yaml")]
    }
    [job] = config["scrape_configs"]
    del job["dns_sd_configs"]
    job |= {"scrape_interval": "1s", "static_configs": [{"targets": [f"127.0.0.1:{port}"]}]}
    (folder / "prometheus.yaml").write_text(yaml.safe_dump(config))
    (folder / "modelyard-key").write_text(key + "\n")
    address = f"127.0.0.1:{free_port()}"
    options = ["--config.file=prometheus.yaml", "--storage.tsdb.path=data", f"--web.listen-address={address}"]

    def query(expression):
        with contextlib.suppress(httpx.TransportError):
            answer = httpx.get(f"http://{address}/api/v1/query", params={"query": expression})
            assert answer.status_code != 400, answer.text
            return answer.is_success and [float(each["value"][1]) for each in answer.json()["data"]["result"]]

    with subprocess.Popen([program("prometheus"), *options], cwd=folder) as prometheus:
        try:
            yield query
        finally:
            prometheus.kill()


@pytest.mark.servers
def test_prometheus_gets_the_sum_over_workers_and_every_panel_has_data(tmp_path, installation, serve):
    down = serve()
    down.status = 503
    promote(installation, model_at(installation, serve("Old")), model_at(installation, down))
    key = keys.add(installation.database, KeyRequest(name="prometheus", metrics=True)).key
    log = tmp_path / "requests.log"
    with (
        as_a_command(environment_for(tmp_path), log, "--workers", "2") as gateway,
        scraping(gateway.port, key, tmp_path) as query,
    ):
        gateway.http.headers["Connection"] = "close"  # So that either worker may take the next request.
        wait_for(lambda: gateway.metric("queue_limit") == 2 * 512, "both workers")
        assert {gateway.says("prod") for _ in range(60)} == {"Old"}
        total = 'sum(modelyard_gateway_requests_total{name="prod", outcome="ok"})'
        wait_for(lambda: query(total) == [60], "a scrape", every=0.5)

        panels = json.loads((FOLDER / "dashboard.json").read_text())["panels"]
        for target in (target for panel in panels for target in panel["targets"]):
            expression = re.sub(r"\$\w+", ".*", target["expr"].replace("$__rate_interval", "1m"))
            wait_for(lambda expression=expression: query(expression), expression, 10, every=0.5)
        for name in set(re.findall(r"modelyard_gateway_\w+", (FOLDER / "alerts.yaml").read_text())):
            assert query(name), name
    assert sum(json.loads(line)["name"] == "prod" for line in log.read_text().splitlines()) == 60
