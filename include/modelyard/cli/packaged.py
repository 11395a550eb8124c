"""`modelyard examples` and `constraints`: a checkout's files, for those who installed without one."""

import shlex
import shutil
from pathlib import Path
from typing import Annotated

import typer

from modelyard.cli.output import Json, console, print_json, progress
from modelyard.errors import BadInput
from modelyard.packaged import CONSTRAINTS, EXAMPLES


def examples(
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="Where to put them.")] = Path("examples"),
    as_json: Json = False,
) -> None:
    """Write example submissions, settings and CI jobs. Files that exist are kept."""
    done: dict[str, list[str]] = {"written": [], "kept": []}
    for source in sorted(path for path in EXAMPLES.rglob("*") if path.is_file() and path.suffix != ".pyc"):
        copy = folder / source.relative_to(EXAMPLES)
        done["written" if _copy_if_absent(source, copy) else "kept"].append(str(copy))
    if as_json:
        print_json(done)
        return
    for outcome, paths in done.items():
        for path in paths:
            console.print(f"{outcome:8}{path}", soft_wrap=True)
    first = shlex.quote(str(folder / "smollm2.json"))
    progress.print(f"Try: modelyard run {first}", style="dim", soft_wrap=True)


def _copy_if_absent(source: Path, copy: Path) -> bool:
    try:
        if copy.exists():
            return False
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, copy)
    except OSError as error:
        raise BadInput(f"Cannot write {copy}: {error.strerror}. Name another folder.") from None
    return True


def constraints() -> None:
    """Print the versions that this release was tested with, for `pip install --constraint`."""
    print(CONSTRAINTS.read_text(), end="")
