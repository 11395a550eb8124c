"""The pinned vLLM has no CPU build to start, so its own source judges what we hand to it."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest

import modelyard
from benchmarks.peers import peer_environment
from benchmarks.vllm_cpu import ON_LOOPBACK, PINNED_VLLM, packages_apart, vllm_python
from modelyard.platforms.kubernetes.images import VLLM_VERSION
from tests.platforms.kubernetes.builders import service
from tests.real_vllm import sent

OURS = Path(modelyard.__file__).parent
MISTAKES = {
    "a flag that is cut short": ["flags", ["/mnt/models", "--enable-expert"]],
    "a rank that it has no kernel for": ["flags", ["/mnt/models", "--max-lora-rank", "48"]],
    "a misspelt field": ["request", "/v1/completions", {"prompt": "a", "ignore_eot": True}],
    "a misspelt option": [
        "request",
        "/v1/completions",
        {"prompt": "a", "stream": True, "stream_options": {"usage": True}},
    ],
    "a value out of range": ["request", "/v1/completions", {"prompt": "a", "n": 2, "temperature": 0}],
}
# It goes to a team's own server of any make. vLLM still honours it, and not all know its successor.
KNOWN = {"request: guard or judge over the chat API": ["max_tokens is deprecated"]}
# The system, KServe, the Hub's client or our middleware reads these.
NOT_FOR_VLLM = re.compile("HOME|USER|STORAGE_URI|HF_TOKEN|HF_ENDPOINT|MODELYARD_ADAPTERS(_PORT)?")


@pytest.fixture(scope="module")
def packages():
    return packages_apart(*PINNED_VLLM)


@pytest.fixture(scope="module")
def objections(packages, tmp_path_factory):
    """By the name of what was asked."""
    root = tmp_path_factory.mktemp("pinned")
    questions = {f"flags: {name}": ["flags", each["args"]] for name, each in sent.containers().items()}
    questions |= {f"request: {name}": ["request", *each] for name, each in sent.requests(root).items()}
    (asked := root / "questions.json").write_text(
        json.dumps(questions | MISTAKES | {"middleware": ["middleware"]})
    )
    command = [vllm_python(), "-P", Path(__file__).with_name("in_pinned_vllm.py"), asked, root / "answers"]
    folders = packages, packages_apart("orjson"), OURS.parent  # The CPU build's server needs no orjson.
    path = {"PYTHONPATH": os.pathsep.join(map(str, folders)), "HF_HUB_OFFLINE": "1"}
    subprocess.run(command, env=peer_environment() | ON_LOOPBACK | path, check=True)
    answers = json.loads((root / "answers").read_text())
    assert f"v{answers['version']}" == VLLM_VERSION
    return answers["objections"]


@pytest.mark.parametrize("kind", ["flags", "request", "middleware"])
def test_vllm_takes_all_that_we_send(objections, kind):
    asked = {name: found for name, found in objections.items() if name.startswith(kind)}
    assert asked
    assert {name: found for name, found in asked.items() if found != KNOWN.get(name, [])} == {}


def test_mistakes_would_be_noticed(objections):
    assert [name for name in MISTAKES if not objections[name]] == []


def test_no_flag_in_the_rendering_code_escapes_that_check():
    modules = ("inference_services", "adapter_sidecar", "draining")
    code = "".join((OURS / f"platforms/kubernetes/{name}.py").read_text() for name in modules)
    checked = {word for each in sent.containers().values() for word in each["args"]}
    shared = service("cpu", room=sent.AdapterRoom(), catalog="s3://models/c")["spec"]["predictor"]
    our_programs = {word for each in shared["containers"] + shared["initContainers"] for word in each["args"]}
    assert set(re.findall(r'"(--[\w-]+)"', code)) - our_programs - checked == set()


def test_vllm_reads_each_variable_that_we_set_for_it(packages):
    names = {variable["name"] for each in sent.containers().values() for variable in each["env"]}
    for_vllm = {name for name in names if not NOT_FOR_VLLM.fullmatch(name)}
    read = re.findall(r'(?:getenv|environ\.get)\(\s*"(\w+)"', (packages / "vllm/envs.py").read_text())
    assert for_vllm
    assert for_vllm - set(read) == set()


def test_vllm_has_the_metrics_that_we_read(packages):
    defined = re.findall(r'name="(vllm:\w+)"', (packages / "vllm/v1/metrics/loggers.py").read_text())
    code = "".join(
        (OURS / name).read_text() for name in ("services/counters.py", "platforms/kubernetes/draining.py")
    )
    read = set(re.findall(r"vllm:\w*[a-z]\b", code))
    assert read
    assert {name.removesuffix("_total") for name in read} - set(defined) == set()
