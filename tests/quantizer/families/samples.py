"""A tiny random model of any family that transformers has, from its default config with smaller sizes."""

import copy
import re
from pathlib import Path

import torch
import transformers
from transformers import CONFIG_MAPPING, PreTrainedConfig
from transformers.models.auto import modeling_auto

from quantizer.families.definition import auto_class
from tests.support.models import VOCABULARY, write_tokenizer

MOST_LAYERS = 4
DEPTHS = ("num_hidden_layers", "n_layer", "n_layers", "num_layers", "depth", "encoder_layers")
KEYS_BY_SIZE = {
    VOCABULARY: "vocab_size vocab_size_per_layer_input unpadded_vocab_size ngram_vocab_size_base",
    256: """hidden_size n_embd d_model embed_dim word_embed_proj_dim out_hidden_size projection_dim output_dim
        text_hidden_size audio_hidden_size adapter_in_dim adapter_input_size adapter_out_dim intermediate_size ffn_dim
        ffn_hidden_size intermediate_size_mlp dense_intermediate_size encoder_ffn_dim n_inner mamba_d_ssm
        prefix_dense_intermediate_size projector_hidden_size projector_hidden_dim hidden_dim ple_embed_dim
        alignment_intermediate_size merger_intermediate_size projector_input_dim projector_output_dim
        moe_hidden_size mm_embed_dim output_proj_dims""",
    128: """moe_intermediate_size shared_expert_intermediate_size shared_intermediate_size share_expert_dim
        moe_shared_expert_intermediate_size shared_experts_intermediate_size expert_ffn_hidden_size
        q_lora_rank kv_lora_rank o_lora_rank head_dim""",
    16: "mamba_d_state ssm_state_size state_size chunk_size mamba_chunk_size",
    8: "num_filters mamba_n_heads mamba_num_heads",
    4: "num_experts num_local_experts n_routed_experts moe_num_experts zero_expert_num",
    2: """num_attention_heads n_head num_heads num_key_value_heads encoder_attention_heads o_groups
        linear_num_key_heads linear_num_value_heads linear_num_heads index_n_heads swa_num_attention_heads
        swa_num_key_value_heads num_experts_per_tok moe_k moe_topk top_k_experts num_experts_per_token
        eos_token_id video_temporal_patch_size""",
    1: "n_group n_groups topk_group first_k_dense_replace blank_token_id num_dense_layers bos_token_id",
    0: "pad_token_id num_kv_shared_layers",
}
SIZES = {key: size for size, keys in KEYS_BY_SIZE.items() for key in keys.split()}
# By model_type: what a default config leaves open, or ties to sizes that we change.
PARTICULARS = {
    "qwen2_moe": {"mlp_only_layers": [0]},
    "qwen3_moe": {"mlp_only_layers": [0]},
    "hunyuan_v1_dense": {"head_dim": 128},
    "hunyuan_v1_moe": {"head_dim": 128},
    "hunyuan_vl_text": {
        "head_dim": 128,
        "rope_parameters": {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [16] * 4},
    },
    "nemotron": {"num_key_value_heads": 2},
    "deepseek_v2": {"num_experts_per_tok": 2},
    "deepseek_ocr2_text": {
        "mlp_layer_types": ["dense", "sparse"],
        "num_experts_per_tok": 2,
        "num_key_value_heads": 2,
    },
    "inkling_text": {"mlp_layer_types": ["dense", "sparse"]},
    "mimo_v2_flash": {"num_key_value_heads": 1},
    "step3p5": {"sliding_window": 512},
    "zaya": {"num_experts_per_tok": 1},
    "mamba2": {"num_heads": 4},
    "falcon_h1": {"mamba_d_head": 32},
    "granitemoehybrid": {"mamba_d_head": 64, "layer_types": ["linear_attention", "full_attention"]},
    "lfm2": {"layer_types": ["conv", "full_attention"]},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"]},
    "dory": {
        "n_input_layers": 2,
        "n_recurrent_layers": 2,
        "n_output_layers": 2,
        "num_hidden_layers": 6,
        "layer_types": ["sliding_attention", "mlp", "full_attention", "mlp", "full_attention", "mlp"],
    },
    "qwen4_exp_text": {
        "indexer_n_heads": 2,
        "indexer_kv_heads": 1,
        "indexer_head_dim": 128,
        "indexer_budget": 64,
        "indexer_compress_ratio": 4,
    },
    "ernie4_5_vl_moe_text": {"moe_intermediate_size": [128, 128]},
    "muse_spark_audio": {"hidden_sizes": [32, 32, 32, 32]},
    "dots3_note_text": {
        "swa_num_attention_heads": 2,
        "swa_num_key_value_heads": 2,
        "swa_q_lora_rank": 128,
        "swa_kv_lora_rank": 256,
    },
    "laguna": {"num_attention_heads_per_layer": [2, 2]},
    "emu3": {"vocabulary_map": {}},
    "emu3_vqgan": {"base_channels": 32, "channel_multiplier": [1], "codebook_size": 32},
    "cohere_compass_text": {
        "rope_parameters": {"full_attention": {"rope_type": "default", "rope_theta": 1e4}}
    },
    "diffusion_gemma_text": {"num_experts": 4, "top_k_experts": 2, "moe_intermediate_size": 128},
    "molmo2": {
        "adapter_config": {
            "vision_feature_layer": [0],
            "text_hidden_size": 256,
            "hidden_size": 256,
            "intermediate_size": 256,
        }
    },
    "granite4_vision": {
        "deepstack_layer_map": [[-1, 0]],
        "downsample_rate": "1/1",
        "spatial_target_layers": [0],
    },
    "glm4v_text": {
        "rope_parameters": {"rope_type": "default", "rope_theta": 1e4, "partial_rotary_factor": 0.5}
    },
    "glm_ocr_text": {
        "rope_parameters": {"rope_type": "default", "rope_theta": 1e4, "partial_rotary_factor": 0.5}
    },
    # So that vLLM loads the sample too.
    "cohere_compass": {"tie_word_embeddings": True},
    "falcon": {"ffn_hidden_size": 1024},
    "gpt_bigcode": {"num_key_value_heads": 1},
    "olmo_hybrid": {"linear_allow_neg_eigval": False},  # vLLM has no kernel for it on a CPU.
    "minimax_m3_vl_text": {"shared_intermediate_size": 256},
    "qwen3_vl_moe_text": {"norm_topk_prob": True},
}
# Their default configs leave out the towers that they are published with.
WITH_TOWERS = ("gemma4", "gemma4_unified")
GENERATIVE = ("CAUSAL_LM", "IMAGE_TEXT_TO_TEXT", "MULTIMODAL_LM", "SEQ_TO_SEQ_CAUSAL_LM")
IN_VLLM = frozenset(Path(__file__).with_name("vllm_architectures.txt").read_text().split())


def generative_families(architectures=None):
    """Every model_type that transformers generates text with, or those with one of these classes."""
    tables = [getattr(modeling_auto, f"MODEL_FOR_{task}_MAPPING_NAMES") for task in GENERATIVE]
    pairs = [pair for table in tables for pair in table.items()]
    if architectures is None:
        return sorted({family for family, _ in pairs})
    in_transformers = set(dir(transformers))
    # vLLM has the names of the makers' own code, such as PhiMoEForCausalLM for PhimoeForCausalLM.
    makers = {_stem(name) for name in architectures if name not in in_transformers}
    return sorted({family for family, name in pairs if name in architectures or _stem(name) in makers})


def _stem(architecture):
    return re.sub("_|for(causallm|conditionalgeneration)$", "", str(architecture).lower())


def tiny_config(family):
    kind = CONFIG_MAPPING[family]
    default = kind(vision_config={}, audio_config={}) if family in WITH_TOWERS else kind()
    return kind(**_smaller(default))


def _smaller(default, is_tower=False):
    stated = default.to_dict()
    changes = {key: size for key, size in SIZES.items() if type(stated.get(key)) in (int, list)}
    if stated.get("kv_lora_rank"):
        changes.pop("head_dim", None)
    depths = {key: stated[key] for key in DEPTHS if isinstance(stated.get(key), int)}
    # One layer of each kind.
    kinds = {
        key: [value for index, value in enumerate(values) if value not in values[:index]]
        for key, values in stated.items()
        if isinstance(values, list) and len(values) in depths.values() and key not in changes
    }
    kinds = {key: values for key, values in kinds.items() if len(values) <= MOST_LAYERS}
    layers = max(1 if is_tower else 2, *map(len, kinds.values()), 0)
    changes |= dict.fromkeys(depths, layers)
    changes |= {key: (values[:1] * layers + values)[-layers:] for key, values in kinds.items()}
    for key in default.sub_configs:
        if isinstance(part := getattr(default, key, None), PreTrainedConfig):
            tower = is_tower or part is not default.get_text_config()
            changes[key] = _smaller(part, tower) | {"model_type": part.model_type}
    return changes | copy.deepcopy(PARTICULARS.get(default.model_type, {}))


def tiny_definition(family):
    """On the meta device."""
    config = tiny_config(family)
    with torch.device("meta"):
        return auto_class(config).from_config(config)


def save_sample(folder, family, **options):
    """Returns the model that was saved."""
    config = tiny_config(family)
    transformers.set_seed(0)
    model = auto_class(config).from_config(config, dtype=torch.float32).eval()
    for name, parameter in model.named_parameters():
        # A random router is near a tie for many tokens, so one other choice must not decide the logits.
        if name.endswith("experts.down_proj"):
            parameter.data /= 4
    for module in model.modules():
        # Random queries and keys that nothing scales down would make attention a choice of one token.
        if getattr(module, "scaling", None) == 1 and hasattr(getattr(module, "q_norm", None), "weight"):
            module.q_norm.weight.data /= 10
    model.save_pretrained(folder, **options)
    write_tokenizer(folder)
    return model
