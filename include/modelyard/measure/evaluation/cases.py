"""A case: a conversation, and what its reply has to be like."""

import hashlib
import json
import re
import unicodedata
from dataclasses import dataclass
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from modelyard.chat.conversation import Conversation, Text
from modelyard.typed import NumberAsText, Typed

MAX_BYTES = 2 * 2**20
MAX_CASES = 2_000
CHECKS = ("contains", "not_contains", "equals", "regex", "rubric")


def plain(text: str) -> str:
    """Without the differences that nobody sees: how an accent is stored, and no-break spaces."""
    return unicodedata.normalize("NFC", text).replace("\xa0", " ")


def _as_list(given: Any) -> Any:
    return given if isinstance(given, list) else [given]


def _compiles(pattern: str) -> str:
    try:
        re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"{pattern!r:.60} is no regular expression: {error}.") from None
    return pattern


Expected = Annotated[str, Field(min_length=1, max_length=16_384), NumberAsText, AfterValidator(plain)]
Several = BeforeValidator(_as_list)


class Case(Typed):
    id: Annotated[str, Field(max_length=200), NumberAsText] | None = None
    conversation: Conversation
    contains: Annotated[list[Expected], Several] = []
    not_contains: Annotated[list[Expected], Several] = []
    equals: Annotated[Text, NumberAsText, AfterValidator(plain), AfterValidator(str.strip)] | None = None
    regex: Annotated[list[Annotated[Expected, AfterValidator(_compiles)]], Field(max_length=16), Several] = []
    rubric: Expected | None = None

    @model_validator(mode="after")
    def _can_be_run(self) -> Self:
        if not self.conversation.chat_history:
            raise ValueError("the case has no message. Give it `message` or `conversation`.")
        if all(getattr(self, check) in (None, []) for check in CHECKS):
            raise ValueError(f"the case checks nothing. Give it one of {', '.join(CHECKS)}.")
        return self

    @property
    def message(self) -> str:
        return self.conversation.chat_history[-1].message

    @property
    def digest(self) -> str:
        said = self.model_dump(exclude={"id"}, exclude_defaults=True)
        return hashlib.sha256(json.dumps(said, sort_keys=True).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class NumberedCase:
    key: str
    """The same wherever the case stands in its file. Each copy of a case has its own."""
    line: int
    case: Case


@dataclass(frozen=True)
class CaseSet:
    name: str
    cases: tuple[NumberedCase, ...]

    @property
    def version(self) -> str:
        """A digest of what the cases say, whatever their order and however the file was saved."""
        return hashlib.sha256(" ".join(sorted(each.key for each in self.cases)).encode()).hexdigest()[:12]

    @property
    def with_rubric(self) -> list[NumberedCase]:
        return [each for each in self.cases if each.case.rubric]
