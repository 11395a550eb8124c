"""The records, as JSON."""

from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import BaseModel, Field

from modelyard.gateway.routes import CurrentInstallation, SubmissionId, possible_id
from modelyard.submissions.listing import count_records, list_records
from modelyard.submissions.record import Listed, Record
from modelyard.submissions.records import shown_record
from modelyard.submissions.tags import TagFilter
from modelyard.web.dependencies import Limit, Offset, StatusFilter

router = APIRouter(prefix="/api/submissions", tags=["submissions"])


class SubmissionPage(BaseModel):
    submissions: list[Listed]
    total: int | None = Field(description="Of all pages together. Null with `after`.")


@router.get("")
def list_submissions(
    installation: CurrentInstallation,
    tag: Annotated[TagFilter, Query(default_factory=list)],
    limit: Limit = 50,
    offset: Offset = 0,
    after: Annotated[
        str | None,
        Query(description="The last page's last id. Unlike `offset`, it holds when others arrive."),
    ] = None,
    status: StatusFilter = None,
) -> SubmissionPage:
    """Newest first, without the lists that a single record adds."""
    database, latency = installation.database, installation.settings.latency_target
    after = after and possible_id(after)
    return SubmissionPage(
        submissions=list_records(
            database, latency, limit=limit, offset=offset, after=after, status=status, tags=tag
        ),
        total=None if after else count_records(database, status=status, tags=tag),
    )


@router.get("/{submission_id}")
def get_submission(installation: CurrentInstallation, submission_id: SubmissionId) -> Record:
    """The record, as `modelyard show --json` prints it."""
    return shown_record(installation.database, submission_id, installation.settings)
