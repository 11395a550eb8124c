"""Applications' keys for the gateway."""

from fastapi import APIRouter

from modelyard.gateway.routes import CurrentInstallation
from modelyard.traffic import keys
from modelyard.traffic.keys import KeyPage, NewKey, RevokedKey
from modelyard.traffic.requests import KeyRequest
from modelyard.web.dependencies import Limit, Offset

router = APIRouter(prefix="/api/keys", tags=["keys"])


@router.get("")
def list_keys(installation: CurrentInstallation, limit: Limit = 50, offset: Offset = 0) -> KeyPage:
    """Sorted by name, each with its counts."""
    return keys.page(installation.database, limit=limit, offset=offset)


@router.post("")
def add_key(installation: CurrentInstallation, body: KeyRequest) -> NewKey:
    """The answer is the only place that ever holds the key itself."""
    return keys.add(installation.database, body)


@router.post("/{name}/revoke")
def revoke_key(installation: CurrentInstallation, name: str) -> RevokedKey:
    return keys.revoke(installation.database, name)
