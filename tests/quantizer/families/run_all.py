"""Every family that transformers and vLLM share, through the whole pipeline: `make test-families`.

It writes the table in docs/families.md. Name some model_types to try only those.
"""

import sys
import tempfile
import traceback
from collections import defaultdict
from pathlib import Path

import transformers

from tests.quantizer.families.samples import IN_VLLM, generative_families
from tests.quantizer.families.trial import TOLERANCES, NoSample, try_family

PAGE = Path(__file__).parents[3] / "docs/families.md"
START, END = "<!-- written by make test-families -->\n", "<!-- end -->"
WANTED_SHARE = 0.95


def try_all(families):
    outcomes, unbuilt, failed = {}, [], []
    for family in families:
        with tempfile.TemporaryDirectory() as folder:
            try:
                outcomes[family] = try_family(Path(folder), family)
                print(family, outcomes[family], flush=True)
            except NoSample as error:
                unbuilt.append(family)
                print(family, "has no sample:", error, flush=True)
            except Exception:
                failed.append(family)
                print(family, "FAILED", traceback.format_exc(), flush=True)
    return outcomes, unbuilt, failed


def cell(outcome, scheme):
    if scheme in outcome.refusals:
        return "refused"
    return "experts kept" if scheme in outcome.kept_experts else "yes"


def names(families):
    return ", ".join(f"`{family}`" for family in families)


def table(outcomes, unbuilt, failed):
    built = len(outcomes) + len(failed)
    rows = defaultdict(list)
    for family, outcome in outcomes.items():
        rows[tuple(cell(outcome, scheme) for scheme in TOLERANCES)].append(family)
    counts = {scheme: sum(scheme in each.errors for each in outcomes.values()) for scheme in TOLERANCES}
    lines = [
        f"With transformers {transformers.__version__}, {built} families have a sample.\n",
        f"| `model_type` | {' | '.join(f'`{scheme}`' for scheme in TOLERANCES)} |",
        "|---|---|---|---|",
        f"| Quantized | {' | '.join(f'{count} ({count / built:.1%})' for count in counts.values())} |",
        *(f"| {names(rows[cells])} | {' | '.join(cells)} |" for cells in sorted(rows, reverse=True)),
        *([f"\nFailed: {names(failed)}."] if failed else []),
        *([f"\nNo sample could be built of {names(unbuilt)}, so they were not run."] if unbuilt else []),
    ]
    return "\n".join(lines) + "\n", {scheme: count / built for scheme, count in counts.items()}


def write_page(text):
    page = PAGE.read_text()
    PAGE.write_text(page[: page.index(START)] + START + text + page[page.index(END) :])


def main(chosen):
    outcomes, unbuilt, failed = try_all(chosen or generative_families(IN_VLLM))
    if chosen:
        return bool(failed)
    text, shares = table(outcomes, unbuilt, failed)
    write_page(text)
    print("Quantized:", shares, "Failed:", failed)
    return bool(failed) or min(shares.values()) < WANTED_SHARE


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
