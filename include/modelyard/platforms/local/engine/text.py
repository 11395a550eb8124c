"""From tokens to text as they arrive: whole characters only, and nothing of a stop string."""

from tokenizers import Tokenizer

REPLACEMENT = "\N{REPLACEMENT CHARACTER}"


class Detokenizer:
    """A token's text depends on what precedes it (spaces, split characters), so decode it in context."""

    def __init__(self, tokenizer: Tokenizer, prompt: list[int]) -> None:
        self._tokenizer = tokenizer
        # A character has at most four bytes, so one of these tails starts on a character's border.
        tails = (prompt[-length:] for length in range(1, 5))
        self._context = next((tail for tail in tails if REPLACEMENT not in self._decode(tail)), [])
        self._pending: list[int] = []
        self._given = 0

    def push(self, token: int) -> str:
        """The characters that this token completes."""
        self._pending.append(token)
        text = self._after_context(self._pending)
        whole = text.rstrip(REPLACEMENT)
        new = whole[self._given :]
        if whole == text:
            self._context, self._pending, self._given = self._pending, [], 0
        else:
            self._given += len(new)
        return new

    def preview(self, token: int) -> str:
        """How a candidate for the next token reads in logprobs. A part of a character reads as nothing."""
        return self._after_context([*self._pending, token]).rstrip(REPLACEMENT)[self._given :]

    def _after_context(self, tokens: list[int]) -> str:
        before, text = self._decode(self._context), self._decode(self._context + tokens)
        # One stray byte makes SentencePiece decoders replace the bytes before it too.
        return text[len(before) :] if text.startswith(before) else self._decode(tokens)

    def _decode(self, tokens: list[int]) -> str:
        return str(self._tokenizer.decode(tokens, skip_special_tokens=False))


class StopFilter:
    """Passes text on up to the first stop string, and holds back what may turn out to begin one."""

    def __init__(self, stops: list[str]) -> None:
        self._stops = stops
        self._reach = max(map(len, stops), default=1) - 1
        self.held = ""
        self.matched: str | None = None

    def push(self, new: str, *, may_stop: bool = True) -> str:
        """The text that is now safe to send. Until `may_stop`, a stop string is text like any other."""
        text = self.held + new
        starts = {stop: text.find(stop, max(len(self.held) - len(stop) + 1, 0)) for stop in self._stops}
        found = [stop for stop, start in starts.items() if start >= 0]
        if may_stop and found:
            self.matched = min(found, key=lambda stop: starts[stop] + len(stop))
            self.held = ""
            return text[: starts[self.matched]]
        safe = max(len(text) - self._reach, 0)
        self.held = text[safe:]
        return text[:safe]
