"""Which columns of a file hold the parts of a battle. The names are ours, and those of LMSYS and LMArena."""

import re
from collections.abc import Sequence

from quantizer.text.tables import normal

MODELS = ("model_a", "model_b")
COLUMNS = (*MODELS, "winner")
ID_COLUMN = "battle_id"
FLAGS = ("winner_model_a", "winner_model_b", "winner_tie")
"""These may stand in for `winner`: one of them is 1, and the others are 0."""
CONVERSATION = ("conversation_id", "question_id", "prompt_id", "evaluation_session_id", "session_id")
USER = ("user_id", "user", "judge", "judge_hash", "voter", "voter_id", "annotator", "annotator_id")

_ROW_NUMBER = ("", "#", "index", "unnamed:_0", "_index_level_0_")  # Sorting changes it.
_SET = re.compile(r"true|1(?:[.,]0+)?(?:e\+0+)?")
_CLEAR = re.compile(r"|false|0(?:[.,]0+)?(?:e\+0+)?")


class Columns:
    """Positions in a header, or among the keys of an object. None where the column is absent."""

    def __init__(self, written: Sequence[str]) -> None:
        self.names = names = [normal(name) for name in written]
        self.model_a, self.model_b, self.winner, self.battle_id = (
            self._first(name) for name in (*COLUMNS, ID_COLUMN)
        )
        self.conversation, self.user = self._first(*CONVERSATION), self._first(*USER)
        has_flags = self.winner is None and {*FLAGS[:2]} <= {*names}
        self.flags = {name: names.index(name) for name in FLAGS if has_flags and name in names}
        used = (*COLUMNS, ID_COLUMN, *self.flags, *_ROW_NUMBER)
        self.others = sorted((name, at) for at, name in enumerate(names) if name not in used)

    def _first(self, *wanted: str) -> int | None:
        return next((self.names.index(name) for name in wanted if name in self.names), None)

    def flagged_winner(self, values: Sequence[object]) -> str:
        """Empty unless exactly one flag is set, and the others are clear."""
        cells = {name: str(values[at] or "").strip().lower() for name, at in self.flags.items()}
        raised = [name for name, cell in cells.items() if not _CLEAR.fullmatch(cell)]
        return (
            raised[0].removeprefix("winner_") if len(raised) == 1 and _SET.fullmatch(cells[raised[0]]) else ""
        )
