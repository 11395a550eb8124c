"""A file that holds the levels of `modelyard profile` so far, so that an interrupted sweep resumes."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from modelyard.endpoint import Endpoint
from modelyard.errors import BadInput
from modelyard.measure.profiling.results import Level
from modelyard.measure.profiling.settings import Workload
from modelyard.reading import read_text

MAX_BYTES = 8 << 20


class _Saved(BaseModel):
    version: Literal[1]
    url: str
    model: str
    workload: Workload
    levels: list[Level]


class ResumeFile:
    def __init__(self, path: Path, endpoint: Endpoint, workload: Workload) -> None:
        self._path = path
        self._saved = _Saved(version=1, url=endpoint.url, model=endpoint.model, workload=workload, levels=[])
        if path.exists() and (text := read_text(path, MAX_BYTES)).strip():
            self._saved.levels = self._levels_in(text)
        self.resumed = tuple(self._saved.levels)
        # Fail before any load if the path cannot be written.
        self._write()

    def add(self, level: Level) -> None:
        self._saved.levels.append(level)
        self._write()

    def _levels_in(self, text: str) -> list[Level]:
        try:
            found = _Saved.model_validate_json(text)
        except ValidationError:
            raise BadInput(f"{self._path} was not written by --resume. Name another file.") from None
        for name in ("url", "model", "workload"):
            if found.levels and getattr(found, name) != getattr(self._saved, name):
                raise BadInput(
                    f"{self._path} holds a sweep of another {name} ({getattr(found, name)}). "
                    "Repeat that command, or name another file."
                )
        return found.levels

    def _write(self) -> None:
        draft = self._path.with_name(f".{self._path.name}.partial")
        try:
            draft.write_text(self._saved.model_dump_json(), encoding="utf-8")
            draft.replace(self._path)
        except OSError as error:
            raise BadInput(f"Cannot write {self._path}: {error.strerror}. Name another file.") from None
