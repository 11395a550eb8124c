import pytest
from pydantic import ValidationError

from modelyard.settings.schema import Settings
from modelyard.steps.checks import check_steps
from modelyard.steps.settings import Step


@pytest.mark.parametrize(
    ("steps", "cause"),
    [
        ([{"name": "a"}], "needs a function, or an image and a command"),
        ([{"name": "a", "image": "i"}], "needs a function, or an image and a command"),
        ([{"name": "a", "function": "f", "image": "i"}], "Keep one of the two"),
        ([{"name": "a", "function": "f"}] * 2, "two steps are named a"),
        ([{"name": "a b", "function": "f"}], "letters, digits"),
        ([{"name": "a", "function": "f", "when": "later"}], "before_deployed"),
    ],
)
def test_a_mistake_in_a_step_is_named(steps, cause):
    with pytest.raises(ValidationError, match=cause):
        Settings(steps=steps)


def test_doctor_finds_a_function_that_cannot_be_imported(tmp_path, monkeypatch, capsys):
    (tmp_path / "modelyard.toml").touch()
    (tmp_path / "beside_the_settings.py").write_text(
        "print('noise')\ndef check(record): pass\nNUMBER = 1\ndef bare(): pass\nasync def later(record): pass"
    )
    (tmp_path / "exits_on_import.py").write_text("raise SystemExit(0)")
    monkeypatch.setenv("MODELYARD_SETTINGS", str(tmp_path / "modelyard.toml"))
    monkeypatch.syspath_prepend(tmp_path / "restores-the-path")
    names = [
        "beside_the_settings:check",
        "beside_the_settings:NUMBER",
        "absent:check",
        "exits_on_import:f",
        "a b",
        "beside_the_settings:bare",
        "beside_the_settings:later",
    ]

    found = list(check_steps(Step(name="s", function=name) for name in names))

    assert [each.status for each in found] == ["ok", *["failed"] * 6]
    assert capsys.readouterr().out == ""
    assert "No module named 'absent'" in found[2].detail
