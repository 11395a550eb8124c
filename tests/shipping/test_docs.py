"""The manual's links lead somewhere, and its commands and flags exist."""

import re
from typing import get_args

import pytest
import typer
from markdown_it import MarkdownIt
from pydantic import BaseModel

from modelyard.cli.main import app
from modelyard.settings.schema import Settings
from tests.shipping.installed import ROOT

MANUAL = sorted((ROOT / "docs").glob("*.md"))
each_page = pytest.mark.parametrize("page", [ROOT / "README.md", *MANUAL], ids=lambda page: page.name)


def tokens(page):
    blocks = MarkdownIt().enable("table").parse(page.read_text())
    return [token for block in blocks for token in (block, *(block.children or ()))]


def links(page):
    targets = (token.attrs.get("href") or token.attrs.get("src") for token in tokens(page))
    return [target for target in targets if target and "://" not in target]


def anchors(page):
    """As GitHub makes them."""
    found = tokens(page)
    titles = (found[index + 1].content for index, token in enumerate(found) if token.type == "heading_open")
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def code_lines(page):
    code = (token.content for token in tokens(page) if token.type in ("fence", "code_inline"))
    return [line.partition(" # ")[0] for text in code for line in text.replace("\\\n", " ").splitlines()]


@each_page
def test_links_lead_to_a_file_and_a_heading(page):
    def leads_somewhere(link):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        return target.exists() and (not anchor or anchor in anchors(target))

    assert [link for link in links(page) if not leads_somewhere(link)] == []


@each_page
def test_commands_and_their_flags_exist(page):
    def exists(words):
        command = typer.main.get_command(app)
        while words and hasattr(command, "commands") and words[0][0].islower():
            if not (command := command.commands.get(words.pop(0))):
                return False
        flags = {"--help"}.union(*(each.opts + each.secondary_opts for each in command.params))
        return flags >= set(re.findall(r"--[\w-]+", " ".join(words)))

    calls = re.findall(
        r"(?:^|^\$ |bin/| -- )modelyard ([^|;&)\n]+)", "\n".join(code_lines(page)), re.MULTILINE
    )
    assert [call for call in calls if not exists(call.split())] == []


@each_page
def test_benchmarks_and_make_targets_exist(page):
    code = "\n".join(code_lines(page))
    benchmarks = {path.stem for path in (ROOT / "benchmarks").iterdir()}
    targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    assert set(re.findall(r"-m benchmarks\.([a-z_]+)", code)) <= benchmarks
    assert set(re.findall(r"\bmake ([a-z-]+)", code)) <= set(targets)


def test_the_readme_lists_every_page():
    assert {f"docs/{page.name}" for page in MANUAL} - set(links(ROOT / "README.md")) == set()


def setting_names(annotation):
    """The keys of a table of settings, and of all tables within it."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        for name, field in annotation.model_fields.items():
            yield name
            yield from setting_names(field.annotation)
    for part in get_args(annotation):
        yield from setting_names(part)


def words_in_code(*pages):
    return set(re.findall(r"\w+", " ".join(line for page in pages for line in code_lines(page))))


def test_every_setting_is_in_the_manual_and_the_settings_page_leads_to_it():
    assert set(setting_names(Settings)) - words_in_code(*MANUAL) == set()
    assert set(Settings.model_fields) - words_in_code(ROOT / "docs/settings.md") == set()
