"""What the pinned vLLM's own parsers make of flags and requests, in its environment: QUESTIONS.json ANSWERS.json

Each answer is a list of objections. Nothing is computed, so this needs none of vLLM's kernels.
"""

import asyncio
import json
import sys
import tempfile
from pathlib import Path
from unittest.mock import AsyncMock

import torch
import vllm.platforms
from vllm.platforms.cpu import CpuPlatform


class WithoutKernels(CpuPlatform):
    @classmethod
    def import_kernels(cls):
        pass


vllm.platforms._current_platform = WithoutKernels()
# torchvision's operators do not load beside a CPU build of torch, and its import needs these two.
for operator in ("nms", "qnms"):
    torch.library.define(f"torchvision::{operator}", "(Tensor boxes, Tensor scores, float limit) -> Tensor")

from pydantic import BaseModel  # noqa: E402
from vllm.entrypoints.cli.serve import ServeSubcommand  # noqa: E402
from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest  # noqa: E402
from vllm.entrypoints.openai.completion.protocol import CompletionRequest  # noqa: E402
from vllm.entrypoints.openai.models.protocol import BaseModelPath  # noqa: E402
from vllm.entrypoints.openai.models.serving import OpenAIServingModels  # noqa: E402
from vllm.entrypoints.pooling.classify.protocol import ClassificationCompletionRequest  # noqa: E402
from vllm.model_executor.model_loader import LoadFormats  # noqa: E402
from vllm.utils.argparse_utils import FlexibleArgumentParser  # noqa: E402

from modelyard.adapters import middleware  # noqa: E402

REQUESTS = {
    "/v1/completions": CompletionRequest,
    "/v1/chat/completions": ChatCompletionRequest,
    "/classify": ClassificationCompletionRequest,
}
SERVE = ServeSubcommand()
PARSER = SERVE.subparser_init(FlexibleArgumentParser().add_subparsers())


def of_flags(arguments):
    for flag in (word for word in arguments if word.startswith("--")):
        # The parser itself would take the start of a flag for the whole.
        action = PARSER._option_string_actions.get(flag)
        if not action or action in PARSER._deprecated or getattr(action, "deprecated", False):
            yield f"{flag} is unknown or deprecated"
    SERVE.validate(parsed := PARSER.parse_args(arguments))
    if parsed.load_format not in LoadFormats.__args__:
        yield f"{parsed.load_format} is no load format"


def of_request(path, body):
    request = REQUESTS[path].model_validate(body)
    for part in [request, *(value for _, value in request if isinstance(value, BaseModel))]:
        yield from (f"{name} is ignored" for name in part.model_extra or ())
    for name in body.keys() & type(request).model_fields.keys():
        if type(request).model_fields[name].deprecated:
            yield f"{name} is deprecated"
    if path == "/classify":
        request.to_pooling_params()
    else:
        request.to_sampling_params(request.max_tokens or 16, {})


def of_middleware():
    """Its calls into vLLM's list of models, over an engine that does nothing."""
    engine, middleware.GRACE_SECONDS = AsyncMock(), 0
    models = OpenAIServingModels(engine, [BaseModelPath("base", "/mnt/models")])
    loader = middleware.VllmLoader(models)

    def known():
        return [*filter(models.is_base_model, ("base", "alias", "adapter")), *models.lora_requests]

    async def add_and_remove(folder):
        handles = [await loader.load("alias", None), await loader.load("adapter", Path(folder))]
        added = known()
        for handle in handles:
            await loader.unload(handle)
        await asyncio.sleep(0.1)
        return added, known(), engine.remove_lora.await_count

    with tempfile.TemporaryDirectory() as folder:
        found = asyncio.run(add_and_remove(folder))
    if found != (["base", "alias", "adapter"], ["base"], 1):
        yield f"the names after adding and after removing, and the engine's removals, are {found}"


def objections(check, *arguments):
    found = []
    try:
        found.extend(check(*arguments))
    except (Exception, SystemExit) as error:
        found.append(repr(error))
    return found


if __name__ == "__main__":
    checks = {"flags": of_flags, "request": of_request, "middleware": of_middleware}
    questions = json.loads(Path(sys.argv[1]).read_text())
    answers = {name: objections(checks[kind], *given) for name, (kind, *given) in questions.items()}
    Path(sys.argv[2]).write_text(json.dumps({"version": vllm.__version__, "objections": answers}))
