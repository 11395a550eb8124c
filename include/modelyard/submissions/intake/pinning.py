"""Look up everything that could move under a submission, without reading the weights."""

import functools

import quantizer.errors
from modelyard.connections import Connections
from modelyard.errors import BadInput, from_quantizer
from modelyard.settings.schema import Settings
from modelyard.submissions.formatter import Formatter
from modelyard.submissions.intake import dimensions, sizing, splitting
from modelyard.submissions.intake.admission import LOGPROB, reward_model
from modelyard.submissions.intake.prompting import choose_prompting
from modelyard.submissions.intake.roots import require_allowed
from modelyard.submissions.intake.scorers import inspect_scorer
from modelyard.submissions.intake.sharing import dedicated_if_need_be, pin_sharing
from modelyard.submissions.intake.vocabulary import check_vocabulary
from modelyard.submissions.schema import Submission
from modelyard.submissions.submissions import Pins, Scorer
from quantizer.checkpoint.families import experts_of, has_tower
from quantizer.checkpoint.loadable import require_readable_settings
from quantizer.inspection import inspect_model
from quantizer.quality.calibration import read_calibration
from quantizer.quality.memory import sizes_of

_OWN_BASE = "The adapter's base, which base_model can replace"


def pin(
    settings: Settings, connections: Connections, submission: Submission, *, asked_to_share: bool = False
) -> tuple[Submission, Pins]:
    """The submission comes back with the defaults that depend on the model."""
    repo, calibration = submission.model_repo, submission.calibration
    with from_quantizer():
        facts = inspect_model(
            repo,
            submission.revision,
            base=submission.base_model,
            base_revision=submission.base_revision,
            s3_client=connections.s3_for(repo, submission.base_model),
            token=connections.hub_token,
            admit_base=functools.partial(_admit_base, settings),
        )
        if submission.base_revision and not facts.base_source:
            raise BadInput(f"base_revision: {repo} has full weights, so it has no base. Leave it out.")
        files = {name: functools.cache(read) for name, read in facts.copied_files.items()}
        require_readable_settings(files, repo)
        submission = choose_prompting(submission, files)
        config = dimensions.language_config(facts.config)
        templates = (
            submission.formatter.model_dump_json() if isinstance(submission.formatter, Formatter) else ""
        )
        notes = facts.notes | check_vocabulary(repo, config, files, templates)
        schemes = [
            sizing.scheme_for(submission.quantization, settings.pool(each)) for each in submission.targets
        ]
        # A quantized source may be served as it is, which `sizing.place` decides.
        for scheme in () if facts.quantization else schemes:
            facts.size_under(scheme)
        is_shared = submission.serving == "shared"
        sharing = pin_sharing(facts, calibrated=bool(calibration)) if is_shared else None
        text = (
            read_calibration(calibration, s3_client=connections.s3_for(calibration)) if calibration else None
        )
    assert facts.model
    sizes = sizes_of({name: weight.shape for name, weight in facts.model.weights.items()})
    cache = dimensions.cache_of(config)
    params = submission.generation_params
    if (longest := dimensions.longest_context(config)) and params.context_length > longest:
        raise BadInput(
            f"generation_params: max_input_tokens and max_output_tokens add up to {params.context_length}, "
            f"and {repo} reads at most {longest} tokens. Lower one of them."
        )
    pins = Pins(
        revision=facts.revision,
        base_revision=facts.base_revision,
        base_repo=facts.base_source,
        base_was_named=submission.base_model is not None,
        output_version=facts.output_version,
        notes=notes,
        source_quantization=facts.quantization,
        calibration_sha256=text.sha256 if text else None,
        architecture=facts.architecture,
        num_parameters=facts.num_parameters,
        source_bytes=facts.size_bytes,
        weight_bytes={scheme.value: size for scheme, size in facts.artifact_bytes.items()},
        attention_heads=dimensions.attention_heads(config),
        key_value_heads=dimensions.key_value_heads(config),
        row_groups=facts.row_groups,
        divided_sizes=splitting.divided_sizes(config),
        experts=experts_of(config),
        expert_groups={scheme.value: groups for scheme, groups in facts.expert_groups.items()},
        cache_bytes_per_token=cache.bytes_per_token,
        windowed_bytes_per_token=cache.windowed_bytes_per_token,
        window_tokens=cache.window_tokens,
        state_bytes=cache.state_bytes,
        check_bytes=sizes.check_bytes,
        calibration_bytes=sizes.calibration_bytes(len(text.text)) if text else 0,
        has_tower=has_tower(facts.config),
        reward=_pin_reward(settings, connections, submission.reward_model),
        sharing=sharing,
    )
    return submission, dedicated_if_need_be(pins, schemes, asked_to_share=asked_to_share)


def _admit_base(settings: Settings, base: str) -> None:
    """Raises the quantizer's own error, since it can do without the base of an adapter beside full weights."""
    try:
        require_allowed(_OWN_BASE, base, settings.allowed_roots)
    except BadInput as error:
        raise quantizer.errors.BadInput(str(error)) from error


def _pin_reward(settings: Settings, connections: Connections, given: str) -> Scorer | str:
    name, revision = reward_model(given, settings)
    if name == LOGPROB or name in settings.reward_endpoints:
        return name
    return inspect_scorer(
        settings,
        connections,
        name,
        "classify",
        settings.reward_target,
        field="reward_model",
        revision=revision,
    )
