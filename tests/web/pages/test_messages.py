import re

import pytest
import typer.main

from modelyard.cli.main import app
from modelyard.web.pages.messages import BUTTONS, prose


@pytest.mark.parametrize(
    ("message", "on_a_page"),
    [
        ("Run `modelyard redeploy a_v1`.", 'Use <b>Redeploy</b> on <a href="../submissions/a_v1">a_v1</a>.'),
        ("First run `modelyard unpromote x`.", 'First use <b>Remove</b> on <a href="../names/x">x</a>.'),
        ("`modelyard resubmit` does it.", "<b>Resubmit</b> on its page does it."),
        ("No. `modelyard list` shows it.", 'No. <a href="../">The leaderboard</a> shows it.'),
        ("Run `modelyard ab-test end t`.", "Run <code>modelyard ab-test end t</code>."),
        ("Promote it with --force.", "Promote it with Force ticked."),
        ("Set `<b>` for <i>.", "Set <code>&lt;b&gt;</code> for &lt;i&gt;."),
        ("It's not '`modelyard list`'.", "It&#39;s not &#39;`modelyard list`&#39;."),
        (
            '`modelyard scale "><b>`',
            '<b>Scale</b> on <a href="../submissions/%22%3E%3Cb%3E">&#34;&gt;&lt;b&gt;</a>',
        ),
    ],
)
def test_a_message_is_worded_for_a_page_and_stays_text(message, on_a_page):
    assert prose(message, "../") == on_a_page


def test_a_page_in_a_file_has_no_buttons_so_it_keeps_the_command():
    assert prose("Run `modelyard redeploy a`.", None) == "Run <code>modelyard redeploy a</code>."


def test_each_button_stands_for_a_command():
    assert set(BUTTONS) <= set(typer.main.get_command(app).list_commands(None))


def test_a_failure_is_markup_for_a_pages_script_and_plain_for_everybody_else(http):
    def answer(**headers):
        return http.post("/api/submissions/nobody/protect", headers=headers).json()

    assert "`modelyard list`" in answer()["detail"]
    assert re.findall('href="(.*?)"', answer(**{"Modelyard-Root": "../"})["markup"]) == ["../", "../names"]
    assert answer(**{"Modelyard-Root": "https://elsewhere.test/"}) == answer()
