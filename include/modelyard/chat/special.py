"""Keep what people write from becoming a tokenizer's special tokens, such as the end of a turn."""

import itertools
import re
from typing import TYPE_CHECKING

from modelyard.chat.reasoning import TAGS

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

TOKEN_BREAK = "\uffff"  # A noncharacter: Unicode keeps it for a program's own use.
_TAG = re.compile(r"[^\w\s].+")  # Other added tokens are words or runs of spaces.


class SpecialTokens:
    """`escape` puts a break inside each special token's text, and `encode` lets no token span a break."""

    def __init__(self, tokenizer: "PreTrainedTokenizerBase", template: str = "") -> None:
        """Reasoning tags count too, as do added tokens that `template` uses: not all are marked special."""
        self._tokenizer = tokenizer
        tokenizer("")  # Turns off any truncation and padding that tokenizer.json was saved with.
        self._backend = getattr(tokenizer, "backend_tokenizer", None)
        used = template + "".join([*TAGS, *TAGS.values()])
        added = tokenizer.added_tokens_decoder.values()
        marked = {token.content for token in added if token.special}
        tags = {token.content for token in added if _TAG.fullmatch(token.content) and token.content in used}
        self.pattern = _any_of(marked | tags)
        self.marked = sorted(marked)
        self._marked = _any_of(marked)

    def remove(self, text: str) -> str:
        """Without the tokens that a server leaves out by default."""
        return self._marked.sub("", text)

    def escape(self, text: str) -> str:
        return self.pattern.sub(lambda found: found[0][0] + TOKEN_BREAK + found[0][1:], without_breaks(text))

    def encode(self, text: str) -> list[int]:
        parts = text.split(TOKEN_BREAK)
        if self._backend:  # For a short prompt, transformers' wrapper would cost more than the tokenizing.
            pieces = [each.ids for each in self._backend.encode_batch_fast(parts, add_special_tokens=False)]
        else:
            pieces = self._tokenizer(parts, add_special_tokens=False, verbose=False)["input_ids"]
        return list(itertools.chain.from_iterable(pieces))

    def escape_for_server(self, text: str) -> str:
        """For text that a server will tokenize, and that therefore cannot carry a break."""
        return self.escape(text).replace(TOKEN_BREAK, " ")


def _any_of(spellings: set[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(re.escape, sorted(spellings, reverse=True))) or "(?!)")


def without_breaks(text: str) -> str:
    return text.replace(TOKEN_BREAK, "")
