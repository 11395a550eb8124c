"""Run lm-evaluation-harness against a service. Only the job imports this, since it needs the `benchmarks` extra."""

import tempfile
from importlib.metadata import version
from pathlib import Path
from typing import Any

from lm_eval import simple_evaluate
from lm_eval.models.openai_completions import LocalCompletionsAPI
from lm_eval.tasks import TaskManager

from modelyard.chat.tokenizer import load_tokenizer
from modelyard.errors import BadInput
from modelyard.measure.benchmarks.job import Job, Report
from modelyard.measure.benchmarks.scores import scores_in
from modelyard.measure.evaluation.settings import EvaluationSettings
from modelyard.typed import suggest

_DEFAULT_REPLY_TOKENS = 256  # The harness's own.


class _Service(LocalCompletionsAPI):  # type: ignore[misc]
    """Counts the prompts that fill the context, since the harness cuts longer ones without saying so."""

    truncated = 0

    def _create_payload(self, messages: list[list[int]], generate: bool = False, **options: Any) -> Any:
        payload = super()._create_payload(messages, generate, **options)
        room = self.max_length - (payload["max_tokens"] if generate else 0)
        self.truncated += sum(len(prompt) >= room for prompt in messages)
        return payload


def run_harness(job: Job) -> Report:
    settings = job.settings
    tasks, tokenizer = _find_tasks(settings), load_tokenizer(job.tokenizer)
    with tempfile.TemporaryDirectory(prefix="modelyard-tokenizer-") as folder:
        tokenizer.save_pretrained(folder)
        service = _Service(
            base_url=f"{job.url.rstrip('/')}/v1/completions",
            model=job.model,
            tokenizer=folder,
            tokenizer_backend="huggingface",
            # Its transformers back end follows the tokenizer in this, and its API client does not.
            add_bos_token=tokenizer.encode("a")[:1] == [tokenizer.bos_token_id],
            max_length=job.context_length,
            max_gen_toks=min(_DEFAULT_REPLY_TOKENS, job.context_length // 2),
            num_concurrent=settings.concurrency,
            timeout=600,
        )
    results = simple_evaluate(
        model=service,
        tasks=list(settings.tasks),
        task_manager=tasks,
        num_fewshot=settings.num_fewshot,
        limit=settings.limit,
        log_samples=False,
        torch_random_seed=None,
    )
    return Report(
        scores=list(scores_in(results)),
        harness_version=version("lm_eval"),
        context_length=job.context_length,
        truncated=service.truncated,
    )


def _find_tasks(settings: EvaluationSettings) -> Any:
    folder = settings.task_folder and Path(settings.task_folder).expanduser()
    if folder and not folder.is_dir():
        raise BadInput(f"evaluation.task_folder: {folder} is not a folder where the job runs.")
    tasks = TaskManager(include_path=folder, include_defaults=False)
    if not set(settings.tasks) <= set(tasks.all_subtasks):  # Reading its thousands of tasks takes a while.
        tasks = TaskManager(include_path=folder)
    for name in settings.tasks:
        if name not in tasks.all_tasks:
            hint = suggest(name, tasks.all_tasks)
            hint = hint if hint.startswith("Did") else "Check its name, or set evaluation.task_folder."
            raise BadInput(f"evaluation.tasks: the harness has no task {name!r}. {hint}")
    return tasks
