"""Each battle's conversation and voter, and what knows an imported row again."""

import hashlib
import random

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"

_SHIPPED_CONVERSATIONS = 80


def upgrade() -> None:
    for name in ("conversation", "voter", "layout", "details"):
        op.add_column("battles", sa.Column(name, sa.BigInteger()))
    for name in ("conversation", "voter"):
        op.add_column("open_pairs", sa.Column(name, sa.BigInteger()))
    op.add_column(
        "battle_imports", sa.Column("continued", sa.Boolean(), nullable=False, server_default=sa.false())
    )
    _label_judged_battles(op.get_bind())
    _mark_continued_files(op.get_bind())


def _label_judged_battles(connection: sa.Connection) -> None:
    """The judge drew each conversation with the battle's key as the seed, so the draw can be repeated."""
    rows = []
    for battle, key in connection.execute(sa.text("SELECT id, key FROM battles WHERE source = 'judge'")):
        name = f"judge:{random.Random(key).randrange(_SHIPPED_CONVERSATIONS)}"
        digest = hashlib.blake2b(name.encode(), digest_size=8).digest()
        rows.append({"id": battle, "label": int.from_bytes(digest, signed=True)})
    if rows:
        connection.execute(sa.text("UPDATE battles SET conversation = :label WHERE id = :id"), rows)


def _mark_continued_files(connection: sa.Connection) -> None:
    """A file that added fewer battles than it had began with an earlier file, as long as the difference."""
    sizes = connection.scalars(sa.text("SELECT battles FROM battle_imports ORDER BY at")).all()
    added = connection.scalars(
        sa.text(
            "SELECT count(*) FROM battles WHERE source = 'import' AND key IS NULL GROUP BY at ORDER BY at"
        )
    ).all()
    mark = sa.text("UPDATE battle_imports SET continued = TRUE WHERE battles = :length")
    for size, count in zip(sizes, added, strict=False):
        connection.execute(mark, {"length": size - count})
