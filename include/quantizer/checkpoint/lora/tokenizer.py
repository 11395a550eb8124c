"""An adapter without a vocabulary is given its base's tokenizer files, which may override its own settings."""

from typing import Any

from quantizer.checkpoint.repo import LARGEST_SMALL_FILE, Repo
from quantizer.fixes import Fix

VOCABULARIES = {"tokenizer.json", "tokenizer.model", "vocab.json"}
TEMPLATE_FILES = "chat_template.j*"
SPECIAL_TOKENS = "special_tokens_map.json"


def overriding_files_of(base: Repo, adapter: Repo) -> dict[Fix, str]:
    """Patterns for the base's files that have to be left out, by the fix that does so."""
    cases = {
        Fix.INLINE_TEMPLATE: (_has_inline_template, TEMPLATE_FILES),
        Fix.INLINE_END_TOKEN: (_has_inline_end_token, SPECIAL_TOKENS),
    }
    return {fix: files for fix, (has, files) in cases.items() if adapter.applies(fix) and has(adapter, base)}


def _has_inline_template(adapter: Repo, base: Repo) -> bool:
    """Whether its tokenizer_config.json has a chat template that the base's file would override."""
    if not _inherits(adapter, base, "chat_template.jinja"):
        return False
    return bool(_read(adapter, "tokenizer_config.json").get("chat_template"))


def _has_inline_end_token(adapter: Repo, base: Repo) -> bool:
    """Whether its tokenizer_config.json has an end token that the base's special tokens would override."""
    if not _inherits(adapter, base, SPECIAL_TOKENS):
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
