"""An adapter without a vocabulary is given its base's tokenizer files, which may override its own settings."""

from typing import Any

from quantizer.checkpoint.repo import LARGEST_SMALL_FILE, Repo

VOCABULARIES = {"tokenizer.json", "tokenizer.model", "vocab.json"}
TEMPLATE_FILES = "chat_template.j*"
SPECIAL_TOKENS = "special_tokens_map.json"


def has_inline_template(adapter: Repo, base: Repo) -> bool:
    """Whether its tokenizer_config.json has a chat template that the base's file would override."""
    if adapter.output_version < 3 or not _inherits(adapter, base, "chat_template.jinja"):
        return False
    return bool(_read(adapter, "tokenizer_config.json").get("chat_template"))


def has_inline_end_token(adapter: Repo, base: Repo) -> bool:
    """Whether its tokenizer_config.json has an end token that the base's special tokens would override."""
    if adapter.output_version < 4 or not _inherits(adapter, base, SPECIAL_TOKENS):
        return False
    settings = _read(adapter, "tokenizer_config.json")
    if "added_tokens_decoder" in settings:  # With this, transformers does not read the special tokens' file.
        return False
    return _end_token(settings) not in (None, _end_token(_read(base, SPECIAL_TOKENS)))


def _inherits(adapter: Repo, base: Repo, name: str) -> bool:
    own, theirs = ({file.name for file in repo.copied_files} for repo in (adapter, base))
    return name in theirs and own.isdisjoint({*VOCABULARIES, name})


def _read(repo: Repo, name: str) -> dict[str, Any]:
    file = next((file for file in repo.copied_files if file.name == name), None)
    return repo.read_json(file, LARGEST_SMALL_FILE) if file else {}


def _end_token(settings: dict[str, Any]) -> object:
    token = settings.get("eos_token")
    return token.get("content") if isinstance(token, dict) else token
