"""The command table, and the exit codes."""

import os
import sys
from typing import Annotated, Any

import typer

from modelyard import __version__, garbage
from modelyard.actor import acting_as, local_user
from modelyard.cli import (
    ab_tests,
    battles,
    chat,
    costs,
    doctor,
    evaluate,
    feedback,
    gateway,
    keys,
    lifecycle,
    listing,
    migrate,
    names,
    operations,
    packaged,
    profile,
    ratings,
    records,
    render,
    run,
    standalone,
    submit,
    validate,
)
from modelyard.cli.output import console, progress
from modelyard.errors import BadInput, ModelyardError
from modelyard.lifecycle.requests import DESCRIPTIONS

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)

PANELS: dict[str, dict[str, Any]] = {
    "Submit": {
        "run": run.run,
        "submit": submit.submit,
        "validate": validate.validate,
        "render": render.render,
    },
    "Look": {"show": records.show, "list": listing.list_submissions},
    "Chat": {"chat": chat.chat, "gateway": gateway.gateway},
    "Measure": {"evaluate": evaluate.evaluate, "profile": profile.profile},
    "Rank": {"rate": ratings.rate, "leaderboard": ratings.leaderboard, "export": ratings.export},
    "Costs": {"costs": costs.costs, "plan": costs.plan},
    "Lifecycle": {
        "protect": operations.protect,
        "unprotect": operations.unprotect,
        **{action.value: operations.command_for(action) for action in DESCRIPTIONS},
        "resubmit": operations.resubmit,
        "add-target": operations.add_target,
        "scale": operations.scale,
        "lifecycle": lifecycle.lifecycle,
    },
    "Promote": {
        "promote": names.promote,
        "rollback": names.rollback,
        "unpromote": names.unpromote,
        "names": names.list_names,
    },
    "Operate": {
        "up": standalone.up,
        "down": standalone.down,
        "doctor": doctor.doctor,
        "migrate": migrate.migrate,
    },
    "Set up": {"examples": packaged.examples, "constraints": packaged.constraints},
}
for panel, commands in PANELS.items():
    for name, command in commands.items():
        # So that `scale ID -1` is told about its number, and not about an option.
        parsing = {"ignore_unknown_options": name == "scale"}
        app.command(name, rich_help_panel=panel, context_settings=parsing)(command)
app.add_typer(ab_tests.ab_test, name="ab-test", rich_help_panel="Lifecycle")
app.add_typer(keys.keys, name="keys", rich_help_panel="Chat")
app.add_typer(feedback.feedback, name="feedback", rich_help_panel="Rank")
app.add_typer(battles.battles, name="battles", rich_help_panel="Rank")


def _show_version(asked: bool) -> None:
    if asked:
        console.print(__version__)
        raise typer.Exit


@app.callback()
def _options(
    context: typer.Context,
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Print the version.")
    ] = False,
) -> None:
    """Quantize, serve, profile, score and rank fine-tuned LLMs with Airflow."""
    context.with_resource(acting_as(local_user()))


def main() -> None:
    garbage.collect_rarely()
    try:
        app(prog_name="modelyard")
    except ModelyardError as error:
        _exit(str(error), 2 if isinstance(error, BadInput) else 1)
    except ModuleNotFoundError as error:
        extra = "local" if error.name in ("airflow", "torch") else "gateway"
        _exit(f"This command needs {error.name}. Install Modelyard with its `{extra}` extra.", 1)
    except BrokenPipeError:  # As under `| head`. Python would complain again when it flushes.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)


def _exit(message: str, code: int) -> None:
    progress.print(f"error: {message}", style="red", soft_wrap=True)
    sys.exit(code)
