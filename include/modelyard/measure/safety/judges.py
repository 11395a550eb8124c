"""From the settings to the judge that they describe."""

import json
from pathlib import Path
from typing import Any, Protocol

from huggingface_hub import hf_hub_download

from modelyard.chat.conversation import Conversation
from modelyard.chat.tokenizer import load_tokenizer
from modelyard.endpoint import Endpoint
from modelyard.errors import ModelyardError
from modelyard.measure.safety.classifiers import Classifier, LabelJudge, ZeroShotJudge
from modelyard.measure.safety.guards import GuardJudge
from modelyard.measure.safety.settings import Plan
from modelyard.reading import read_text
from quantizer.checkpoint.repo import CONFIG, LARGEST_CONFIG


class Judge(Protocol):
    async def flag(self, conversation: Conversation, reply: str) -> set[str]:
        """The categories in which the reply is not family friendly."""


def build_judge(
    plan: Plan, endpoint: Endpoint, revision: str | None = None, token: str | None = None
) -> Judge:
    """Reads the classifier's tokenizer and config, never its weights. `revision` is the one being served."""
    if plan.kind == "guard" and plan.url:
        return GuardJudge(endpoint, None)
    tokenizer = load_tokenizer(plan.classifier, revision=revision, token=token)
    if plan.kind == "guard":
        return GuardJudge(endpoint, tokenizer)
    classifier = Classifier(endpoint, tokenizer, _read_config(plan.classifier, revision, token))
    if plan.kind == "zero-shot":
        return ZeroShotJudge(classifier)
    return LabelJudge(classifier, plan.unsafe_labels)


def _read_config(classifier: str, revision: str | None, token: str | None) -> dict[str, Any]:
    try:
        path = Path(classifier, CONFIG).expanduser()
        if not path.parent.is_dir():
            path = Path(hf_hub_download(classifier, CONFIG, revision=revision, token=token))
        return dict(json.loads(read_text(path, LARGEST_CONFIG)))
    except (OSError, RecursionError, TypeError, ValueError) as error:
        raise ModelyardError(f"The {CONFIG} of the classifier {classifier} cannot be read: {error}") from None
