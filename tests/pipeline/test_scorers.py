import subprocess
import sys

from tests.support.hub import running_hub
from tests.support.installations import environment_for, processes_of, tiny_classifier

# In a process of its own, since the Hub's client reads its address and its cache's as it is imported.
SCORE_WITH_A_CONNECTIONS_TOKEN = """
from modelyard.laptop.run import stop_local_models
from modelyard.site import Site
from modelyard.stages import deploy
from modelyard.stages.family_friendly import family_friendly
from tests.stages.building import built

Site.hub_token = "hf_secret"
site = Site.load()
try:
    job = built(site, reward_model="team/gated")
    deploy.stress_check(site, job)
    deploy.deployed(site, job)
    print(family_friendly(site, job)["samples"])
finally:
    stop_local_models(site)
"""


def test_a_gated_reward_model_and_classifier_need_only_the_sites_token(tmp_path, pytestconfig):
    safety = {"classifier": "team/gated", "unsafe_labels": ["unsafe"], "samples": 2}
    repos = {"team/gated": tiny_classifier(tmp_path / "gated")}
    with running_hub(repos, token="hf_secret", gated={"team/gated"}) as hub:
        environment = environment_for(tmp_path, family_friendly=safety)
        environment = {name: value for name, value in environment.items() if not name.startswith("HF_")}
        environment |= hub.environment | {"HF_HOME": str(tmp_path / "cache")}
        command = [sys.executable, "-c", SCORE_WITH_A_CONNECTIONS_TOKEN]
        assert subprocess.check_output(command, env=environment, cwd=pytestconfig.rootpath) == b"2\n"
    assert processes_of(tmp_path) == []
