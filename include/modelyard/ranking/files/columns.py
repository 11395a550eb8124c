"""Which columns of a file hold the parts of a battle. The names are ours, and those of LMSYS and LMArena."""

import re
from collections.abc import Sequence

from quantizer.text.tables import normal

MODELS = ("model_a", "model_b")
COLUMNS = (*MODELS, "winner")
ID_COLUMN = "battle_id"
FLAGS = ("winner_model_a", "winner_model_b", "winner_tie")
"""These may stand in for `winner`: one of them is 1, and the others are 0."""
CONVERSATION = (
    *("conversation_id", "conv_id", "convo_id", "chat_id", "thread_id", "dialogue_id", "dialog_id"),
    *("question_id", "qid", "prompt_id", "evaluation_session_id", "session_id", "session"),
)
USER = (
    *("user_id", "user", "user_name", "user_hash"),
    *(
        person + ending
        for person in ("judge", "voter", "annotator", "rater", "labeler", "labeller", "reviewer", "worker")
        for ending in ("", "_hash", "_id", "_name")
    ),
)
TIME = (
    *("tstamp", "timestamp", "voted_at", "vote_time", "created_at", "submitted_at", "created"),
    *("date_time", "ts", "time", "vote_date", "date", "day"),
)
"""When the vote was cast. Other times, such as `exported_at`, may change from one export to the next."""

_SEPARATORS = re.compile(r"[\W_]+")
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
        self.conversation, self.user, self.time = map(self._however_spelt, (CONVERSATION, USER, TIME))
        has_flags = self.winner is None and {*FLAGS[:2]} <= {*names}
        self.flags = {name: names.index(name) for name in FLAGS if has_flags and name in names}
        used = (*COLUMNS, ID_COLUMN, *self.flags, *_ROW_NUMBER)
        self.others = sorted((name, at) for at, name in enumerate(names) if name not in used)

    def _first(self, name: str) -> int | None:
        return self.names.index(name) if name in self.names else None

    def _however_spelt(self, wanted: Sequence[str]) -> int | None:
        """The first of `wanted` that is there. `userId`, `User ID` and `user.id` are all `user_id`."""
        names = [_SEPARATORS.sub("", name) for name in self.names]
        joined = (name.replace("_", "") for name in wanted)
        return next((names.index(name) for name in joined if name in names), None)

    def flagged_winner(self, values: Sequence[object]) -> str:
        """Empty unless exactly one flag is set, and the others are clear."""
        cells = {name: str(values[at] or "").strip().lower() for name, at in self.flags.items()}
        raised = [name for name, cell in cells.items() if not _CLEAR.fullmatch(cell)]
        return (
            raised[0].removeprefix("winner_") if len(raised) == 1 and _SET.fullmatch(cells[raised[0]]) else ""
        )
