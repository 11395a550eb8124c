"""Show a run's progress, stage by stage."""

from typing import Self

from rich.text import Text

from modelyard.cli.output import printable, progress
from modelyard.submissions.figures import duration
from modelyard.submissions.record import Record, Stage


class StageReporter:
    """Prints a line as each stage ends and, on a terminal, a spinner for those under way."""

    def __init__(self, run_id: str | None = None) -> None:
        """With a `run_id`, the stages of other runs are left out."""
        self._run_id = run_id
        self._spinner = progress.status(Text("Starting Airflow"))
        self._reported: set[tuple[str, str, int]] = set()

    def __enter__(self) -> Self:
        self._spinner.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._spinner.stop()

    def update(self, record: Record) -> None:
        running = []
        stages = [stage for stage in record.stages if self._run_id in (None, stage.run_id)]
        for stage in stages:
            key = (stage.run_id, stage.stage, stage.attempt)
            if stage.state == "running":
                running.append(record.status_reason if stage.stage == "wait_for_gpus" else stage.stage)
            elif key not in self._reported:
                self._reported.add(key)
                progress.print(_line(stage), soft_wrap=True)
        if stages:
            self._spinner.update(Text(", ".join(running) or "Waiting for Airflow"))


def _line(stage: Stage) -> Text:
    mark = ("ok    ", "green") if stage.state == "success" else ("failed", "red")
    name = stage.stage + (f" (try {stage.attempt})" if stage.attempt > 1 else "")
    cause = f"  {printable(stage.error)}" if stage.error else ""
    return Text.assemble(mark, f" {name:<32}", (f"{duration(stage.seconds):>11}", "dim"), cause)
