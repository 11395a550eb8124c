"""From the results of all families to the table in docs/families.md, and to what fails the run."""

import json
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

import torch
import transformers

from modelyard.submissions.intake.dimensions import cache_of, language_config
from quantizer.families.definition import auto_class
from quantizer.families.table import listed_family, relabelled
from tests.quantizer.families.samples import PARTICULARS
from tests.quantizer.families.trial import TOLERANCES, Outcome

PAGE = Path(__file__).parents[3] / "docs/families.md"
START, END = "<!-- written by make test-families -->\n", "<!-- end -->"
WANTED_SHARE = 0.95
LARGEST_SHARE_OF_BYTES = 3 / 4
# By model_type, where the default config is not of a published size. Nemotron 3 Nano has 128 experts, the default 8.
FULL_SIZES = {
    "nemotron_h": {"n_routed_experts": 128},
    "deepseek_ocr2_text": {"mlp_layer_types": ["dense", *["sparse"] * 31]},  # Its default has none.
}


@dataclass
class Result:
    family: str
    ours: Outcome
    in_vllm: dict[str, str | None]  # The problem of the sample and of each artifact.
    llm_compressor: str
    cache: tuple[int, int] | None  # The bytes of a token, as intake estimates them and as vLLM has them.

    @classmethod
    def read(cls, folder):
        ours, in_vllm, peer = (
            json.loads((folder / f"{name}.json").read_text())
            for name in ("outcome", "vllm", "llm-compressor")
        )
        cache = None
        if (file := folder / "vllm-cache.json").exists():
            estimate = cache_of(language_config(json.loads((folder / "source/config.json").read_text())))
            cache = estimate.bytes_per_token, json.loads(file.read_text())["bytes_per_token"]
        return cls(folder.name, Outcome(**ours), in_vllm, peer, cache)

    def cell(self, scheme):
        if self.ours.failure:
            return "fails"
        if scheme in self.ours.refusals:
            return "refused"
        return "experts kept" if scheme in self.ours.kept_experts else "yes"


def _built(results):
    return [each for each in results if not each.ours.no_sample]


def _counts(results):
    return Counter(scheme for each in results for scheme in each.ours.errors)


def share_at_full_size(name):
    """Of an 8-bit artifact's bytes in its source's, with the sizes of the family's default config."""
    config, stated = transformers.CONFIG_MAPPING[name](), {"model_type": name, "text_config": {}}
    family = listed_family(relabelled(stated) or stated)
    text = config.get_text_config()
    particulars = PARTICULARS.get(text.model_type, {})
    text.update({key: value for key, value in particulars.items() if getattr(text, key, None) is None})
    text.update(FULL_SIZES.get(text.model_type, {}))
    with torch.device("meta"):
        model = auto_class(config).from_config(config)
    parts = {*family.linear, *family.fused}
    quantized = sum(each.numel() for path, each in model.named_parameters() if family.part(path) in parts)
    return 1 - quantized / model.num_parameters() / 2


def faults(results):
    built = _built(results)
    for scheme in TOLERANCES:
        if (count := _counts(built)[scheme]) < WANTED_SHARE * len(built):
            yield f"{scheme} reaches only {count} of {len(built)} families."
    for each in built:
        if each.ours.failure:
            yield f"{each.family}: {each.ours.failure}"
        if each.cache and each.cache[0] < each.cache[1]:
            yield f"Intake allows {each.family} {each.cache[0]} bytes a token, and vLLM takes {each.cache[1]}."
        # In a sample with four experts, the tower and whatever else is kept can outweigh them.
        is_large = max(each.ours.shares.values(), default=0) >= LARGEST_SHARE_OF_BYTES
        if is_large and (share := share_at_full_size(each.family)) >= LARGEST_SHARE_OF_BYTES:
            yield f"{each.family} keeps {share:.0%} of its bytes at 8 bits."
        for scheme in TOLERANCES:
            if problem := each.in_vllm.get(scheme):
                yield f"vLLM loads {each.family}, but not as {scheme}: {problem}"


def _names(results):
    return ", ".join(f"`{each.family}`" for each in results)


def _table(built):
    rows = defaultdict(list)
    for each in built:
        rows[(*map(each.cell, TOLERANCES), each.llm_compressor)].append(each)
    counts = [
        *(_counts(built)[scheme] for scheme in TOLERANCES),
        sum(e.llm_compressor == "yes" for e in built),
    ]
    yield f"| `model_type` | {' | '.join(f'`{scheme}`' for scheme in TOLERANCES)} | llm-compressor |"
    yield "|---|---|---|---|---|"
    yield f"| **Quantized** | {' | '.join(f'**{count}** ({count / len(built):.1%})' for count in counts)} |"
    for cells in sorted(rows, reverse=True):
        yield f"| {_names(rows[cells])} | {' | '.join(cells)} |"


def write_page(results):
    built = _built(results)
    quantized = [each for each in built if each.ours.errors]
    unchecked = [each for each in quantized if each.in_vllm["source"]]
    loaded = sum(not any(each.in_vllm.values()) for each in quantized)
    paragraphs = [
        f"With transformers {transformers.__version__}, {len(built)} of the {len(results)} families have a sample. "
        f"These have none: {_names(each for each in results if each.ours.no_sample)}.",
        "\n".join(_table(built)),
        f"vLLM's loaders took every artifact of {loaded} families. They could not be tried on {len(unchecked)}, "
        f"whose unquantized sample they do not load here: {_names(unchecked)}.",
    ]
    page = PAGE.read_text()
    PAGE.write_text(
        page[: page.index(START)] + START + "\n\n".join(paragraphs) + "\n" + page[page.index(END) :]
    )
