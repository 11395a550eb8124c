"""The templates that turn a conversation into a prompt."""

import re
from collections.abc import Mapping
from typing import Annotated

from pydantic import Field, ValidationInfo, field_validator

from modelyard.typed import Typed, suggest

MAX_LENGTH = 16_384
MAX_PLACEHOLDERS = 64  # Each may become a whole conversation's text.

Template = Annotated[str, Field(max_length=MAX_LENGTH)]

# Any other brace is text, so JSON and Jinja in a template need no escaping.
_PLACEHOLDER = re.compile(r"\{(\w[\w .!:\[\]-]{0,40})\}")
_EVERYWHERE = ("bot_name", "user_name", "memory", "prompt")
_OURS = "|".join((*_EVERYWHERE, "message"))
# As text, these would reach the model with their braces.
_NEARLY = re.compile(rf"\{{\{{ *({_OURS}) *\}}\}}|\{{ +({_OURS}) *\}}")


class Formatter(Typed):
    memory_template: Template = "{bot_name}'s Persona: {memory}\n####\n"
    prompt_template: Template = "{prompt}\n<START>\n"
    bot_template: Template = "{bot_name}: {message}\n"
    user_template: Template = "{user_name}: {message}\n"
    response_template: Template = "{bot_name}:"
    truncate_by_message: bool = True

    @field_validator("*")
    @classmethod
    def _refuse_unknown_placeholders(cls, value: str | bool, info: ValidationInfo) -> str | bool:
        has_message = info.field_name in ("bot_template", "user_template")
        known = (*_EVERYWHERE, "message") if has_message else _EVERYWHERE
        if nearly := _NEARLY.search(str(value)):
            raise ValueError(f"{nearly[0]!r:.60} is no placeholder. Write {{{nearly[1] or nearly[2]}}}.")
        if len(names := _PLACEHOLDER.findall(str(value))) > MAX_PLACEHOLDERS:
            raise ValueError(f"has more than the limit of {MAX_PLACEHOLDERS} placeholders. Remove some.")
        for name in names:
            if name == "message" and not has_message:
                raise ValueError("the placeholder {message} belongs in bot_template and user_template only.")
            if name not in known:
                raise ValueError(f"unknown placeholder {{{name}}}. {suggest(name, known)}")
        return value


PRESETS = {
    "default": Formatter(),
    "vicuna": Formatter(
        memory_template="### Instruction:\n{memory}\n",
        prompt_template="### Input:\n{prompt}\n",
        response_template="### Response:\n{bot_name}:",
    ),
    "chatml": Formatter(
        memory_template="<|im_start|>system\n{memory}<|im_end|>\n",
        prompt_template="<|im_start|>user\n{prompt}<|im_end|>\n",
        bot_template="<|im_start|>assistant\n{bot_name}: {message}<|im_end|>\n",
        user_template="<|im_start|>user\n{user_name}: {message}<|im_end|>\n",
        response_template="<|im_start|>assistant\n{bot_name}:",
    ),
}


def fill(template: str, values: Mapping[str, str]) -> str:
    """Replace placeholders in one pass, so that braces inside a value stay text."""
    return _PLACEHOLDER.sub(lambda found: values[found[1]], template)
