import contextlib
from urllib.parse import quote

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from modelyard.db.database import Database
from modelyard.db.url import parse_url
from modelyard.errors import BadInput, ModelyardError
from tests.support.installations import environment_for, modelyard
from tests.support.servers import free_port

passwords = st.text("@:/?#&=%$[]\\ \n'\"a1", max_size=4).map(lambda middle: f"hunter{middle}canary")


@given(passwords)
@example("hunter@canary")
@example("hunter@a/?canary")
def test_a_password_is_read_whole_or_refused(password):
    try:
        url = parse_url(f"postgresql://me:{password}@127.0.0.1/yard")
    except BadInput as error:
        outcome = str(error)
    else:
        outcome = url.render_as_string(hide_password=True)
    assert outcome in (
        "postgresql://me:***@127.0.0.1/yard",
        "database_url is ambiguous. In its password and its options, write @ as %40 and ? as %3F.",
    )


@given(passwords)
def test_an_escaped_password_is_taken(password):
    assert parse_url(f"postgresql://me@org:{quote(password, safe='')}@127.0.0.1/yard").password == password


@pytest.mark.parametrize("password", ["hunter@canary", "hunter&canary=1"])
def test_a_password_among_the_options_is_not_printed(password):
    url = f"postgresql://127.0.0.1:{free_port()}/yard?user=me&password={password}"
    with pytest.raises(ModelyardError) as raised, contextlib.closing(Database(url)):
        pass
    assert "canary" not in str(raised.value)


def test_commands_print_no_part_of_a_password_with_an_at_sign(tmp_path):
    url = f"postgresql://me:hunter@canary@127.0.0.1:{free_port()}/yard"
    for done in (
        modelyard("list", env=environment_for(tmp_path, database_url=url), check=2),
        modelyard("up", "--airflow-database", url, env=environment_for(tmp_path), check=2),
    ):
        assert "%40" in done.stderr
        assert "canary" not in done.stdout + done.stderr
