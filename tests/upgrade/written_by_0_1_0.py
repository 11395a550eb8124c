"""A script for release 0.1.0's own code: deploy tiny models, and print what that release shows of them.

It calls the tasks' functions directly, since four runs of Airflow would take minutes.
"""

import json
import sys
from pathlib import Path

from modelyard.site import Site
from modelyard.stages import deploy, profile, quantize
from modelyard.stages.family_friendly import family_friendly
from typer.testing import CliRunner

import modelyard
from modelyard.cli.main import app
from tests.support.sites import job_for, submitted

assert Path(modelyard.__file__).is_relative_to(Path.cwd()), "this is not the old release"
root, site = Path(sys.argv[1]), Site.load()


def command(*arguments):
    result = CliRunner().invoke(app, [*arguments, "--json"], catch_exceptions=False)
    return json.loads(result.stdout)


reward = {"reward_model": str(root / "models/classifier")}
fields = {"rewarded": reward, "protected": {}, "promoted": {}, "inactive": reward}
jobs = {name: job_for(submitted(site, name, **given), target="cpu") for name, given in fields.items()}
for stage in (quantize.run_here, deploy.render, deploy.deploy, deploy.stress_check, deploy.deployed):
    for job in jobs.values():
        stage(site, job)
for stage in (profile.profile, family_friendly):
    stage(site, jobs["inactive"])

ids = {name: job.submission_id for name, job in jobs.items()}
battles = root / "battles.csv"
rows = [f"{number},{ids['rewarded']},{ids['promoted']},{winner}" for number, winner in enumerate("AAB" * 4)]
battles.write_text("\n".join(["battle_id,model_a,model_b,winner", *rows]))
command("battles", "import", str(battles))
command("protect", ids["protected"], "--reason", "A customer uses it.")
command("promote", ids["promoted"], "--as", "prod")
command("deactivate", ids["inactive"])

shown = {"records": {name: command("show", each) for name, each in ids.items()}, "names": command("names")}
(root / "shown.json").write_text(json.dumps(shown))
