"""The built wheel, installed by pip beside what each extra brings, and used from an empty folder."""

import json
import re
import shutil
import subprocess
import sys
import zipfile
from functools import cache

import pytest

from tests.shipping.installed import ROOT, STANDING_DAGS, Environment
from tests.support.installations import environment_for
from tests.support.models import tiny_model
from tests.support.servers import free_port


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from the source distribution, which proves that one too."""
    folder = tmp_path_factory.mktemp("wheel")
    command = [sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, ROOT]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="module")
def install(wheel, tmp_path_factory):
    return cache(lambda extra="": Environment(tmp_path_factory.mktemp("venv"), extra, wheel))


def files_in(folder):
    paths = (path for path in folder.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    return {path.relative_to(folder).as_posix() for path in paths}


def test_the_wheel_carries_the_dags_the_examples_and_every_data_file(wheel):
    beside = {f"modelyard/{name}/{file}" for name in ("dags", "examples") for file in files_in(ROOT / name)}
    with zipfile.ZipFile(wheel) as archive:
        carried = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert carried == files_in(ROOT / "include") | beside | {"modelyard/constraints.txt"}
    assert {"modelyard/examples/smollm2.json", "modelyard/db/migrations/env.py"} <= carried


@pytest.mark.servers
def test_a_git_url_gives_the_same_files_as_the_wheel(wheel, tmp_path):
    repository = tmp_path / "repository"
    ignored = shutil.ignore_patterns(".*_cache", ".git", ".venv", "__pycache__", "build", "tests")
    shutil.copytree(ROOT, repository, ignore=ignored)
    git = ["git", "-C", repository, "-c", "user.name=Test", "-c", "user.email=test@example.com"]
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "All that git does not ignore"]):
        subprocess.run([*git, *words], check=True)
    pip = [sys.executable, "-m", "pip", "wheel", "-q", "--no-index", "--no-deps", "--no-build-isolation"]
    subprocess.run([*pip, "--wheel-dir", tmp_path, f"git+{repository.as_uri()}"], check=True)
    with zipfile.ZipFile(wheel) as built, zipfile.ZipFile(tmp_path / wheel.name) as from_git:
        assert sorted(from_git.namelist()) == sorted(built.namelist())


@pytest.mark.servers
def test_the_carried_example_runs_through_the_pipeline(install, tmp_path):
    local = install("local")
    settings = environment_for(tmp_path)["MODELYARD_SETTINGS"]
    local.run("modelyard", "examples", home=tmp_path)
    example = tmp_path / "examples/smollm2.json"
    tiny = {"model_repo": str(tiny_model(tmp_path / "models/tiny"))}
    example.write_text(json.dumps(json.loads(example.read_text()) | tiny))

    done = local.run("modelyard", "run", example, "--json", home=tmp_path, MODELYARD_SETTINGS=settings)

    record = json.loads(done.stdout)
    assert [each["status"] for each in record["status_history"]] == ["pending", "deployed", "inactive"]
    assert record["latencies"]
    assert record["family_friendly_score"] is not None


def test_the_documented_setting_gives_an_airflow_without_torch_each_dag_and_the_plugin_once(
    install, tmp_path
):
    page = (ROOT / "docs/getting-started.md").read_text()
    name, value = re.search(r"export (\w+DAG_BUNDLE_CONFIG_LIST)='(.+?)'", page, re.DOTALL).groups()
    for folder in ("dags", "plugins"):
        (tmp_path / folder).mkdir()
    (tmp_path / "dags/theirs.py").write_text("from airflow.sdk import DAG\ndag = DAG('theirs')\n")
    # Left over from a time without the wheel.
    (tmp_path / "plugins/modelyard_plugin.py").symlink_to(ROOT / "plugins/modelyard_plugin.py")
    airflow = install("airflow")

    found = airflow.airflow_finds(tmp_path, **{name: value})

    assert not airflow.has("torch")
    assert found["package"].startswith(str(airflow.installation))
    assert found["dags"] == [*STANDING_DAGS, "theirs"]
    assert found["plugins"].count("modelyard") == 1
    assert (tmp_path / "state/modelyard.db").exists(), "the generator should have migrated a database"


def test_the_quantizer_runs_without_airflow(install, tmp_path):
    quantizer, source = install("quantizer"), tiny_model(tmp_path / "tiny")

    arguments = (source, "out", "--quantization", "q4", "--target", "cpu", "--check")
    quantizer.run("python", "-m", "quantizer", *arguments, home=tmp_path)

    assert not any(map(quantizer.has, ("airflow", "sqlalchemy")))
    assert json.loads((tmp_path / "out/manifest.json").read_text())["check"]["kl"] > 0


def test_the_gateways_image_keeps_keys_without_pandas_or_the_clusters_client(install, tmp_path):
    image = install("gateway-core")

    done = image.run(
        "modelyard", "keys", "add", "shop", "--metrics", home=tmp_path, MODELYARD_PLATFORM="kubernetes"
    )

    assert not any(map(image.has, ("kubernetes", "pandas", "pyarrow", "torch")))
    assert len(done.stdout.split()) == 1


def test_without_extras_a_user_gets_the_files_of_a_checkout_and_can_validate_and_submit(install, tmp_path):
    def modelyard(*arguments, **options):
        return install().run("modelyard", *arguments, home=tmp_path, **options)

    assert not any(map(install().has, ("airflow", "torch", "numpy")))
    assert modelyard("constraints").stdout == (ROOT / "constraints.txt").read_text()
    modelyard("examples")
    assert files_in(tmp_path / "examples") == files_in(ROOT / "examples")
    assert "Valid." in modelyard("validate", "examples/nemo.json").stdout
    nowhere = {"MODELYARD_AIRFLOW_URL": f"http://127.0.0.1:{free_port()}", "MODELYARD_AIRFLOW_TOKEN": "any"}
    assert "Cannot reach" in modelyard("submit", "examples/nemo.json", check=1, **nowhere).stderr


@pytest.mark.parametrize(
    ("extra", "command", "wanted"),
    [("", ["list"], "gateway"), ("", ["run", "it.json"], "local"), ("airflow", ["run", "it.json"], "local")],
)
def test_a_command_names_the_extra_that_it_lacks(install, tmp_path, extra, command, wanted):
    (tmp_path / "it.json").write_text('{"model_repo": "./absent"}')
    done = install(extra).run("modelyard", *command, home=tmp_path, check=1)
    assert done.stderr.endswith(f"Install Modelyard with its `{wanted}` extra.\n")
    assert done.stderr.count("\n") == 1
