"""Whether the cluster would take our pods and services."""

from collections.abc import Iterator

from kubernetes.client import ApiClient

from modelyard.errors import BadInput, ModelyardError
from modelyard.findings import Finding, Status
from modelyard.platforms.interface import Owner, QuantizeJob, Role, ServiceSpec, StepJob
from modelyard.platforms.kubernetes import Resource
from modelyard.platforms.kubernetes.api import PERMISSIONS
from modelyard.platforms.kubernetes.inference_services import GROUP, PLURAL, VERSION, inference_service
from modelyard.platforms.kubernetes.inspector import Inspector
from modelyard.platforms.kubernetes.jobs import quantize_pod, step_pod
from modelyard.platforms.kubernetes.nodes import judge_pool
from modelyard.platforms.kubernetes.settings import KubernetesSettings
from modelyard.platforms.kubernetes.usage import pool_and_gpus
from modelyard.platforms.kubernetes.workloads import GIB
from modelyard.settings.schema import Settings

AIRFLOW_ACCOUNT = "modelyard-airflow"
_APPLY = "Apply astro/cluster/namespace.yaml and rbac.yaml."
_AS_ADMIN = "Run this with an administrator's KUBECONFIG too."


def check_cluster(client: ApiClient, settings: Settings) -> Iterator[Finding]:
    cluster = Inspector(client, settings.kubernetes.namespace)
    where = f"Kubernetes {cluster.version()} at {client.configuration.host}"
    user = cluster.user()
    yield Finding("cluster", Status.OK, f"{where} accepts our login as {user}.")
    yield (crd := _check_crd(cluster))
    yield (permissions := _check_permissions(cluster, user, settings.kubernetes.namespace))
    yield check_accounts(cluster, settings.kubernetes)
    if crd.status == permissions.status == Status.OK:
        yield _check_admission(cluster, settings)
    if cluster.may("list", "", "nodes", everywhere=True):
        nodes = cluster.nodes()
        yield from (judge_pool(settings, target, nodes) for target in settings.pools)
    else:
        yield Finding("pools", Status.SKIPPED, "This account may not list nodes.", _AS_ADMIN)


def check_step_pools(settings: Settings) -> Iterator[Finding]:
    """Time on GPUs of no pool can never be priced, so it is worth a warning before the step first runs."""
    if not (settings.prices and settings.kubernetes.image_registry):
        return
    for step in settings.steps:
        if not step.image:
            continue
        pod = step_pod(settings.kubernetes, StepJob.of(step, Owner("doctor", "doctor"), "{}"))
        pool, gpus = pool_and_gpus(pod, settings.pools)
        if gpus and pool not in settings.pools:
            detail = f"{step.name} asks for {pool} on no pool, so every cost that includes it will be null."
            remedy = "Set spec.nodeSelector in its pod_template to a pool's node_selector."
            yield Finding("steps", Status.WARNING, detail, remedy)


def _check_crd(cluster: Inspector) -> Finding:
    kind = f"{PLURAL} of {GROUP}/{VERSION}"
    if cluster.has_kserve():
        return Finding("crd", Status.OK, f"The cluster serves {kind}.")
    return Finding(
        "crd", Status.FAILED, f"The cluster has no {kind}.", "Install KServe: see docs/kubernetes.md."
    )


def _check_permissions(cluster: Inspector, user: str, namespace: str) -> Finding:
    """An administrator's own rights say nothing about Airflow's, so ask about its account if we may."""
    may_ask = cluster.may("create", "authorization.k8s.io", "subjectaccessreviews", everywhere=True)
    account = AIRFLOW_ACCOUNT if may_ask else ""
    missing = [
        f"{verb} {resource}"
        for (group, resource), verbs in PERMISSIONS.items()
        for verb in verbs
        if not cluster.may(verb, group, resource, account=account)
    ]
    if missing:
        detail = f"In {namespace}, {account or user} may not: {', '.join(missing)}."
        return Finding("permissions", Status.FAILED, detail, _APPLY)
    return Finding("permissions", Status.OK, f"In {namespace}, {account or user} may do all that tasks need.")


def check_accounts(cluster: Inspector, kubernetes: KubernetesSettings) -> Finding:
    def failed(detail: str, remedy: str) -> Finding:
        return Finding("accounts", Status.FAILED, detail, remedy)

    if not all(cluster.may("get", "", resource) for resource in ("serviceaccounts", "secrets")):
        return Finding("accounts", Status.SKIPPED, "This account may not read secrets.", _AS_ADMIN)
    serving, secret = kubernetes.serving_service_account, kubernetes.s3_secret
    accounts = {name: cluster.account(name) for name in (kubernetes.job_service_account, serving)}
    if missing := [name for name, account in accounts.items() if not account]:
        return failed(f"There is no service account {' or '.join(missing)}.", _APPLY)
    listed = [entry["name"] for entry in (accounts[serving] or {}).get("secrets", [])]
    if missing := [name for name in listed if cluster.secret(name) is None]:
        remedy = (
            "Create it from astro/cluster/secrets.yaml.template, or with a cloud role take it off the list."
        )
        return failed(f"{serving} lists the secret {missing[0]}, which does not exist.", remedy)
    keys = cluster.secret(secret) or {}
    if finding := _check_secret(secret, keys):
        return finding
    if keys and secret not in listed:
        detail = f"{serving} does not list the secret {secret}, so KServe will download without it."
        return Finding("accounts", Status.WARNING, detail, "Add it to the account's `secrets`.")
    return Finding("accounts", Status.OK, f"{' and '.join(accounts)} exist, and so do the secrets they list.")


def _check_secret(name: str, keys: Resource) -> Finding | None:
    """Our pods get the whole secret, and KServe's download only the keys that it knows."""
    if keys.get("AWS_ENDPOINT_URL") != keys.get("S3_ENDPOINT"):
        detail = f"AWS_ENDPOINT_URL and S3_ENDPOINT differ in the secret {name}."
        remedy = "Give both the same URL: the quantizer reads the first, and KServe the second."
        return Finding("accounts", Status.FAILED, detail, remedy)
    if keys.get("AWS_SESSION_TOKEN"):
        detail = f"KServe downloads with the keys of the secret {name}, but without its AWS_SESSION_TOKEN."
        return Finding("accounts", Status.FAILED, detail, "Use keys that need no token, or a cloud role.")
    # These two only warn, since KServe's own settings may make up for them.
    if keys.get("S3_ENDPOINT") and "AWS_SECRET_ACCESS_KEY" not in keys:
        detail = f"The secret {name} has no AWS_SECRET_ACCESS_KEY, so KServe ignores its S3_ENDPOINT too."
        remedy = "Add the keys, or set kserve.storage.s3.endpoint in KServe's chart."
        return Finding("accounts", Status.WARNING, detail, remedy)
    if keys.get("AWS_CA_BUNDLE") and not keys.get("AWS_CA_BUNDLE_CONFIGMAP"):
        detail = f"The secret {name} sets AWS_CA_BUNDLE, and no pod template reaches KServe's download to mount it."
        remedy = "Add AWS_CA_BUNDLE_CONFIGMAP, the name of a ConfigMap that holds the file."
        return Finding("accounts", Status.WARNING, detail, remedy)
    return None


def _check_admission(cluster: Inspector, settings: Settings) -> Finding:
    """A dry run meets the schema, Pod Security, quotas and webhooks, KServe's among them."""
    kubernetes, owner, tried = settings.kubernetes, Owner("doctor", "doctor"), []
    for target, pool in settings.pools.items():
        gpus = 1 if pool.gpu_resource else 0
        spec = ServiceSpec("doctor", Role.LIVE, owner, target, "s3://doctor/doctor", 1024, GIB, GIB, gpus)
        try:
            pod = quantize_pod(settings, QuantizeJob(owner, target, ["doctor", spec.model], GIB))
            service = inference_service(spec, kubernetes, pool)
        except BadInput:
            continue  # The check of images has said so.
        try:
            cluster.check_pod(pod)
            cluster.check_service(service)
        except ModelyardError as error:
            remedy = "`modelyard render FILE` shows what is sent."
            return Finding("admission", Status.FAILED, f"For {target}: {error}", remedy)
        tried.append(target)
    if not tried:
        return Finding("admission", Status.SKIPPED, "No pool has images to make a pod from.")
    return Finding("admission", Status.OK, f"A dry run took a pod and a service for {', '.join(tried)}.")
