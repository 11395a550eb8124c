"""A start of vLLM takes about a minute, so there is one for each scheme, and one for the reward model."""

from dataclasses import dataclass
from pathlib import Path

import pytest
import torch
from transformers import AutoModelForSequenceClassification

from modelyard.adapters import catalog
from modelyard.chat.tokenizer import load_tokenizer
from modelyard.endpoint import Endpoint
from modelyard.platforms.interface import AdapterRoom, Role
from quantizer.schemes import Scheme
from quantizer.stores import open_store
from tests.on_cluster.harness import real_model
from tests.platforms.kubernetes.builders import service
from tests.quantizer.jobs import quantize
from tests.real_vllm.pod import ADDED_FLAGS, SCHEMES, Pod, running_pod
from tests.support.hub import running_hub
from tests.support.installations import tiny_classifier

CONTEXT, RANKER_CONTEXT = 192, 256


def pytest_terminal_summary(terminalreporter):
    left_out = ", ".join(scheme for scheme in Scheme if scheme not in SCHEMES) or "none"
    terminalreporter.write_line(f"Flags added for this CPU: {' '.join(ADDED_FLAGS)}")
    terminalreporter.write_line(f"Schemes left out, since they need AVX-512 with bf16: {left_out}")


@dataclass(frozen=True)
class Served:
    scheme: Scheme
    artifact: Path
    endpoint: Endpoint
    pod: Pod

    @property
    def tokenizer(self):
        return load_tokenizer(self.artifact)


@pytest.fixture(scope="session")
def source():
    return real_model.folder(download=True)


@pytest.fixture(scope="session", params=SCHEMES, ids=str)
def served(request, source, tmp_path_factory):
    """A live service. The unquantized one is shared, and is called by a name from its catalog."""
    scheme, root = request.param, tmp_path_factory.mktemp(request.param)
    quantize(source, artifact := root / "artifact", scheme)
    spec = {"name": "smollm2", "context_length": CONTEXT}
    if scheme == Scheme.NONE:  # On a CPU, vLLM combines LoRA with few of the others.
        catalog.add(open_store(root / "catalog"), "smollm2", None)
        spec |= {"name": "base", "room": AdapterRoom(2, 16, 2**20), "catalog": str(root / "catalog")}
    with running_pod(service(**spec), root, artifact) as pod:
        yield Served(scheme, artifact, Endpoint(pod.url, "smollm2"), pod)


@pytest.fixture(scope="session")
def ranker_folder(tmp_path_factory):
    return tiny_classifier(tmp_path_factory.mktemp("ranker"), labels=["reward"])


@pytest.fixture(scope="session")
def ranker(ranker_folder, tmp_path_factory):
    """A reward model, which vLLM downloads from the Hub at a commit."""
    with running_hub({"tests/ranker": ranker_folder}) as hub:
        spec = {"model": "tests/ranker", "revision": hub.commit("tests/ranker"), "task": "classify"}
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("HF_ENDPOINT", hub.url)
            rendered = service(name="ranker", role=Role.SCORER, context_length=RANKER_CONTEXT, **spec)
        with running_pod(rendered, tmp_path_factory.mktemp("scorer")) as pod:
            yield Endpoint(pod.url, "ranker")


@pytest.fixture(scope="session")
def reward_of(ranker_folder):
    """What transformers makes of a reply to a user's one message."""
    model = AutoModelForSequenceClassification.from_pretrained(ranker_folder, dtype=torch.float32)

    @torch.no_grad()
    def score(conversation, reply):
        (asked,) = conversation.chat_history
        turns = [{"role": "user", "content": asked.message}, {"role": "assistant", "content": reply}]
        tokens = load_tokenizer(ranker_folder).apply_chat_template(turns, return_dict=False)
        return model(torch.tensor([tokens[-RANKER_CONTEXT:]])).logits.item()

    return score
