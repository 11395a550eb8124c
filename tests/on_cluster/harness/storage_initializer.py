"""KServe's own storage initializer, configured as its pod webhook does it. Run this module to install it.

It follows `pkg/credentials` and `pkg/webhook/admission/pod/storage_initializer_injector.go` of KServe 0.20, with
the defaults of its Helm chart. So of a secret, only the keys that KServe knows reach the download.
"""

import base64
import subprocess
import sys
from pathlib import Path

from tests.on_cluster.harness.admin import NAMESPACE

REQUIREMENT = "kserve-storage==0.20.0"
FOLDER = Path(sys.prefix, REQUIREMENT.replace("==", "-"))
MODELS = {"name": "kserve-provision-location", "mountPath": "/mnt/models"}
KEYS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
ROLE_ANNOTATION = "eks.amazonaws.com/role-arn"
# Each is a key of the secret, which the annotation serving.kserve.io/s3-SUFFIX overrides.
SUFFIXES = {
    "S3_ENDPOINT": "endpoint",
    "S3_USE_HTTPS": "usehttps",
    "S3_VERIFY_SSL": "verifyssl",
    "awsAnonymousCredential": "useanoncredential",
    "AWS_DEFAULT_REGION": "region",
    "S3_USER_VIRTUAL_BUCKET": "usevirtualbucket",
    "S3_USE_ACCELERATE": "useaccelerate",
    "AWS_CA_BUNDLE": "cabundle",
    "AWS_CA_BUNDLE_CONFIGMAP": "cabundle-configmap",
}

# The package lacks the image's entry point. Like that, this ends with a line of the log, and no traceback.
PROGRAM = """
import sys
from kserve_storage import Storage, logging
logging.configure_logging()
try:
    Storage.download_files([sys.argv[1]], [sys.argv[2]])
except Exception as error:
    start = "Storage initialization failed"
    if not isinstance(error, RuntimeError):
        start = "Unexpected error during storage initialization"
    logging.logger.error("%s: %s", start, error)
    sys.exit(1)
"""


def credentials(core, account_name):
    """The variables that the download gets from a service account and the secrets that it lists."""
    account = core.read_namespaced_service_account(account_name, NAMESPACE)
    annotations = account.metadata.annotations or {}
    found = store_variables(annotations, {}) if ROLE_ANNOTATION in annotations else {}
    for name in (listed.name for listed in account.secrets or []):
        secret = core.read_namespaced_secret(name, NAMESPACE)
        data = {key: base64.b64decode(value).decode() for key, value in (secret.data or {}).items()}
        if "AWS_SECRET_ACCESS_KEY" in data:
            found |= {key: {"valueFrom": {"secretKeyRef": {"name": name, "key": key}}} for key in KEYS}
            found |= store_variables(secret.metadata.annotations or {}, data)
    return [{"name": name} | source for name, source in found.items()]


def store_variables(annotations, data):
    values = {
        name: annotations.get(f"serving.kserve.io/s3-{suffix}", data.get(name))
        for name, suffix in SUFFIXES.items()
    }
    uses_https = values.pop("S3_USE_HTTPS")
    if url := (values["S3_ENDPOINT"] or "").strip():
        if url.lower().startswith(("http://", "https://")):
            uses_https = "1" if url.lower().startswith("https") else "0"
        else:
            url = f"{'http' if uses_https == '0' else 'https'}://{url}"
        values |= {
            "S3_USE_HTTPS": uses_https,
            "S3_ENDPOINT": url.partition("://")[2],
            "AWS_ENDPOINT_URL": url,
        }
    return {name: {"value": value} for name, value in values.items() if value}


def inject(pod, variables, image=None):
    """Without an `image` that has the package, it runs on the Python that the server mounts."""
    server = pod["containers"][0]
    source = next((each for each in server["env"] if each["name"] == "STORAGE_URI"), None)
    if not source:
        return
    initializer = {
        "name": "storage-initializer",
        "image": image,
        "command": ["python", "-c", PROGRAM],
        "args": [source["value"], MODELS["mountPath"]],
        "env": [*variables, {"name": "AWS_EC2_METADATA_DISABLED", "value": "true"}],
        # KServe asks for 100m and 100Mi, with which fewer pods would fit a small machine.
        "resources": {"requests": {"cpu": "50m", "memory": "16Mi"}, "limits": {"cpu": "1", "memory": "1Gi"}},
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "runAsNonRoot": True,
            "capabilities": {"drop": ["ALL"]},
        },
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": [MODELS],
    }
    if not image:
        initializer |= {key: server[key] for key in ("image", "imagePullPolicy")}
        initializer["env"] += [each for each in server["env"] if each["name"] == "PATH"]
        initializer["env"].append({"name": "PYTHONPATH", "value": str(FOLDER)})
        initializer["volumeMounts"] += [
            each for each in server["volumeMounts"] if each["name"].startswith("host-")
        ]
    mount_certificates(pod, initializer)
    pod["initContainers"] = [*pod.get("initContainers", []), initializer]
    pod["volumes"].append({"name": MODELS["name"], "emptyDir": {}})
    server["volumeMounts"].append(MODELS | {"readOnly": True})
    source["value"] = MODELS["mountPath"]


def mount_certificates(pod, initializer):
    values = {each["name"]: each.get("value") for each in initializer["env"]}
    if name := values.get("AWS_CA_BUNDLE_CONFIGMAP"):
        folder = str(Path(values.get("AWS_CA_BUNDLE", "/etc/ssl/custom-certs/cabundle.crt")).parent)
        pod["volumes"].append({"name": "cabundle-cert", "configMap": {"name": name}})
        initializer["volumeMounts"].append({"name": "cabundle-cert", "mountPath": folder, "readOnly": True})
        initializer["env"] += [
            {"name": "CA_BUNDLE_CONFIGMAP_NAME", "value": name},
            {"name": "CA_BUNDLE_VOLUME_MOUNT_POINT", "value": folder},
        ]


def install():
    """For S3 it needs only boto3 and requests, which we have. The other clouds' clients are left out."""
    if not FOLDER.exists():
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps"]
        subprocess.run([*pip, "--target", FOLDER, REQUIREMENT], check=True)


if __name__ == "__main__":
    install()
