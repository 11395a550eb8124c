"""A transformers model without its weights, whose parts are filled from a checkpoint only while they run."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_parameter_registration_hook
from transformers import AutoConfig, AutoTokenizer, PreTrainedModel, PreTrainedTokenizerBase
from transformers.initialization import no_init_weights

from quantizer.errors import BadInput
from quantizer.families.definition import (
    Source,
    auto_class,
    decoder_of,
    separate_experts,
    source_of,
    sources_of,
    stacks_of,
    text_model_of,
)
from quantizer.families.family import EXPERT
from quantizer.quality.experts import Experts


class Skeleton:
    """The model of `folder`, in float32. No code from the folder is run."""

    def __init__(self, folder: Path, tensors: Mapping[str, Tensor], device: torch.device | str) -> None:
        self.device = torch.device(device)
        self._whole = _without_weights(folder)
        if any(EXPERT.fullmatch(name) for name in tensors):
            separate_experts(self._whole)
        self._sources = sources_of(self._whole, tensors)
        self._split_experts()
        self._paths = {module: path for path, module in self._whole.named_modules()}
        self.model, self.decoder = text_model_of(self._whole), decoder_of(self._whole)
        self.config = self._whole.config.get_text_config()
        self.layers = [layer for stack in stacks_of(self._whole).values() for layer in stack]
        for module in self._whole.modules():
            if isinstance(module, PreTrainedModel):  # Its `device` is that of its first parameter.
                module.register_parameter("anchor", nn.Parameter(torch.empty(0, device=self.device), False))
            for name, buffer in module.named_buffers(recurse=False):
                setattr(module, name, buffer.to(self.device))

    def window_tokens(self, wanted: int) -> int:
        return min(wanted, getattr(self.config, "max_position_embeddings", None) or wanted)

    def batch(self, windows: list[list[int]]) -> Tensor:
        tokens = torch.tensor(windows, device=self.device)
        if tokens.max() >= self.config.vocab_size:
            raise BadInput(
                "The tokenizer has more tokens than the model's embedding. Use files of one model."
            )
        return tokens

    def stored_name(self, module: nn.Module, key: str = "weight") -> str:
        """What the checkpoint calls one of the module's tensors."""
        return self._source(f"{self._paths[module]}.{key}").stored[0]

    def linear_layers(self, layer: nn.Module) -> dict[nn.Linear, str]:
        """Those whose weight is stored as it is, with its name in the checkpoint."""
        linears = (part for part in layer.modules() if isinstance(part, nn.Linear))
        sources = {linear: self._source(f"{self._paths[linear]}.weight") for linear in linears}
        return {linear: source.stored[0] for linear, source in sources.items() if not source.converter}

    def _source(self, name: str) -> Source:
        if source := source_of(self._whole, self._sources, name):
            return source
        raise BadInput(f"config.json calls for {name}, which the weights lack. Use files of one model.")

    @contextmanager
    def filled(
        self, module: nn.Module, tensors: Mapping[str, Tensor], *, recurse: bool = True
    ) -> Iterator[dict[str, torch.dtype]]:
        """Give the module its weights for a while. Yields the dtype in which each one is stored."""
        dtypes: dict[str, torch.dtype] = {}

        def read(name: str) -> Tensor:
            tensor = tensors[name].to(self.device)
            dtypes[name] = tensor.dtype
            return tensor

        empty, values = {}, {}
        for key, blank in module.state_dict().items():
            name = f"{self._paths[module]}.{key}".lstrip(".")
            # A buffer that was not saved keeps the value that the model gave it.
            if (recurse or "." not in key) and (blank.is_meta or name in self._sources):
                empty[key], values[key] = blank, self._read(name, blank, read)
        module.load_state_dict(values, assign=True, strict=False)
        del values
        try:
            yield dtypes
        finally:
            module.load_state_dict(empty, assign=True, strict=False)

    def _read(self, name: str, blank: Tensor, read: Callable[[str], Tensor]) -> Tensor:
        source = self._source(name)
        made = source.read(self._whole, read)
        value = made[name if name in made else source.targets[0]]
        if value.shape != blank.shape:
            raise BadInput(
                f"{source.stored[0]} has the shape {list(value.shape)}, but config.json calls for "
                f"{list(blank.shape)}. Use files of one model."
            )
        return value.to(blank.dtype)

    @contextmanager
    def outside_filled(self, tensors: Mapping[str, Tensor]) -> Iterator[Callable[[], None]]:
        """Fills all but the layers, for passes of `model`. Yields a function that drops the embeddings."""
        in_layers = {module for layer in self.layers for module in layer.modules()}
        in_decoder = set(self.decoder.modules()) - {self.model.get_output_embeddings()}
        with ExitStack() as stack:
            embeddings, running = stack.enter_context(ExitStack()), stack.enter_context(ExitStack())

            def fill(module: nn.Module, inputs: Any) -> None:
                running.enter_context(self.filled(module, tensors, recurse=False))

            for module in self.model.modules():
                if module in in_layers or not (module._parameters or module._buffers):
                    continue
                if module in in_decoder:  # A model may read these without calling them.
                    owner = embeddings if isinstance(module, nn.Embedding) else stack
                    owner.enter_context(self.filled(module, tensors, recurse=False))
                else:  # The head, and towers, which text never reaches.
                    stack.enter_context(module.register_forward_pre_hook(fill))
            yield embeddings.close

    def _split_experts(self) -> None:
        for path, module in list(self._whole.named_modules()):
            if Experts.can_replace(module) and (matrices := self._expert_matrices(path, module)):
                self._whole.set_submodule(path, Experts.shaped_like(module))
                for kind, names in matrices.items():
                    for index, name in enumerate(names):
                        target = f"{path}.{index}.{kind}.weight"
                        self._sources[target] = Source([target], names={name: [name]})

    def _expert_matrices(self, path: str, stacked: Any) -> dict[str, list[str]]:
        """The stored names of each kind of matrix, if there is one for every expert."""
        first = "gate_up_proj" if stacked.has_gate else "up_proj"
        names = []
        for source in (self._source(f"{path}.{first}"), self._source(f"{path}.down_proj")):
            if not source.converter or len(source.targets) > 1 or not EXPERT.fullmatch(source.stored[0]):
                return {}
            names += [source.names.get(pattern, []) for pattern in source.converter.source_patterns]
        kinds = ["gate_proj", "up_proj", "down_proj"][0 if stacked.has_gate else 1 :]
        return dict(zip(kinds, names, strict=True))


def load_tokenizer(folder: Path) -> PreTrainedTokenizerBase:
    remedy = "Add its tokenizer files, or leave out --calibration and --check."
    try:
        tokenizer: PreTrainedTokenizerBase = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    except Exception as error:  # The tokenizers library raises bare Exceptions.
        raise BadInput(f"The model has no tokenizer that transformers can load. {remedy}") from error
    # Without tokenizer files, transformers makes up one that knows only its special tokens.
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise BadInput(f"The model has no tokenizer. {remedy}")
    return tokenizer


def _without_weights(folder: Path) -> Any:
    # Not `torch.device("meta")`, which would also blank the buffers that no checkpoint holds, such as RoPE's.
    def to_meta(module: nn.Module, name: str, parameter: nn.Parameter) -> Any:
        return nn.Parameter(parameter.to("meta"), requires_grad=False)

    try:
        config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
        with register_module_parameter_registration_hook(to_meta), no_init_weights():
            return auto_class(config).from_config(config, dtype=torch.float32, trust_remote_code=False).eval()
    except Exception as error:  # A bad config can fail anywhere in a model's constructor.
        raise BadInput(
            f"transformers cannot run this model ({repr(error)[:200]}). Leave out --calibration and --check."
        ) from error
