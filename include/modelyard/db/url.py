"""Read a database's URL, so that no part of its password is taken for something that is safe to print."""

import contextlib
import re

import sqlalchemy as sa

from modelyard.errors import BadInput


def parse_url(text: str, name: str = "database_url") -> sa.URL:
    """`name` is the setting or the option that gave it. No message quotes the text."""
    # SQLAlchemy ends the login at the first @ after a colon, wherever that stands.
    if text.startswith("postgres") and re.search(r":.*@.*@|\?\w+=.*@", text.partition("://")[2], re.DOTALL):
        raise BadInput(f"{name} is ambiguous. In its password and its options, write @ as %40 and ? as %3F.")
    with contextlib.suppress(sa.exc.ArgumentError, ValueError):
        url = sa.make_url(text)
        is_file = url.get_backend_name() == "sqlite" and url.database and not (url.username or url.host)
        if is_file or url.get_backend_name() in ("postgres", "postgresql"):
            return url
    raise BadInput(f"{name} should look like postgresql://user@host/name or sqlite:////path/to/file.")
