"""Running the quantizer from a test, and auditing what it left."""

import hashlib
import json

from quantizer.job import Job, run_job
from quantizer.manifest import read_manifest
from quantizer.schemes import Scheme
from quantizer.stores import open_store


def quantize(source, dest, scheme="w8a8", **options):
    return run_job(Job(str(source), str(dest), Scheme(scheme), **{"device": "cpu"} | options))


def audited(dest):
    """The manifest, once `dest` is seen to hold exactly the files that it lists, with their checksums."""
    store = open_store(dest)
    manifest = read_manifest(store)
    assert store.list().keys() == {*manifest.files, "manifest.json"}
    for name, record in manifest.files.items():
        data = store.read(name)
        assert (len(data), hashlib.sha256(data).hexdigest()) == (record.size, record.sha256), name
    assert not half_written(dest)
    return manifest


def half_written(dest):
    store = open_store(dest)
    if store.url.startswith("s3://"):
        return [
            upload["Key"]
            for upload in store.client.list_multipart_uploads(Bucket=store.bucket).get("Uploads", [])
        ]
    return list(store.path.rglob("*.unpublished"))


def edit_tensors(folder, changes):
    """Add or replace tensors of a one-file checkpoint. None removes one."""
    from safetensors.torch import load_file, save_file

    tensors = load_file(folder / "model.safetensors") | changes
    kept = {name: tensor.contiguous().clone() for name, tensor in tensors.items() if tensor is not None}
    save_file(kept, folder / "model.safetensors", {"format": "pt"})


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
