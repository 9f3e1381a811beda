"""Credentials from the clouds' own libraries. Everything here may block, so it runs on a thread.

Each function starts afresh, reading the environment and the library's files. The function that it
returns gives the current credentials, which the library refreshes as they expire.
"""

import os
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from tickwork.runtime.providers.endpoints import Endpoint

RECHECK_SECS = 30.0  # Every library refreshes its tokens earlier than this before they expire.
AZURE_SCOPE = "https://cognitiveservices.azure.com/.default"
GOOGLE_SCOPE = "https://www.googleapis.com/auth/cloud-platform"

Sign = Callable[[str, str, Mapping[str, str], bytes], dict[str, str]]


@dataclass(frozen=True, slots=True)
class Login:
    """The result of signing in to a cloud."""

    token: str = field(repr=False)
    until: float  # The Unix time at which to ask the library again.
    headers: Mapping[str, str] = field(default_factory=dict)
    sign: Sign | None = None  # If set, this signs each request, and the token is not sent.


def azure(endpoint: Endpoint) -> Callable[[], Login]:
    from azure.identity import DefaultAzureCredential

    credential = DefaultAzureCredential()

    def current() -> Login:
        # With Azure's CLI each call starts a process, so the token is kept until it nearly expires.
        token = credential.get_token(AZURE_SCOPE)
        return Login(token.token, token.expires_on - 240)

    return current


def bedrock(endpoint: Endpoint) -> Callable[[], Login]:
    from botocore.auth import SigV4Auth  # type: ignore[import-untyped]
    from botocore.awsrequest import AWSRequest  # type: ignore[import-untyped]
    from botocore.session import Session  # type: ignore[import-untyped]

    credentials = Session().get_credentials()
    if credentials is None:
        raise LookupError("no AWS credentials were found")
    service = "bedrock-mantle" if endpoint.host.startswith("bedrock-mantle.") else "bedrock"

    def current() -> Login:
        keys = credentials.get_frozen_credentials()

        def sign(method: str, url: str, headers: Mapping[str, str], body: bytes) -> dict[str, str]:
            request = AWSRequest(method, url, dict(headers), body)
            SigV4Auth(keys, service, endpoint.region).add_auth(request)
            return dict(request.headers)

        return Login(keys.token or keys.secret_key, time.time() + RECHECK_SECS, sign=sign)

    return current


def vertex(endpoint: Endpoint) -> Callable[[], Login]:
    import google.auth
    from google.auth.transport.requests import Request

    file = os.environ.get("GOOGLE_APPLICATION_CREDENTIALS")
    # The library's own error would quote the variable, which may hold the key itself.
    if file and not os.path.exists(file):
        raise LookupError("GOOGLE_APPLICATION_CREDENTIALS must be the path of a file that exists")
    credentials: Any = google.auth.default([GOOGLE_SCOPE])[0]

    def current() -> Login:
        if not credentials.valid:
            credentials.refresh(Request())
        billed = credentials.quota_project_id
        headers = {"x-goog-user-project": billed} if billed else {}
        return Login(credentials.token, time.time() + RECHECK_SECS, headers)

    return current


# For each cloud, the function that signs in, and the advice to give if that fails.
CLOUDS = {
    "azure": (azure, "Run `az login`, or check the identity and its role, or set a key."),
    "bedrock": (bedrock, "Run `aws sso login`, or check the AWS credentials and their policy."),
    "vertex": (vertex, "Run `gcloud auth application-default login`, or check the account's role."),
}
