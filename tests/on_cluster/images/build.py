"""Build our images with buildah, on stand-in bases, and print what each adds to its base.

Usage, as root on Debian: python -m tests.on_cluster.images.build [TARGET...]

Bases, downloads and finished images are kept in $TESTCLUSTER_DIR/images. An image is built again only when
what it is made from has changed.
"""

import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from modelyard import __version__
from tests.on_cluster.harness.admin import ROOT
from tests.on_cluster.harness.storage_initializer import REQUIREMENT
from tests.on_cluster.images import pip_settings
from tests.support.servers import TESTCLUSTER_DIR

CACHE = TESTCLUSTER_DIR / "images"
DOCKERFILE = ROOT / "astro/images/Dockerfile"
BASES = Path(__file__).with_name("bases.Dockerfile")
REGISTRY = "localhost"
DEBIAN = "bookworm"
TARGETS = ("gateway", "engine", "benchmarks", "airflow")
INITIALIZER = f"{REGISTRY}/storage-initializer:1"


def image_name(target):
    return f"{REGISTRY}/modelyard-{target}:{__version__}"


def archive(target):
    return CACHE / f"{target}.tar"


def buildah(*arguments, quiet=False):
    command = ["buildah", "--root", CACHE / "storage", "--runroot", CACHE / "run", *arguments]
    environment = os.environ | {"TMPDIR": str(CACHE)}  # Cache mounts are kept there.
    output = subprocess.PIPE if quiet else None
    return subprocess.run(command, env=environment, stdout=output, text=True, check=True).stdout


def build(dockerfile, target, name, context, arguments):
    with tempfile.TemporaryDirectory() as folder:
        options = pip_settings.build_options(Path(folder))
        options += [f"--build-arg={key}={value}" for key, value in arguments.items()]
        buildah(
            *("build", "--isolation=chroot", "--pull-never", *options),
            *(f"--file={dockerfile}", f"--target={target}", f"--tag={name}", context),
        )


def exists(name):
    return name in buildah("images", "--format={{.Name}}:{{.Tag}}", quiet=True).split()


def digest(*parts):
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]


def pinned(package):
    return re.search(rf"(?m)^{package}==(\S+)", (ROOT / "constraints.txt").read_text())[1]


def debian():
    name = f"{REGISTRY}/debian:{DEBIAN}"
    if not exists(name):
        container = buildah("from", "scratch", quiet=True).strip()
        with tempfile.TemporaryDirectory(dir=CACHE) as folder:
            files = Path(folder, "debian")
            packages = "--include=python3-venv,ca-certificates"
            subprocess.run(["debootstrap", "--variant=minbase", packages, DEBIAN, files], check=True)
            shutil.rmtree(files / "var/cache/apt")
            buildah("add", container, files, "/")
        buildah("commit", "--rm", container, name)
    return name


def stand_in(target):
    """An image of bases.Dockerfile. Its tag changes with its recipe."""
    own = {
        "airflow-base": {"AIRFLOW": pinned("apache-airflow")},
        "storage-initializer": {"KSERVE_STORAGE": REQUIREMENT},
    }
    base = debian() if target == "python-base" else stand_in("python-base")
    arguments = {"BASE": base} | own.get(target, {})
    (recipe,) = [stage for stage in BASES.read_text().split("\n\n") if f" AS {target}\n" in stage]
    name = f"{REGISTRY}/{target}:{digest(recipe, arguments)}"
    if not exists(name):
        build(BASES, target, name, BASES.parent, arguments)
    return name


def sources():
    """The files that .dockerignore lets into a build."""
    allowed = re.findall(r"(?m)^!(.+)", (ROOT / ".dockerignore").read_text())
    paths = [DOCKERFILE, *(path for name in allowed for path in (ROOT / name, *(ROOT / name).rglob("*")))]
    files = sorted(path for path in paths if path.is_file() and "__pycache__" not in path.parts)
    return [(str(path.relative_to(ROOT)), path.read_bytes()) for path in files]


def save(image, target, name):
    archive(target).unlink(missing_ok=True)
    buildah("push", "--quiet", image, f"docker-archive:{archive(target)}:{name}")


def build_ours(target):
    bases = {"PYTHON_BASE": stand_in("python-base")}
    if target == "airflow":
        bases["AIRFLOW_BASE"] = stand_in("airflow-base")
    stamp, made_from = archive(target).with_suffix(".digest"), digest(bases, sources())
    if archive(target).exists() and stamp.exists() and stamp.read_text() == made_from:
        return
    stamp.unlink(missing_ok=True)
    name = image_name(target)
    build(DOCKERFILE, target, name, ROOT, bases)
    save(name, target, name)
    buildah("rmi", name, quiet=True)
    stamp.write_text(made_from)


def megabytes(target):
    """Of the base, and of what the target adds, unpacked. buildah makes one layer of a whole stage."""
    with tarfile.open(archive(target)) as tar:
        (manifest,) = json.load(tar.extractfile("manifest.json"))
        *base, added = (tar.getmember(layer).size / 1e6 for layer in manifest["Layers"])
    return sum(base), added


def main(targets):
    if os.geteuid() != 0 or not all(map(shutil.which, ("buildah", "debootstrap"))):
        sys.exit("Building the images needs root, and Debian's packages buildah and debootstrap.")
    if unknown := set(targets) - set(TARGETS):
        sys.exit(f"There is no stand-in base for {', '.join(sorted(unknown))}.")
    CACHE.mkdir(parents=True, exist_ok=True)
    save(stand_in("storage-initializer"), "storage-initializer", INITIALIZER)
    for target in targets:
        build_ours(target)
    for target in targets:
        base, added = megabytes(target)
        print(f"{target} adds {added:,.0f} MB to a base of {base:,.0f} MB")


if __name__ == "__main__":
    main(sys.argv[1:] or TARGETS)
