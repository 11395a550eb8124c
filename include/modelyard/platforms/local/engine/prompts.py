"""From a request's text or token ids to ids that the model can take."""

from typing import cast

from modelyard.platforms.local.engine.loading import Loaded
from modelyard.platforms.local.engine.protocol import (
    CompletionRequest,
    Prompt,
    Prompts,
    Request,
    RequestError,
)


def as_list(prompts: Prompts) -> list[Prompt]:
    single = isinstance(prompts, str) or not prompts or isinstance(prompts[0], int)
    return cast(list[Prompt], [prompts] if single else prompts)


def encode_all(prompts: Prompts, request: Request, loaded: Loaded) -> list[list[int]]:
    return [encode(prompt, request, loaded) for prompt in as_list(prompts)]


def echo_text(prompt: Prompt, ids: list[int], request: CompletionRequest, loaded: Loaded) -> str:
    if not request.echo:
        return ""
    if isinstance(prompt, str) and request.truncate_prompt_tokens is None:
        return prompt
    return str(loaded.tokenizer.decode(ids, skip_special_tokens=False))


def encode(prompt: Prompt, request: Request, loaded: Loaded) -> list[int]:
    keep = loaded.max_model_len if request.truncate_prompt_tokens == -1 else request.truncate_prompt_tokens
    if keep is not None and keep > loaded.max_model_len:
        raise RequestError(
            f"truncate_prompt_tokens cannot exceed the maximum context length, {loaded.max_model_len}.",
            "truncate_prompt_tokens",
        )
    side = request.truncation_side or ("right" if loaded.is_classifier else "left")
    if isinstance(prompt, str):
        ids = tokenize(prompt, loaded, keep, side, special=request.add_special_tokens)
    elif keep is None:
        ids = prompt
    else:
        ids = prompt[:keep] if side == "right" else prompt[max(len(prompt) - keep, 0) :]

    if not ids:
        raise RequestError("The prompt cannot be empty.", "prompt")
    if len(ids) > loaded.max_model_len:
        raise too_long(loaded, f"your prompt contains {len(ids)} input tokens")
    for token in (min(ids), max(ids)):
        if not 0 <= token < loaded.vocabulary_size:
            raise RequestError(f"Token id {token} is out of vocabulary.", "prompt")
    return ids


def tokenize(text: str, loaded: Loaded, keep: int | None, side: str, *, special: bool) -> list[int]:
    if keep is None and len(text) > loaded.max_model_len * loaded.longest_token:
        raise too_long(loaded, f"your prompt contains {len(text)} characters")
    # Unlike encode, encode_batch lets other threads run.
    [encoding] = loaded.tokenizer.encode_batch([text], add_special_tokens=False)
    if keep is not None:
        reserved = loaded.tokenizer.num_special_tokens_to_add(False) if special else 0
        encoding.truncate(max(keep - reserved, 0), direction=side)
    return list(loaded.tokenizer.post_process(encoding, add_special_tokens=special).ids)


def too_long(loaded: Loaded, cause: str) -> RequestError:
    # Clients know this refusal by the words that vLLM and OpenAI begin it with.
    return RequestError(
        f"This model's maximum context length is {loaded.max_model_len} tokens. However, {cause}. "
        "Shorten the prompt.",
        "input_tokens",
    )
