from modelyard.orchestration.submit import form
from modelyard.submissions.schema import parse_submission
from tests.support.installations import quick_installation


def test_the_form_leaves_the_formatter_and_the_stopping_words_to_intake(tmp_path):
    untouched = {name: param.value for name, param in form(quick_installation(tmp_path).settings).items()}
    submission = parse_submission(untouched | {"model_repo": "owner/name"})
    assert (submission.formatter, submission.generation_params.stopping_words) == (None, None)
