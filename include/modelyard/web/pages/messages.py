"""Modelyard's messages are written for a terminal. This words them for a page."""

import re
from urllib.parse import quote

from markupsafe import Markup, escape

BUTTONS = {
    "redeploy": "Redeploy",
    "resubmit": "Resubmit",
    "scale": "Scale",
    "add-target": "Add a target",
    "promote": "Promote",
    "protect": "Protect",
    "unprotect": "Unprotect",
    "deactivate": "Deactivate",
    "teardown": "Tear down",
    "cancel": "Cancel",
}
"""Of a submission's page, by the command that does the same."""
_NAME_BUTTONS = {"rollback": "Roll back", "unpromote": "Remove"}
_LISTS = {
    "list": ("", "the leaderboard"),
    "names": ("names", "the page Releases"),
    "keys list": ("keys", "the page Keys"),
}
_OPTIONS = {
    "with --force": "with Force ticked",
    "without --share or --auto": "to all of the traffic",
    "Give --auto": "To climb by itself, give it",
    " (--model)": "",
    " (--battles)": "",
    " (--metrics)": "",
}
_PARTS = re.compile(
    r"(?P<quoted>(?<!\w)'[^'\n]{0,200}'(?!\w))"  # What a user typed, which stays as it is.
    r"|(?P<run>\b[Rr]un )?(?<!`)`(?P<code>[^`\n]+)`(?!`)"
    rf"|(?P<option>{'|'.join(map(re.escape, _OPTIONS))})(?![\w-])"
)


def prose(message: str | None, root: str | None) -> Markup:
    """Escaped, with `code` set as code. If `root` leads to the pages, a command gives way to its button."""
    message, parts, done = message or "", [], 0
    for found in _PARTS.finditer(message):
        parts += [escape(message[done : found.start()]), _reword(found, root)]
        done = found.end()
    return Markup().join([*parts, escape(message[done:])])


def _reword(found: re.Match[str], root: str | None) -> Markup:
    if not (code := found["code"]):
        return escape(_OPTIONS[found["option"]] if root and found["option"] else found[0])
    run, before = found["run"] or "", found.string[max(found.start() - 2, 0) : found.start()]
    if root and (command := code.removeprefix("modelyard ")) in _LISTS:
        path, title = _LISTS[command]
        starts_sentence = not run and before in ("", ". ")
        place = _link(root + path, title[0].upper() + title[1:] if starts_sentence else title)
        return {"Run ": "See ", "run ": "see ", "": ""}[run] + place
    if root and (button := _button(code.split(), root)):
        return {"Run ": "Use ", "run ": "use ", "": ""}[run] + button
    return Markup("{}<code>{}</code>").format(run, code)


def _button(words: list[str], root: str) -> Markup | None:
    match words:
        case ["modelyard", command, name] if command in _NAME_BUTTONS:
            label, page = _NAME_BUTTONS[command], _link(f"{root}names/{quote(name, safe='')}", name)
        case ["modelyard", command] | ["modelyard", command, "ID", *_] if command in BUTTONS:
            label, page = BUTTONS[command], Markup("its page")
        case ["modelyard", command, model, *_] if command in BUTTONS:
            label, page = BUTTONS[command], _link(f"{root}submissions/{quote(model, safe='')}", model)
        case _:
            return None
    return Markup("<b>{}</b> on {}").format(label, page)


def _link(address: str, text: str) -> Markup:
    return Markup('<a href="{}">{}</a>').format(address, text)
