"""A family's sample on the meta device under other configs: each key changed alone, and then one after another."""

import contextlib
import copy
import inspect
import re
from dataclasses import dataclass, field, fields
from unittest.mock import patch

import torch
from transformers import CONFIG_MAPPING, PreTrainedConfig, PreTrainedModel
from transformers.activations import ACT2FN
from transformers.core_model_loading import revert_weight_conversion

from quantizer.checkpoint.families import EXPERT_COUNTS, is_size, text_config, with_text_values
from quantizer.families.definition import auto_class, decoder_of, stacks_of
from quantizer.families.family import place_of
from tests.quantizer.families.samples import DEPTHS, tiny_config

# No tensor depends on these.
IDLE = re.compile(
    r"^rope_(theta|scaling|parameters)|token_id|eps|dropout|pdrop|initializer|_coef$|^use_cache|^summary_|time_step_limit|^_"
)
READ = re.compile(r"(?:config|self)\.(\w+)")
UNDECLARED = re.compile(r"(?:attr\((?:\w+\.)?config, |kwargs\.(?:pop|get)\(\s*)\"(\w+)\"")
ALWAYS_SET = ("vocab_size", "hidden_size", "num_attention_heads", "max_position_embeddings")
ABSENT = "absent"


@dataclass
class Variant:
    values: dict
    spellings: list[dict]  # The language model's shapes by name, as published and as loaded.
    optional: set[str]


@dataclass
class Variants:
    text_type: str
    aliases: dict[str, str]
    defaults: dict
    sample: Variant
    alone: list[tuple[str, Variant]] = field(default_factory=list)
    others: list[Variant] = field(default_factory=list)
    fixed: list[str] = field(default_factory=list)  # The keys that could not be varied.
    derives_head_dim: bool = False

    @property
    def all(self):
        return [self.sample, *(variant for _, variant in self.alone), *self.others]


def variants_of(family):
    config = tiny_config(family)
    whole, text = config.to_dict(), config.get_text_config()
    values = text_config(whole)
    keys = _keys(text, _definition(whole))

    def build(changed):
        with contextlib.suppress(Exception):  # transformers has no such model.
            return _variant(whole, changed)

    # With head_dim stated, a side is a product and never a quotient.
    if "head_dim" in keys and not values.get("head_dim") and values.get("num_attention_heads"):
        stated = build(values | {"head_dim": text.hidden_size // text.num_attention_heads})
        values = stated.values if stated and stated.spellings == build(values).spellings else values

    def vary(start, key):
        groups = _changes(key, values.get(key), _choices(text, key))
        tries = [(build(start | {key: each}) for each in group) for group in groups]
        return [variant for group in tries if (variant := next(filter(None, group), None))]

    defaults = CONFIG_MAPPING[family]().get_text_config().to_dict()
    found = Variants(text.model_type, dict(text.attribute_map), defaults, _variant(whole, values))
    for key in keys:
        found.alone += [(key, variant) for variant in vary(values, key)]
    switches, removals = _steps(found)
    found.others += _one_after_another(values, switches, build)
    switched = found.all[-1].values if found.others else values
    found.others += _one_after_another(switched, removals, build)
    # A key may need others beside it, or more layers.
    deep = switched | {key: min(defaults[key], 12) for key in DEPTHS if is_size(defaults.get(key))}
    for key in sorted(set(keys).difference(dict(found.alone))):
        found.others += (built := vary(deep, key))
        found.fixed += [] if built else [key]
    if kinds := values.get("layer_types"):
        found.others += filter(None, [build(values | {"layer_types": ["sliding_attention", *kinds[1:]]})])
    few_experts = {key: values[key] for key in EXPERT_COUNTS if key in values}
    found.others += filter(None, [build(defaults | few_experts)])
    uneven = values | {"hidden_size": 288, "num_attention_heads": 4}
    stated, derived = (build(uneven | {"head_dim": size}) for size in (72, ABSENT))
    found.derives_head_dim = bool(
        "head_dim" in keys and stated and derived and stated.spellings == derived.spellings
    )
    return found


def _steps(found):
    """The lists go first, since some keys count only where the config lacks the list that follows from them."""
    values = found.sample.values
    lists = [
        (key, ABSENT)
        for key, value in values.items()
        if isinstance(value, list | dict) and not IDLE.search(key)
    ]
    switches, removals = [], []
    for key, variant in found.alone:
        before, after = values.get(key), variant.values[key]
        if is_size(before) and not after:
            removals += (
                [(key, after)] if variant.spellings[0].keys() != found.sample.spellings[0].keys() else []
            )
        elif isinstance(after, int) and not (is_size(before) and before > 16):
            switches.append((key, after))
    return lists + switches, removals


def _one_after_another(values, steps, build):
    """Shows what only two keys together do."""
    for key, value in steps:
        if variant := build(values | {key: value}):
            values = variant.values
            yield variant


def _keys(text, model):
    classes = (type(text), type(decoder_of(model)))
    source = "".join(inspect.getsource(inspect.getmodule(each)) for each in classes)
    read = {text.attribute_map.get(key, key) for key in READ.findall(source)}
    keys = (read & text.to_dict().keys()) | set(UNDECLARED.findall(source))
    others = {*PreTrainedConfig().to_dict(), *DEPTHS, *text.attribute_map, "tie_word_embeddings"}
    return sorted(key for key in keys - others if not IDLE.search(key))


def _choices(text, key):
    """Those of a key whose type is a Literal."""
    kind = next((each.type for each in fields(text) if each.name == key), "")
    return re.findall(r"['\"](\w+)['\"]", str(kind)) if "Literal" in str(kind) else []


def _changes(key, value, choices):
    """In groups, of each of which the first that transformers can build is taken."""
    match value:
        case str() | None if choices:
            return [[each] for each in choices if each != value]
        case [float(), *_]:
            return [[[each / 2 for each in value]]]
        case bool():
            return [[not value]]
        case int() if value > 0:
            # A step that is not round shows a size that is rounded.
            grown = [value + max(value // 16, 1), value * 2]
            return [grown] if key in ALWAYS_SET else [grown, [None, 0]]
        case int():
            return [[1, 3]]
        case float():
            return [[value / 2 or 0.5]]
        case str() if value in ACT2FN:
            return [["silu" if value == "relu" else "relu"]]
        case [int(), *_]:
            return [[[each + 1 for each in value]], [[0 for _ in value]], [[]]]
        case None | []:
            return [[48, 3, [0]], [True], [False]]
    return []


def _definition(config):
    kind = CONFIG_MAPPING[config["model_type"]]
    with patch.object(PreTrainedModel, "init_weights", lambda _: None), torch.device("meta"):
        parsed = kind.from_dict(copy.deepcopy(config))
        return auto_class(parsed).from_config(parsed)


def _variant(whole, values):
    values = {key: value for key, value in values.items() if value != ABSENT}
    text = text_config(whole)
    config = (
        values if text is whole else {key: values if part is text else part for key, part in whole.items()}
    )
    config = with_text_values(config, tie_word_embeddings=False)
    kind = CONFIG_MAPPING[whole["model_type"]]
    text_kind = CONFIG_MAPPING[text["model_type"]] if text.get("model_type") in CONFIG_MAPPING else kind
    # Without the rules of which sizes go together, each size can be changed alone.
    with patch.object(text_kind, "__class_validators__", [], create=True):
        model = _definition(config)
    loaded = _language_model(model)
    ignored = model._keys_to_ignore_on_load_missing or ()
    tied = {name for pair in model.all_tied_weights_keys.items() for name in pair}
    model.config.tie_word_embeddings = True  # That also makes Zamba's layers share their attention.
    tied.update(filter(place_of, model.get_expanded_tied_weights_keys(all_submodels=True)))
    needed = {
        name for name, _ in model.named_parameters() if not any(re.search(each, name) for each in ignored)
    }
    optional = {name: tensor for name, tensor in loaded.items() if name not in needed - tied}
    spellings = [revert_weight_conversion(model, dict(loaded)), loaded]
    return Variant(
        values,
        [{name: tuple(tensor.shape) for name, tensor in tensors.items()} for tensors in spellings],
        {*optional, *(revert_weight_conversion(model, dict(optional)) if optional else ())},
    )


def _language_model(model):
    """Its layers, the modules beside them that hold no others, and its head."""
    stacks = list(stacks_of(model))
    parent = re.escape(stacks[0].rpartition(".")[0])
    wanted = re.compile(
        rf"({'|'.join(map(re.escape, stacks))})\..*|({parent}\.\w+|(\w+\.)?lm_head)\.(weight|bias)"
    )
    return {name: tensor for name, tensor in model.state_dict().items() if wanted.fullmatch(name)}
