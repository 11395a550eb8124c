"""Read a completion, whether it comes as a stream of events or in one piece."""

import codecs
import math
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from pydantic_core import from_json

from modelyard.measure.profiling.load import Reply

LONGEST_EVENT = 16 << 20
# OpenAI's, then TGI's, then other servers'. Any other, such as vLLM's and SGLang's `abort`, cut the reply short.
NORMAL_FINISH_REASONS = ("length", "stop", "eos_token", "stop_sequence", "eos", "model_length")


class BrokenReply(Exception):
    pass


class WrongChoices(Exception):
    pass


@dataclass(slots=True)
class _Choice:
    event_times: list[float] = field(default_factory=list)
    text_times: list[float] = field(default_factory=list)
    finished: bool = False
    tokens: int | None = None
    """From `usage` on this choice's own events."""


@dataclass(slots=True)
class Answer:
    """Takes a response's bytes as they arrive. An event is one `data:` line, as OpenAI's are."""

    streamed: bool
    _unfinished: bytearray = field(default_factory=bytearray)
    _choices: defaultdict[int, _Choice] = field(default_factory=lambda: defaultdict(_Choice))
    _usage: dict[str, Any] = field(default_factory=dict)
    _has_total_usage: bool = False

    def feed(self, chunk: bytes, elapsed: float) -> None:
        # A carriage return ends a line too. Together with a line feed it adds a blank one, which says nothing.
        *lines, rest = chunk.replace(b"\r", b"\n").split(b"\n") if self.streamed else [chunk]
        if lines and self._unfinished:
            lines[0] = bytes(self._unfinished) + lines[0]
            self._unfinished.clear()
        for line in lines:
            if line:
                self._take_line(line, elapsed)
        self._unfinished += rest
        _refuse_endless(self._unfinished)

    def reply(self, latency: float, asked_choices: int, asked_tokens: float = math.inf) -> Reply:
        if self.streamed:
            self._take_line(bytes(self._unfinished), latency)
        else:
            self._take(bytes(self._unfinished), latency)
        generated = self._generated_tokens()
        # [DONE] proves nothing: vLLM, SGLang and TGI all send it after a failure too.
        finished = not self.streamed or all(choice.finished for choice in self._choices.values())
        received = generated or sum(len(choice.text_times) for choice in self._choices.values())
        if not self._choices or not (finished or received >= asked_choices * asked_tokens):
            raise BrokenReply("the reply ended before it was complete")
        if len(self._choices) != asked_choices:
            raise WrongChoices(f"asked for {asked_choices} choices and got {len(self._choices)}")
        times = self._token_times(generated) if self.streamed else []
        decoding = sum(each[-1] - each[0] for each in times)
        gaps = (generated or 0) - asked_choices
        return Reply(
            latency,
            first_token=min((each[0] for each in times), default=None),
            token_gap=decoding / gaps if decoding and gaps > 0 else None,
            input_tokens=_count(self._usage, "prompt_tokens"),
            output_tokens=None if generated is None else generated / asked_choices,
            cached_tokens=_count(self._usage.get("prompt_tokens_details"), "cached_tokens"),
        )

    def _generated_tokens(self) -> int | None:
        own_counts = [choice.tokens for choice in self._choices.values() if choice.tokens is not None]
        if not self._has_total_usage and len(own_counts) == len(self._choices):
            return sum(own_counts)
        return _count(self._usage, "completion_tokens")

    def _token_times(self, generated: int | None) -> list[list[float]]:
        """A special token or part of a character has no text. So has padding, which adds events to tokens."""
        events = [choice.event_times for choice in self._choices.values()]
        if sum(map(len, events)) <= (generated or 0):
            return events
        return [choice.text_times for choice in self._choices.values() if choice.text_times]

    def _take_line(self, line: bytes, elapsed: float) -> None:
        _refuse_endless(line)
        name, _, payload = line.removeprefix(codecs.BOM_UTF8).partition(b":")
        if name == b"data" and payload.strip() not in (b"", b"[DONE]"):  # An empty one is a keep-alive.
            self._take(payload.strip(), elapsed)

    def _take(self, payload: bytes, elapsed: float) -> None:
        try:
            event = from_json(payload)
            # Older releases of vLLM and SGLang do not wrap the error.
            if error := event.get("error") or (event.get("object") == "error" and event):
                raise BrokenReply(f"the server reported {str(error)[:300]}")
            choices, usage = event.get("choices") or (), event.get("usage")
            for position, sent in enumerate(choices):
                choice = self._choices[sent.get("index", position)]
                _update(choice, sent, elapsed)
                if usage and len(choices) == 1:
                    choice.tokens = _count(usage, "completion_tokens")
            if usage:
                self._usage.update(usage)
                self._has_total_usage = len(choices) != 1
        except (ValueError, AttributeError, TypeError):
            raise BrokenReply(f"not a completion: {payload[:100].decode(errors='replace')!r}") from None


def _update(choice: _Choice, sent: dict[str, Any], elapsed: float) -> None:
    reason = sent.get("finish_reason")
    if reason and reason not in NORMAL_FINISH_REASONS:
        raise BrokenReply(f"the server ended the reply with finish_reason {str(reason)[:50]!r}")
    if not choice.finished:
        choice.finished = bool(reason)
        choice.event_times.append(elapsed)
        if sent.get("text"):
            choice.text_times.append(elapsed)


def _refuse_endless(event: bytes | bytearray) -> None:
    if len(event) > LONGEST_EVENT:
        raise BrokenReply(f"an event is longer than the limit of {LONGEST_EVENT >> 20} MiB")


def _count(usage: object, name: str) -> int | None:
    """What is no count is unknown."""
    value = usage.get(name) if isinstance(usage, dict) else None
    return int(value) if isinstance(value, int | float) and 0 <= value < 2**31 else None
