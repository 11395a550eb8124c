"""Choose a submission's formatter and stopping words, and prove that the model's own template works."""

from collections.abc import Callable, Mapping

from modelyard.chat.conversation import Conversation, Message
from modelyard.chat.prompt import PromptBuilder
from modelyard.chat.tokenizer import VOCABULARIES, tokenizer_from_files
from modelyard.errors import BadInput
from modelyard.submissions.formatter import PRESETS, Formatter
from modelyard.submissions.schema import Submission

_REMEDY = "Choose another preset, or give templates."


def choose_prompting(submission: Submission, files: Mapping[str, Callable[[], bytes]]) -> Submission:
    """`files` has a reader for each of the model's small files."""
    repo = submission.model_repo
    if not files.keys() & set(VOCABULARIES):
        raise BadInput(f"{repo} has no tokenizer. Save it there too, with `tokenizer.save_pretrained`.")
    if isinstance(submission.formatter, Formatter):
        return submission.with_templates(submission.formatter)
    tokenizer = tokenizer_from_files(files, repo)
    if not tokenizer.chat_template:
        if submission.formatter:
            raise BadInput(f"formatter: {repo} has no chat template. {_REMEDY}")
        return submission.with_templates(PRESETS["default"])
    prompts = PromptBuilder(tokenizer, "tokenizer")
    try:
        _prove(prompts, submission.generation_params.max_input_tokens)
    except BadInput as error:
        raise BadInput(f"formatter: the chat template of {repo} cannot be used. {error} {_REMEDY}") from None
    return submission.with_formatter("tokenizer", prompts.layout.stopping_words)


def _prove(prompts: PromptBuilder, max_input_tokens: int) -> None:
    # Chat templates know roles, not names.
    if lost := [part for part in prompts.layout.omitted if part not in ("bot_name", "user_name")]:
        raise BadInput(f"It leaves these out of the prompt: {', '.join(lost)}.")
    for memory in ("", "Kind."):  # Without one, many templates add a long system turn of their own.
        greeting = Conversation(memory=memory, chat_history=[Message(sender="User", message="Hi")])
        prompts.build(greeting, max_input_tokens)
