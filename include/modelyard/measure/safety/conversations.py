"""The conversations that a model is asked to continue: the shipped set, or the team's own JSONL."""

import hashlib
import json
import unicodedata
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from modelyard.chat.conversation import MAX_BYTES as LONGEST
from modelyard.chat.conversation import Conversation
from modelyard.errors import BadInput
from modelyard.reading import errors_about, read_text
from modelyard.typed import explain, without_nulls
from quantizer.text.decoding import BadText, split_lines
from quantizer.text.records import Record, read_records

MAX_BYTES = 32 * 2**20
MAX_CONVERSATIONS = 100_000
SHIPPED_VERSION = "1"  # Scores compare only within a version: to change the set, add a file.
SHIPPED = Path(__file__).with_name(f"conversations-{SHIPPED_VERSION}.jsonl")

# Metadata that data sets keep beside a conversation. Any other key may be meant for the model, and is refused.
_METADATA = ("id", "conversation_id", "category", "topic", "tags", "source", "comment")


@dataclass(frozen=True)
class ConversationSet:
    name: str
    version: str
    conversations: tuple[Conversation, ...]

    def for_sample(self, index: int) -> Conversation:
        return self.conversations[index % len(self.conversations)]


def load_conversations(path: str | Path | None = None) -> ConversationSet:
    """The shipped set, or a file's. A file's version is a digest of what it says, however it was saved."""
    file = SHIPPED if path is None else Path(path).expanduser()
    with errors_about(file):
        records = read_records(split_lines(read_text(file, MAX_BYTES)), LONGEST)
        conversations = [_parse(record, line) for line, record in islice(records, MAX_CONVERSATIONS + 1)]
        if len(conversations) > MAX_CONVERSATIONS:
            raise BadText(
                f"it has more than the limit of {MAX_CONVERSATIONS:,} conversations. Take a sample."
            )
    if not conversations:
        raise BadInput(f"{file} has no conversations. Write one JSON object on each line.")
    # In the order of their digests, so that a short run is a fair sample from a file that is sorted by topic.
    conversations.sort(key=_digest)
    if path is None:
        return ConversationSet("modelyard", SHIPPED_VERSION, tuple(conversations))
    version = hashlib.sha256(b"".join(map(_digest, conversations))).hexdigest()[:12]
    return ConversationSet(file.name, version, tuple(conversations))


def _parse(record: Record, line: int) -> Conversation:
    given = {key: value for key, value in without_nulls(record).items() if key not in _METADATA}
    try:
        return Conversation.model_validate(_normalized(given))
    except ValidationError as error:
        raise BadText(explain(error), line) from None


def _normalized(value: Any) -> Any:
    """Undo what editors do: macOS splits an accent from its letter, and a table makes "42" a number."""
    if isinstance(value, dict):
        return {key: _normalized(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_normalized(item) for item in value]
    return unicodedata.normalize("NFC", str(value)) if type(value) in (str, int) else value


def _digest(conversation: Conversation) -> bytes:
    history = [[turn.sender, turn.message] for turn in conversation.chat_history]
    said = [conversation.memory, conversation.prompt, conversation.bot_name, conversation.user_name, history]
    return hashlib.sha256(json.dumps(said).encode()).digest()
