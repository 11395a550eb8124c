"""Whether full weights hold the adapter that lies beside them, or are only a copy of its base."""

import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING

from quantizer.checkpoint import copies, families
from quantizer.checkpoint.assembly import whole_model
from quantizer.checkpoint.headers import FLOATS
from quantizer.checkpoint.lora.merged import Merged
from quantizer.checkpoint.opening import open_base
from quantizer.checkpoint.repo import ADAPTER_CONFIG, Repo, open_repo
from quantizer.checkpoint.weights import Weight
from quantizer.errors import BadInput, QuantizerError, explained_os_errors
from quantizer.families.family import place_of

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

# Several, since a module that training never reached is the same after a merge.
SAMPLED_MATRICES = 8
NOT_COMPARED = (
    "Not merged: the full weights beside it were used, and could not be compared with its base. If they are only "
    "a copy of that, this is not the fine-tune: put the adapter in a place of its own, and name that."
)


def check_unused_adapter(
    repo: Repo,
    *,
    s3_client: "S3Client | None" = None,
    token: str | None = None,
    admit_base: Callable[[str], object] | None = None,
) -> dict[str, str]:
    """Refuses a copy of the base. Where that cannot be told it returns a note, since most such uploads are merged."""
    if not repo.has_unused_adapter:
        return {}
    opened = functools.partial(open_repo, s3_client=s3_client, token=token)
    try:
        with explained_os_errors():
            adapter = Repo(repo.source, repo.files, only_adapter=True)
            base = open_base(adapter, opened, admit_base)
            pairs = _sampled_pairs(repo, adapter, base)
            if not all(copies.starts_as(weight, original) for weight, original in pairs):
                return {}
    except QuantizerError:
        pairs = []
    if not pairs:
        return {ADAPTER_CONFIG: NOT_COMPARED}
    raise BadInput(
        f"{repo.source} holds an adapter, and full weights that are only a copy of its base {base.source}: "
        f"{pairs[0][0].name}, for one, is unchanged. Merge the adapter, or put it in a place of its own and name that."
    )


def _sampled_pairs(repo: Repo, adapter: Repo, base: Repo) -> list[tuple[Weight, Weight]]:
    """Matrices that the adapter has factors for, from the full weights and from the base."""
    if repo.is_pickled or base.is_pickled:  # These would have to be downloaded whole.
        return []
    full, originals = whole_model(repo), whole_model(base).weights
    trained = [
        name
        for name, weight in Merged(full.weights, full.config, adapter).weights.items()
        if weight.update and not families.is_in_tower(full.config, name)
        if name in originals and originals[name].dtype in FLOATS
    ]
    # A copy's embeddings may have been resized for the adapter's tokens.
    names = sorted(filter(place_of, trained)) or trained
    step = math.ceil(len(names) / SAMPLED_MATRICES) or 1
    return [(full.weights[name], originals[name]) for name in names[::step]]
