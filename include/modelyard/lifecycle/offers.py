"""The operations that would be accepted for a submission now, and would change it. Pages offer these alone.

It holds no rule of its own: each is the one by which the operation is carried out.
"""

from modelyard.db.database import Database
from modelyard.errors import BadInput
from modelyard.lifecycle import blends
from modelyard.lifecycle.operations import ADDS_TARGET_FROM, REDEPLOYS_FROM, SCALES_FROM, STOPS
from modelyard.lifecycle.protections import BY_HAND, ends_by_hand
from modelyard.lifecycle.requests import Action
from modelyard.lifecycle.stopping import STOPS_FROM
from modelyard.settings.schema import Settings
from modelyard.submissions import submissions
from modelyard.submissions.intake import sizing
from modelyard.submissions.record import Record
from modelyard.submissions.status import SERVING, Status, protection_prevents

PROTECT, UNPROTECT = "protect", "unprotect"


def operations(database: Database, settings: Settings, record: Record) -> list[str]:
    """By the last word of their routes, the mildest first."""
    status, held = Status(record.status), record.protections
    is_accepted = {
        Action.REDEPLOY: _redeploys(database, settings, record),
        Action.SCALE: status in SCALES_FROM and not record.submissions,
        Action.ADD_TARGET: bool(targets_to_add(database, settings, record)),
        PROTECT: status in SERVING and all(each.holder != BY_HAND for each in held),
        UNPROTECT: any(ends_by_hand(each.holder, each.until) for each in held),
        Action.DEACTIVATE: _stops(record, Action.DEACTIVATE),
        Action.TEARDOWN: _stops(record, Action.TEARDOWN),
        Action.CANCEL: _stops(record, Action.CANCEL),
    }
    return [str(operation) for operation, accepted in is_accepted.items() if accepted]


def targets_to_add(database: Database, settings: Settings, record: Record) -> list[str]:
    """The pools that it fits and has no profile on, but for the one that serves it."""
    if record.status not in ADDS_TARGET_FROM or record.submissions:
        return []
    stored = submissions.load_model(database, record.submission_id)

    def fits(pool: str) -> bool:
        try:
            sizing.place(settings, stored.pins, stored.quantization, stored.generation_params, pool)
        except BadInput:
            return False
        return True

    done = {stored.targets[0], *record.newest_profiles}
    return [pool for pool in settings.pools if pool not in done and (pool in stored.targets or fits(pool))]


def _stops(record: Record, action: Action) -> bool:
    old, (new, _) = Status(record.status), STOPS[action]
    return old in STOPS_FROM[new] and not (record.protections and protection_prevents(old, new))


def _redeploys(database: Database, settings: Settings, record: Record) -> bool:
    """A serving model that is unhealthy gets its lost services back."""
    if record.status not in REDEPLOYS_FROM:
        return record.unhealthy_since is not None
    with database.read() as connection:
        minimum = settings.family_friendly.minimum
        return not blends.why_not_redeployable(connection, record.submission_id, minimum)
