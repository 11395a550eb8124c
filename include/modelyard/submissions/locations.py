"""Where a model or a text can be: on the Hub, in a folder, or under an S3 prefix."""

import os
import re
from pathlib import Path
from urllib.parse import unquote

CONTROL = re.compile(r"[\x00-\x1f\x7f]")
BACKSLASH_HINT = r"Write a path with /: in double quotes, \n and \t are a line break and a tab."

_PART = r"[A-Za-z0-9_](?:[A-Za-z0-9_.-]{0,94}[A-Za-z0-9_])?"
_REPO = re.compile(rf"(?:{_PART}/)?{_PART}")
_HUB_URL = re.compile(r"(?:(?:https?://)?(?:www\.)?(?:huggingface|hf)\.co/|hf://)([^?#]*).*", re.IGNORECASE)
_PATH_STARTS = ("/", "./", "../", "~")
_NOT_RELATIVE = re.compile(r"[/~]|\$[\w{]|%\w+%|[\w+]+:/")
_MISTAKES = {
    r"[A-Za-z]:[\\/]|\\\\": "is a Windows path. Write it as this machine knows it, such as /mnt/c/models",
    r"\$[\w{}]+|%\w+%": "starts with a variable, which nothing fills in. Write the path out, or start with ~",
    r"[\w+]+:/+": "should be a folder or an s3:// prefix",
}


def is_hub_repo(location: str) -> bool:
    return not location[:7].lower().startswith(("s3:/", "file://", *_PATH_STARTS))


def beside(folder: Path, location: str, *, bare: bool = True) -> str | None:
    """A relative path, as seen from `folder`. Where a `bare` name would be a Hub repo, it starts with a dot."""
    path = location.strip().replace("\\", "/")
    is_relative = path and not _NOT_RELATIVE.match(path) if bare else path.startswith(("./", "../"))
    return str(folder / path) if is_relative else None


def split_hub_url(text: str) -> tuple[str, str | None]:
    """Take the repo, and the revision if it names one, from a URL copied out of a browser."""
    if not (url := _HUB_URL.fullmatch(text)):
        return text, None
    parts = url[1].strip("/").split("/")
    if parts[0] in ("datasets", "spaces", "collections", "papers"):
        raise ValueError(f"this URL leads to one of the Hub's {parts[0]}. Give a model's page.")
    repo, rest = "/".join(parts[:2]).removesuffix(".git"), parts[2:]
    if len(rest) < 2 or rest[0] not in ("tree", "blob", "resolve", "commit"):
        return repo, None
    length = 3 if rest[1] == "refs" else 1
    if rest[0] == "tree" and rest[1 + length :]:
        raise ValueError("this URL leads to a subfolder. A model has to be at the top of its repo.")
    return repo, unquote("/".join(rest[1 : 1 + length]))


def clean_repo(text: str) -> str:
    if not is_hub_repo(text):
        return clean_path(text)
    if not _REPO.fullmatch(repo := text.rstrip("/")):
        raise ValueError(
            f"{text[:100]!r} is not a Hub repo ('owner/name'), an s3:// prefix "
            "or a folder (which starts with '/' or './')."
        )
    return repo


def clean_path(text: str) -> str:
    text = text.strip().removeprefix("file://")
    if text[:5].lower() == "s3://":
        parts = text[5:].rstrip("/").split("/")
        if {"", ".", ".."} & set(parts):
            raise ValueError(f"{text[:100]!r} should look like 's3://bucket/prefix', with no '..' or '//'.")
        return "s3://" + "/".join(parts)
    for start, mistake in _MISTAKES.items():
        if found := re.match(start, text):  # Only the start is repeated: a URL may hold a login.
            raise ValueError(f"{found[0]}... {mistake}.")
    if CONTROL.search(text):
        raise ValueError(f"should be a path with no control characters. {BACKSLASH_HINT}")
    try:
        return os.path.normpath(Path(text).expanduser().absolute())
    except RuntimeError:
        raise ValueError(f"{text[:100]!r} starts with the home of a user who does not exist.") from None
