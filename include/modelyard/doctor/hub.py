"""Whether the Hub answers, and takes our token."""

import os
from collections.abc import Iterator

import httpx
from huggingface_hub import constants, get_token

from modelyard.findings import Finding, Status


def check_hub() -> Iterator[Finding]:
    if constants.HF_HUB_OFFLINE:
        detail = "HF_HUB_OFFLINE is set, so only cached repos can be submitted."
        yield Finding("hub", Status.SKIPPED, detail, "Unset it to use the Hub.")
        return
    endpoint, token = os.environ.get("HF_ENDPOINT", constants.ENDPOINT).rstrip("/"), get_token()
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    try:
        status = httpx.get(f"{endpoint}/api/whoami-v2", headers=headers, timeout=10).status_code
    except httpx.TransportError as error:
        remedy = "Check the network, HTTPS_PROXY and HF_ENDPOINT."
        yield Finding("hub", Status.FAILED, f"Cannot reach {endpoint}: {error}.", remedy)
    else:
        yield judge_answer(endpoint, status, has_token=bool(token))


def judge_answer(endpoint: str, status: int, *, has_token: bool) -> Finding:
    if status >= 500 or status == 429:
        return Finding("hub", Status.FAILED, f"{endpoint} answers {status}.", "Try again in a few minutes.")
    if not has_token:
        return Finding("hub", Status.OK, f"{endpoint} answers. Gated and private repos would need HF_TOKEN.")
    if status == 401:
        return Finding("hub", Status.FAILED, f"{endpoint} refuses the token.", "Put a valid one in HF_TOKEN.")
    if status == 200:
        return Finding("hub", Status.OK, f"{endpoint} takes the token.")
    return Finding(
        "hub", Status.OK, f"{endpoint} answers, but like a mirror does not check tokens ({status})."
    )
