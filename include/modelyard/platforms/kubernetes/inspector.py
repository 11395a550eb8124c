"""The questions that only the doctor asks of a cluster. None of them changes anything."""

from kubernetes import client

from modelyard.platforms.kubernetes import Resource
from modelyard.platforms.kubernetes.api import Api
from modelyard.platforms.kubernetes.inference_services import GROUP, PLURAL, VERSION


class Inspector(Api):
    def version(self) -> str:
        return str(self._read(client.VersionApi(self._client).get_code)["gitVersion"])

    def user(self) -> str:
        review = client.AuthenticationV1Api(self._client).create_self_subject_review
        return str(self._read(review, {})["status"]["userInfo"]["username"])

    def may(
        self, verb: str, group: str, resource: str, *, account: str = "", everywhere: bool = False
    ) -> bool:
        """Whether we may, or else a service account of the namespace."""
        reviews = client.AuthorizationV1Api(self._client)
        kind, _, part = resource.partition("/")
        action = {"verb": verb, "group": group, "resource": kind, "subresource": part}
        spec: Resource = {"resourceAttributes": action | {"namespace": "" if everywhere else self._namespace}}
        if not account:
            answer = self._read(reviews.create_self_subject_access_review, {"spec": spec})
        else:
            spec["user"] = f"system:serviceaccount:{self._namespace}:{account}"
            spec["groups"] = ["system:serviceaccounts", f"system:serviceaccounts:{self._namespace}"]
            answer = self._read(reviews.create_subject_access_review, {"spec": spec})
        return bool(answer["status"]["allowed"])

    def has_kserve(self) -> bool:
        """By discovery, which is open to an account that may not read CRDs."""
        served = self._find(self._custom.get_api_resources, GROUP, VERSION)
        return served is not None and any(resource["name"] == PLURAL for resource in served["resources"])

    def nodes(self) -> list[Resource]:
        return self._list(self._core.list_node)

    def account(self, name: str) -> Resource | None:
        return self._find(self._core.read_namespaced_service_account, name, self._namespace)

    def secret(self, name: str) -> Resource | None:
        secret = self._find(self._core.read_namespaced_secret, name, self._namespace)
        return secret and dict(secret.get("data", {}))

    def check_service(self, service: Resource) -> None:
        create = self._custom.create_namespaced_custom_object
        self._call(create, *self._services, service, dry_run="All", field_validation="Strict")
