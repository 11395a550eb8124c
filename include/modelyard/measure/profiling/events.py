"""Read a completion, whether it comes as a stream of events or in one piece."""

import codecs
from dataclasses import dataclass, field
from typing import Any

from pydantic_core import from_json

from modelyard.measure.profiling.load import Reply

LONGEST_EVENT = 16 << 20


class BrokenReply(Exception):
    pass


class WrongChoices(Exception):
    pass


@dataclass(slots=True)
class Answer:
    """Where the network cuts the bytes changes the times alone. An event is one `data:` line, as OpenAI's are."""

    streamed: bool
    _unfinished: bytearray = field(default_factory=bytearray)
    _choices: set[int] = field(default_factory=set)
    _ended: set[int] = field(default_factory=set)
    _usage: dict[str, Any] = field(default_factory=dict)
    _first_token: float | None = None
    _last_token: float | None = None
    _done: bool = False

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

    def reply(self, latency: float, asked_choices: int) -> Reply:
        if self.streamed:
            self._take_line(bytes(self._unfinished), latency)
        else:
            self._take(bytes(self._unfinished), None)
        if not self._choices or not (self._done or not self.streamed or self._ended == self._choices):
            raise BrokenReply("the reply ended before it was complete")
        if len(self._choices) != asked_choices:
            raise WrongChoices(f"asked for {asked_choices} choices and got {len(self._choices)}")
        generated = _count(self._usage, "completion_tokens")
        return Reply(
            latency,
            first_token=self._first_token,
            last_token=self._last_token,
            input_tokens=_count(self._usage, "prompt_tokens"),
            output_tokens=None if generated is None else generated / asked_choices,
            cached_tokens=_count(self._usage.get("prompt_tokens_details"), "cached_tokens"),
        )

    def _take_line(self, line: bytes, elapsed: float) -> None:
        _refuse_endless(line)
        name, _, payload = line.removeprefix(codecs.BOM_UTF8).partition(b":")
        if name != b"data" or not (payload := payload.strip()):  # An empty one keeps a connection alive.
            return
        if payload == b"[DONE]":
            self._done = True
        else:
            self._take(payload, elapsed)

    def _take(self, payload: bytes, elapsed: float | None) -> None:
        try:
            event = from_json(payload)
            if event.get("error"):
                raise BrokenReply(f"the server reported {str(event['error'])[:300]}")
            for position, choice in enumerate(event.get("choices") or ()):
                self._choices.add(index := choice.get("index", position))
                if choice.get("text"):
                    self._first_token = self._first_token or elapsed
                    self._last_token = elapsed
                if choice.get("finish_reason"):
                    self._ended.add(index)
            self._usage.update(event.get("usage") or ())
        except (ValueError, AttributeError, TypeError):
            raise BrokenReply(f"not a completion: {payload[:100].decode(errors='replace')!r}") from None


def _refuse_endless(event: bytes | bytearray) -> None:
    if len(event) > LONGEST_EVENT:
        raise BrokenReply(f"an event is longer than the limit of {LONGEST_EVENT >> 20} MiB")


def _count(usage: object, name: str) -> int | None:
    """What is no count is unknown."""
    value = usage.get(name) if isinstance(usage, dict) else None
    return int(value) if isinstance(value, int | float) and 0 <= value < 2**31 else None
