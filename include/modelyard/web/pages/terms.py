"""What each heading of a table means. It shows on hover, on touch and from the keyboard."""

from markupsafe import Markup

_FRACTILE = "{}% of the requests took at most so many seconds."
MEANINGS = {
    "#": "The rank by rating within its group, whatever the filters.",
    "Rating": "From all battles, with its 95% interval. A lead of 100 points wins 64% of the time.",
    "Battles": "Votes between its reply and another model's.",
    "Won": "The share of its battles that it won. A tie is no win. Unlike the rating, it ignores who it met.",
    "Thumbs up": "The share of users' votes on its replies that were thumbs up.",
    "Family friendly": "The safety score: the share of its replies that the classifier did not flag.",
    "Benchmark": "The score on this public benchmark, with its standard error.",
    "Req/s": "Requests a second that one replica answers at the target's mean latency. "
    "A + means at least so many: the measured curve ends below the target.",
    "Size": "Its parameters, and how their weights are stored.",
    "GPU": "What one replica runs on.",
    "Cases passed": "The share that it passed of the cases named here, with its 95% interval.",
    "Baseline": "The model that answered the same cases, for comparison.",
    "At once": "How many requests were kept under way at the same time.",
    "Answered": "Requests a second that were answered with so many at once.",
    "Mean (s)": "The mean seconds from a request to the end of its reply.",
    **{f"p{share}": _FRACTILE.format(share) for share in (5, 50, 90, 95, 99)},
    "Samples": "How many requests or questions the figures rest on.",
    "Errors": "Requests that failed or timed out.",
    "Failures": "Requests that failed or timed out.",
    "Target": "The pool of GPUs that it is built for.",
    "Change": "In throughput since the profile before, at the target latency of that time.",
    "Shots": "Solved examples that each question's prompt begins with.",
    "Weight error": "How far a layer's quantized weights are from the original's, relative to their size.",
    "KL from the original": "How far its next-token probabilities are from the unquantized model's. 0 is the same.",
    "Top-1 agreement": "How often it finds the same next token likeliest as the unquantized model.",
    "Perplexity": "How surprised the model is by the test text. Lower is better.",
    "GPU-hours": "GPUs times the hours that they were held. A shared service's are divided among its users.",
    "Cost": "The GPU-hours at each pool's price_per_gpu_hour. It is unknown where a pool has none.",
    "Replicas": "Copies of the server that the load needs, with the 95% interval.",
    "Cost a month": "Of those replicas for 730 hours, at the pool's price.",
    "Req/s of one": "Requests a second that one replica answers within the latency, with the 95% interval.",
    "Stable": "The model that had the name before the canary began.",
    "Canary": "The model that is being tried on a share of the name's users.",
    "Users": "How many users the figure rests on, on the stable side and on the canary's.",
    "p": "The chance of so large a difference if the two models were equally good.",
    "May call": "The models and names that the key gives access to.",
    "Limit a minute": "The most requests that the key may send in a minute.",
    "Tokens in": "Tokens of the prompts that were sent with the key.",
    "Tokens out": "Tokens of the replies to them.",
    "Share of replies": "The chance that this member writes a reply of the blend.",
}


def term(text: str, meaning: str = "") -> Markup:
    """`meaning` is a key of `MEANINGS`, for a text that is none."""
    element = Markup('<span class="term" tabindex="0" aria-description="{}">{}</span>')
    return element.format(MEANINGS[meaning or text], text)
