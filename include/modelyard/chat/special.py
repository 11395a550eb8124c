"""Keep what people write from becoming a tokenizer's special tokens, such as the end of a turn."""

import re
from typing import TYPE_CHECKING

from modelyard.chat.reasoning import TAGS

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

TOKEN_BREAK = "\uffff"  # A noncharacter: Unicode keeps it for a program's own use.


class SpecialTokens:
    """`escape` puts a break inside each special token's text, and `encode` lets no token span a break."""

    def __init__(self, tokenizer: "PreTrainedTokenizerBase", template: str = "") -> None:
        """Reasoning tags count too, as do added tokens that `template` uses: not all are marked special."""
        self._tokenizer = tokenizer
        used = template + "".join([*TAGS, *TAGS.values()])
        spellings = {
            token.content
            for token in tokenizer.added_tokens_decoder.values()
            if token.special or (re.fullmatch(r"[^\w\s].+", token.content) and token.content in used)
        }
        self.pattern = re.compile("|".join(map(re.escape, sorted(spellings, reverse=True))) or "(?!)")

    def escape(self, text: str) -> str:
        return self.pattern.sub(lambda found: found[0][0] + TOKEN_BREAK + found[0][1:], without_breaks(text))

    def encode(self, text: str) -> list[int]:
        pieces = self._tokenizer(text.split(TOKEN_BREAK), add_special_tokens=False, verbose=False)
        return [token for piece in pieces["input_ids"] for token in piece]

    def escape_for_server(self, text: str) -> str:
        """For text that a server will tokenize, and that therefore cannot carry a break."""
        return self.escape(text).replace(TOKEN_BREAK, " ")


def without_breaks(text: str) -> str:
    return text.replace(TOKEN_BREAK, "")
