"""Open a chat with a stored submission. Needs the database and the artifact's tokenizer, but no cluster API."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from modelyard.chat.path import Chat
from modelyard.chat.rewards import ClassifierReward
from modelyard.chat.sources import SOURCES, ChatSource
from modelyard.chat.tokenizer import load_tokenizer
from modelyard.connections import Connections
from modelyard.db.database import Database
from modelyard.db.tables import submissions
from modelyard.endpoint import Endpoint
from modelyard.errors import BadInput, Conflict, NonRetryableError
from modelyard.lifecycle import activity, names
from modelyard.settings.schema import RewardEndpoint
from modelyard.submissions.intake.admission import LOGPROB
from modelyard.submissions.status import SERVING, NotFound, Status
from modelyard.submissions.submissions import Scorer

if TYPE_CHECKING:
    from aiohttp import ClientSession


class NotServing(Conflict):
    """The submission exists, and has no service to talk to."""


@dataclass(frozen=True)
class Chats:
    database: Database
    connections: Connections
    reward_endpoints: Mapping[str, RewardEndpoint]

    def open(self, submission_id: str, statuses: Collection[Status] = SERVING) -> Chat:
        return self.build(self.source(submission_id, statuses))

    def open_for_user(self, name_or_id: str, minimum: float | None) -> Chat:
        """Unlike our own checks, a user's chat may go by a name, is subject to the minimum, and counts as use."""
        submission_id = names.resolve(self.database, name_or_id, minimum)
        chat = self.open(submission_id)
        activity.note_chat(self.database, submission_id)
        return chat

    def source(self, submission_id: str, statuses: Collection[Status] = SERVING) -> ChatSource:
        with self.database.read() as connection:
            row = connection.execute(SOURCES.where(submissions.c.submission_id == submission_id)).first()
        if row is None:
            raise NotFound(submission_id)
        if row.status not in statuses:
            stopped = row.status in (Status.INACTIVE, Status.FAILED)
            remedy = f" Run `modelyard redeploy {submission_id}`." if stopped else ""
            raise NotServing(f"{submission_id} is {row.status}, and only a deployed model can chat.{remedy}")
        return ChatSource.of(row)

    def build(self, source: ChatSource, session: "ClientSession | None" = None) -> Chat:
        """Reads tokenizers, but not the database."""
        if not source.url:
            raise NotServing(f"{source.submission_id} has no service. Redeploy it.")
        return Chat(
            Endpoint(source.url, source.service_name, self.connections.service_headers),
            load_tokenizer(source.artifact, s3_client=self.connections.s3_for(source.artifact)),
            source.generation_params,
            source.formatter,
            self._reward(source),
            session,
        )

    def _reward(self, source: ChatSource) -> ClassifierReward | None:
        reward = source.reward
        if isinstance(reward, Scorer):
            if not (source.reward_service and source.reward_url):
                raise NotServing(f"The reward model of {source.submission_id} has no service. Redeploy it.")
            tokenizer = load_tokenizer(
                reward.model,
                revision=reward.revision,
                s3_client=self.connections.s3_for(reward.model),
                token=self.connections.hub_token,
            )
            endpoint = Endpoint(source.reward_url, source.reward_service, self.connections.service_headers)
            return ClassifierReward(endpoint, tokenizer)
        if reward == LOGPROB:
            return None
        if not (configured := self.reward_endpoints.get(reward)):
            raise NonRetryableError(
                f"{source.submission_id} needs reward_endpoints.{reward}. Put it back in the settings."
            )
        try:
            return ClassifierReward(configured.endpoint(reward))
        except BadInput as error:  # A mistake in the settings, not in the request.
            raise NonRetryableError(str(error)) from None
