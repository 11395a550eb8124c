"""A conversation as text, by the model's own chat template."""

import contextlib
from collections.abc import Collection
from functools import cached_property
from itertools import groupby
from typing import TYPE_CHECKING, Any

from modelyard.chat import sandbox
from modelyard.chat.conversation import Conversation
from modelyard.chat.layout import ANSWER, MEMORY, QUESTION
from modelyard.chat.reasoning import skip_reasoning
from modelyard.chat.sandbox import TemplateFailed

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

Turn = tuple[str, str]
"""A role and its text."""

_OPENING = [("system", MEMORY), ("user", QUESTION)]
_EXCHANGE = [("user", QUESTION), ("assistant", ANSWER)]


class ChatTemplate:
    def __init__(self, tokenizer: "PreTrainedTokenizerBase", *, system_turn: bool = True) -> None:
        """Without `system_turn`, the memory and the prompt open the user's first turn."""
        self._tokenizer = tokenizer
        self._system_turn = system_turn

    @property
    def source(self) -> str:
        return str(self._tokenizer.chat_template)

    def render(self, conversation: Conversation, *, to_answer: bool = True) -> str:
        system = conversation.instructions
        turns = [
            ("assistant" if conversation.is_from_bot(turn) else "user", conversation.attributed(turn))
            for turn in conversation.chat_history
        ]
        if self._system_turn and (not system or self._shows_system):
            as_given = ([("system", system)] if system else []) + (turns or [("user", "")])
            with contextlib.suppress(TemplateFailed):
                text = self.apply(as_given, to_answer=to_answer)
                if all(said.strip() in text for _, said in as_given):
                    return text
        # Some templates refuse a system turn, some drop it silently, and many want the user to speak first.
        return self.apply(_alternating(system, turns), to_answer=to_answer)

    def apply(self, turns: list[Turn], *, to_answer: bool) -> str:
        text = self._run(turns, self._roles_with_parts, to_answer)
        return skip_reasoning(text) if to_answer else text

    @cached_property
    def _roles_with_parts(self) -> set[str]:
        """Some templates read `content` as a list of parts, and make an empty turn of a string."""
        # Of equals the first wins: a template that wants a string would print a list, brackets and all.
        forms: list[set[str]] = [set(), {"user"}, {"assistant"}, {"user", "assistant"}]
        roles = max(forms, key=lambda form: self._count_shown(_EXCHANGE, form))
        return max([roles, roles | {"system"}], key=lambda form: self._count_shown(_OPENING, form))

    @cached_property
    def _shows_system(self) -> bool:
        return self._count_shown(_OPENING, self._roles_with_parts) == len(_OPENING)

    def _count_shown(self, turns: list[Turn], roles_with_parts: Collection[str]) -> int:
        try:
            text = self._run(turns, roles_with_parts, to_answer=False)
        except TemplateFailed:
            return -1
        return sum(said in text for _, said in turns)

    def _run(self, turns: list[Turn], roles_with_parts: Collection[str], to_answer: bool) -> str:
        """The one place where a model's template runs."""
        messages = [
            {"role": role, "content": [{"type": "text", "text": said}] if role in roles_with_parts else said}
            for role, said in turns
        ]
        variables = self._variables | {"messages": messages, "add_generation_prompt": to_answer}
        return sandbox.render(self._default_source, variables)

    @cached_property
    def _default_source(self) -> str:
        try:
            return str(self._tokenizer.get_chat_template())
        except ValueError:
            raise TemplateFailed("None of the model's chat templates is named `default`. Name one.") from None

    @cached_property
    def _variables(self) -> dict[str, Any]:
        tokens = {name: str(token) for name, token in self._tokenizer.special_tokens_map.items()}
        return tokens | {"tools": None, "documents": None, "enable_thinking": False}


def _alternating(system: str, turns: list[Turn]) -> list[Turn]:
    """The form that every chat template takes: the user first, alternating roles, and no system turn."""
    runs = groupby([("user", system), *turns], key=lambda turn: turn[0])
    return [(role, "\n\n".join(text for _, text in run if text)) for role, run in runs]
