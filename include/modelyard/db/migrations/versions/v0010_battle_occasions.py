"""When an imported vote was cast, apart from the row's other cells."""

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    op.add_column("battles", sa.Column("occasion", sa.BigInteger()))
