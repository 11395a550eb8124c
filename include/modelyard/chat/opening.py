"""Open a chat with a stored submission. Needs the database and the artifact's tokenizer, but no cluster API."""

from datetime import datetime

from modelyard.artifacts import references
from modelyard.chat.path import Chat
from modelyard.chat.rewards import ClassifierReward
from modelyard.chat.tokenizer import load_tokenizer
from modelyard.db.database import Database
from modelyard.endpoint import Endpoint
from modelyard.errors import BadInput, Conflict, NonRetryableError
from modelyard.installation import Installation
from modelyard.lifecycle import activity, names
from modelyard.measure.safety.minimum import meets_minimum
from modelyard.services import uses
from modelyard.services.uses import Purpose
from modelyard.submissions import submissions
from modelyard.submissions.intake.admission import LOGPROB
from modelyard.submissions.status import SERVING, Status
from modelyard.submissions.submissions import Scorer, StoredSubmission


class NotServing(Conflict):
    """The submission exists, and has no service to talk to."""


def serving_since(database: Database, minimum: float | None) -> dict[str, datetime]:
    """The ids and promoted names that a user can chat with."""
    serving = {each.submission_id: each for each in submissions.load_all(database, SERVING)}
    ids = {
        key: each.status_at
        for key, each in serving.items()
        if meets_minimum(each.family_friendly_score, minimum)
    }
    return ids | {each.name: each.at for each in names.all_names(database) if each.submission_id in serving}


def open_for_user(installation: Installation, name_or_id: str) -> Chat:
    """Unlike our own checks, a user's chat may go by a name, is subject to the minimum, and counts as use."""
    submission_id = names.resolve(
        installation.database, name_or_id, installation.settings.family_friendly.minimum
    )
    chat = open_chat(installation, submission_id)
    activity.note_chat(installation.database, submission_id)
    return chat


def open_chat(installation: Installation, submission_id: str) -> Chat:
    stored = submissions.load(installation.database, submission_id)
    if stored.status not in SERVING:
        stopped = stored.status in (Status.INACTIVE, Status.FAILED)
        remedy = f" Run `modelyard redeploy {submission_id}`." if stopped else ""
        raise NotServing(f"{submission_id} is {stored.status}, and only a deployed model can chat.{remedy}")
    return build_chat(installation, stored)


def build_chat(installation: Installation, stored: StoredSubmission) -> Chat:
    if not stored.endpoint:
        raise NotServing(f"{stored.submission_id} has no service. Redeploy it.")
    artifact = references.placement(installation.database, stored.submission_id, stored.targets[0]).uri
    return Chat(
        Endpoint(stored.endpoint, stored.service_name, installation.connections.service_headers),
        load_tokenizer(artifact, s3_client=installation.connections.s3_for(artifact)),
        stored.generation_params,
        stored.formatter,
        _reward(installation, stored),
    )


def _reward(installation: Installation, stored: StoredSubmission) -> ClassifierReward | None:
    reward = stored.pins.reward
    if isinstance(reward, Scorer):
        found = uses.active(installation.database, stored.submission_id, [Purpose.REWARD])
        if not found or not (url := found[0].url):
            raise NotServing(f"The reward model of {stored.submission_id} has no service. Redeploy it.")
        name = found[0].service_name
        tokenizer = load_tokenizer(
            reward.model,
            revision=reward.revision,
            s3_client=installation.connections.s3_for(reward.model),
            token=installation.connections.hub_token,
        )
        return ClassifierReward(Endpoint(url, name, installation.connections.service_headers), tokenizer)
    if reward == LOGPROB:
        return None
    if not (configured := installation.settings.reward_endpoints.get(reward)):
        raise NonRetryableError(
            f"{stored.submission_id} needs reward_endpoints.{reward}. Put it back in the settings."
        )
    try:
        return ClassifierReward(configured.endpoint(reward))
    except BadInput as error:  # A mistake in the settings, not in the request.
        raise NonRetryableError(str(error)) from None
