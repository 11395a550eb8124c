"""Open a chat with a stored submission. Needs the database and the artifact's tokenizer, but no cluster API."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import sqlalchemy as sa

from modelyard.chat.members import Members, draw_order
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
from modelyard.measure.safety.minimum import who_replies
from modelyard.settings.schema import RewardEndpoint
from modelyard.submissions.intake.admission import LOGPROB
from modelyard.submissions.status import SERVING, NotFound, Status
from modelyard.submissions.submissions import Scorer, load, members_of

if TYPE_CHECKING:
    from aiohttp import ClientSession


class NotServing(Conflict):
    """The submission exists, and has no service to talk to."""


@dataclass(frozen=True)
class UserChat:
    submission_id: str
    member_id: str | None
    """The member that was drawn, if it is a blend."""
    chat: Chat


@dataclass(frozen=True)
class Chats:
    database: Database
    connections: Connections
    reward_endpoints: Mapping[str, RewardEndpoint]

    def open(self, submission_id: str, statuses: Collection[Status] = SERVING) -> Members:
        """For our own checks, so a blend needs all of its members."""
        weights = members_of(self._row(submission_id, statuses))
        return Members(weights, {member: self.open_model(member, statuses) for member in weights})

    def open_for_battle(self, submission_id: str, minimum: float | None) -> Members:
        """A blend needs all of its members here too, but one below the minimum does not reply."""
        members = self.open(submission_id)
        return Members(self._replying(members.weights, minimum), members.chats)

    def open_model(self, submission_id: str, statuses: Collection[Status] = SERVING) -> Chat:
        return self.build(self.source(submission_id, statuses))

    def open_for_user(self, name_or_id: str, minimum: float | None) -> UserChat:
        """Unlike our own checks, a user's chat may go by a name, is subject to the minimum, and counts as use.

        A blend answers for as long as one of its members serves.
        """
        submission_id = names.resolve(self.database, name_or_id, minimum)
        member = draw_order(self._replying(members_of(self._row(submission_id, SERVING)), minimum))[0]
        chat = self.open_model(member)
        activity.note_chat(self.database, submission_id)
        return UserChat(submission_id, None if member == submission_id else member, chat)

    def _replying(self, weights: Mapping[str, float], minimum: float | None) -> Mapping[str, float]:
        """All of them if none serves, so that opening one says why."""
        if len(weights) == 1:
            return weights
        stored = [load(self.database, member) for member in weights]
        scores = {each.submission_id: each.family_friendly_score for each in stored if each.status in SERVING}
        return {member: weights[member] for member in who_replies(scores, minimum)} or weights

    def source(self, submission_id: str, statuses: Collection[Status] = SERVING) -> ChatSource:
        if (row := self._row(submission_id, statuses)).submissions:
            raise NotServing(
                f"{submission_id} answers through its members. Redeploy them: {', '.join(row.submissions)}."
            )
        return ChatSource.of(row)

    def _row(self, submission_id: str, statuses: Collection[Status]) -> sa.Row[*tuple[Any, ...]]:
        with self.database.read() as connection:
            row = connection.execute(SOURCES.where(submissions.c.submission_id == submission_id)).first()
        if row is None:
            raise NotFound(submission_id)
        if row.status not in statuses:
            stopped = row.status in (Status.INACTIVE, Status.FAILED)
            remedy = f" Run `modelyard redeploy {submission_id}`." if stopped else ""
            raise NotServing(f"{submission_id} is {row.status}, and only a deployed model can chat.{remedy}")
        return row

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
