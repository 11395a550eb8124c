import subprocess
import sys

from tests.support.hub import running_hub
from tests.support.installations import environment_for, processes_of, tiny_classifier

# In a process of its own, since the Hub's client reads its address and its cache's as it is imported.
SCORE_WITH_A_CONNECTIONS_TOKEN = """
from modelyard.connections import Connections
from modelyard.installation import Installation
from modelyard.orchestration.standalone.run import stop_local_models
from modelyard.pipeline.deployed import deployed
from modelyard.pipeline.family_friendly import family_friendly
from modelyard.pipeline.reply_check import reply_check
from modelyard.pipeline.stress_check import stress_check
from tests.pipeline.building import built

Connections.hub_token = "hf_secret"
installation = Installation.load()
try:
    task = built(installation, reward_model="team/gated")
    stress_check(installation, task)
    reply_check(installation, task)
    deployed(installation, task)
    print(family_friendly(installation, task)["samples"])
finally:
    stop_local_models(installation)
"""


def test_a_gated_reward_model_and_classifier_need_only_the_connections_token(tmp_path, pytestconfig):
    safety = {"classifier": "team/gated", "unsafe_labels": ["unsafe"], "samples": 2}
    repos = {"team/gated": tiny_classifier(tmp_path / "gated")}
    with running_hub(repos, token="hf_secret", gated={"team/gated"}) as hub:
        environment = environment_for(tmp_path, family_friendly=safety)
        environment = {name: value for name, value in environment.items() if not name.startswith("HF_")}
        environment |= hub.environment | {"HF_HOME": str(tmp_path / "cache")}
        command = [sys.executable, "-c", SCORE_WITH_A_CONNECTIONS_TOKEN]
        assert subprocess.check_output(command, env=environment, cwd=pytestconfig.rootpath) == b"2\n"
    assert processes_of(tmp_path) == []
