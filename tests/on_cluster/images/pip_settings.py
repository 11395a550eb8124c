"""Let pip inside a build use the indexes and certificates that it uses on this machine."""

import ast
import subprocess
import sys
from pathlib import Path
from urllib.parse import unquote, urlsplit

CERTIFICATES = Path("/etc/ssl/certs")
SOURCES = ("index-url", "extra-index-url", "find-links")
PASSED_ON = (*SOURCES, "cert", "client-cert", "proxy", "trusted-host", "timeout", "default-timeout")
SECTIONS = ("global", "install", ":env:")  # A later one overrides an earlier one.


def build_options(folder):
    """Options for buildah. Everything is mounted, so none of it ends up in an image."""
    settings = read_settings()
    file = folder / "pip.conf"
    file.write_text("[global]\n" + "".join(f"{name} = {value}\n" for name, value in settings.items()))
    options = [f"--volume={file}:/etc/pip.conf:ro"]
    options += [f"--volume={path}:{path}:ro" for path in sorted(local_paths(settings))]
    if settings.keys() & SOURCES:
        # The Dockerfile's index of CPU wheels would replace these, and may be out of reach.
        options.append("--build-arg=PIP_EXTRA_INDEX_URL=")
    return options


def read_settings():
    listing = subprocess.check_output([sys.executable, "-m", "pip", "config", "list"], text=True)
    found = dict(line.split("=", 1) for line in listing.splitlines())
    return {
        name: " ".join(ast.literal_eval(found[f"{section}.{name}"]).split())
        for section in SECTIONS
        for name in PASSED_ON
        if f"{section}.{name}" in found
    }


def local_paths(settings):
    paths = {CERTIFICATES}
    for name, value in settings.items():
        for url in map(urlsplit, value.split()):
            if url.scheme in ("", "file") and url.path.startswith("/"):
                path = Path(unquote(url.path))
                # An index's pages link to files beside it.
                paths.add(path.parent if name.endswith("index-url") else path)
    return {path for path in paths if path.exists() and not paths.intersection(path.parents)}
