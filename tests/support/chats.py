"""Conversations, and a chat with a tiny tokenizer."""

import functools
import tempfile
from pathlib import Path

from modelyard.chat.conversation import Conversation
from modelyard.chat.path import Chat
from modelyard.chat.tokenizer import load_tokenizer
from modelyard.submissions.formatter import Formatter
from modelyard.submissions.schema import GenerationParams
from tests.support.models import write_tokenizer


@functools.cache
def tiny_tokenizer(chat_template=True, adds=None, added=()):
    """`adds` is a post-processor's template, such as "<|im_start|> $A". `added` tokens are not special."""
    from tokenizers import Tokenizer, processors

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_tokenizer(folder)
        if isinstance(chat_template, str):
            (folder / "chat_template.jinja").write_text(chat_template)
        elif not chat_template:
            (folder / "chat_template.jinja").unlink()
        if adds:
            backend = Tokenizer.from_file(str(folder / "tokenizer.json"))
            special = [("<|im_start|>", 1), ("<|im_end|>", 2)]
            backend.post_processor = processors.TemplateProcessing(single=adds, special_tokens=special)
            backend.save(str(folder / "tokenizer.json"))
        if added:
            backend = Tokenizer.from_file(str(folder / "tokenizer.json"))
            backend.add_tokens(list(added))
            backend.save(str(folder / "tokenizer.json"))
        return load_tokenizer(folder)


def conversation(*messages, **fields):
    """Ava and Sam take turns, and Sam speaks last."""
    senders = ("Ava", "Sam")
    history = [
        {"sender": senders[(len(messages) - place) % 2], "message": text}
        for place, text in enumerate(messages)
    ]
    return Conversation(**{"bot_name": "Ava", "user_name": "Sam", "chat_history": history} | fields)


def chat_at(endpoint, reward=None, **params):
    return Chat(endpoint, tiny_tokenizer(), GenerationParams(**params), Formatter(), reward)
