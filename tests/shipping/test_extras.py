"""Each extra lists what its code imports, and nothing else."""

import re
import sys
from importlib.metadata import metadata, packages_distributions

import grimp
import pytest
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from tests.shipping.installed import PROJECT, ROOT, brought, listed

# The parts that an extra has to run. Commands import lazily, so those without an extra are tried in test_wheel.py.
PARTS = {
    "quantizer": ["quantizer"],
    "engine": ["quantizer", "modelyard.engine"],
    "gateway-core": ["modelyard.gateway", "modelyard.profiling", "modelyard.adapters.sidecar"],
    "gateway": ["modelyard.cli", "modelyard.gateway", "modelyard.profiling"],
    "airflow": ["modelyard.cli", "modelyard.orchestration", "modelyard.web"],
}
# The quantizer reaches these only to read a pickle, use a GPU, calibrate or check, which happens in its own image.
# The gateway holds an installation's connections, and never opens the one to the cluster.
LEFT_OUT = {"gateway-core": {"torch", "kubernetes"}, "gateway": {"torch"}, "airflow": {"torch"}}
# Loaded by SQLAlchemy, pyarrow (to read times in nanoseconds) and transformers, on our behalf.
DRIVERS = {"psycopg", "pandas", "protobuf", "sentencepiece"}
# pydantic pins its own core, and Airflow's distributions share one package. lm-eval may not be installed.
LISTED_AS = {"pydantic_core": "pydantic", "airflow": "apache-airflow", "lm_eval": "lm-eval"}


@pytest.fixture(scope="module")
def imported_by():
    graph = grimp.build_graph(
        "modelyard",
        "quantizer",
        include_external_packages=True,
        exclude_type_checking_imports=True,
        cache_dir=None,
    )
    distributions = packages_distributions()

    def find(parts):
        modules = set().union(*(graph.find_upstream_modules(part, as_package=True) for part in parts))
        tops = {module.partition(".")[0] for module in modules} - sys.stdlib_module_names
        foreign = tops - {"modelyard", "quantizer"}
        return {canonicalize_name(LISTED_AS.get(top) or distributions[top][0]) for top in foreign}

    return find


def names(extra):
    return {canonicalize_name(each.name) for each in listed(extra)}


@pytest.mark.parametrize("extra", PARTS)
def test_an_extra_lists_what_its_code_imports_and_no_more(extra, imported_by):
    imported = imported_by(PARTS[extra])
    assert imported - names(extra) == LEFT_OUT.get(extra, set()), f"add these to the extra {extra}"
    unused = names(extra) - names("") - imported - DRIVERS
    assert {name for name in unused if "-providers-" not in name} == set()


def test_the_harness_needs_nothing_that_its_image_lacks(imported_by):
    assert imported_by(["modelyard.harness"]) <= names("benchmarks-core")
    assert not names("benchmarks-core") & {"kubernetes", "sqlalchemy", "fastapi"}


def test_each_image_installs_an_extra_that_exists():
    dockerfile = (ROOT / "astro/images/Dockerfile").read_text()
    installed = set(re.findall(r"-r /dist/([\w-]+)\.txt", dockerfile))
    assert installed == set(re.search(r"for extra in (.+);", dockerfile)[1].split())
    assert installed <= set(PROJECT["optional-dependencies"])  # pip only warns of an unknown one.


def test_the_airflow_extra_lists_the_providers_that_are_imported():
    source = "\n".join(
        path.read_text() for folder in ("include", "dags") for path in (ROOT / folder).rglob("*.py")
    )
    imported = re.findall(r"^\s*from airflow\.providers\.((?:cncf\.|common\.)?\w+)", source, re.MULTILINE)
    wanted = {f"apache-airflow-providers-{name.replace('.', '-')}" for name in imported}
    assert {name for name in names("airflow") if "-providers-" in name} == wanted


def test_the_constraints_pin_each_of_our_requirements_to_a_version_that_we_allow():
    lines = re.findall(r"^([\w.-]+)==(\S+)", (ROOT / "constraints.txt").read_text(), re.MULTILINE)
    pins = {canonicalize_name(name): version for name, version in lines}
    assert [each for each in listed("dev") if pins[canonicalize_name(each.name)] not in each.specifier] == []
    # What torch brings depends on its build.
    assert brought(listed("local")) - brought(
        each for each in listed("local") if each.name == "torch"
    ) <= set(pins)


@pytest.mark.parametrize("python", ["3.11.2", "3.12.0"], ids=["Debian 12", "the images"])
def test_the_pinned_versions_install_on_other_pythons_than_ours(python):
    """Or pip backtracks for many minutes, and does not say which pin is at fault."""
    allowed = {name: metadata(name).get("Requires-Python", "") for name in brought(listed("dev"))}
    assert [name for name, versions in allowed.items() if python not in SpecifierSet(versions)] == []
