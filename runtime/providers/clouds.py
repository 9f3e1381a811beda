"""Where Azure OpenAI, Amazon Bedrock and Vertex AI serve each model."""

import re
from urllib.parse import urlsplit

from tickwork.runtime.config import Api


def azure_url(given: str) -> str:
    """Return the API's address, given a resource's bare address or that of a whole request."""
    given = re.sub(
        r"/openai/(deployments/|(v1/)?(responses|chat/completions)\b).*", "/openai", given
    )
    path = urlsplit(given).path
    if not path:
        return f"{given}/openai/v1"
    return f"{given}/v1" if path.endswith("/openai") else given


def bedrock_url(given: str, region: str) -> str:
    if given:  # The vendors' SDKs take the address with the path of their own API at its end.
        return re.sub(r"/(openai|anthropic)(/v1)?$", "", given)
    domain = {"cn": "amazonaws.com.cn", "eusc": "amazonaws.eu"}.get(region.partition("-")[0])
    return f"https://bedrock-runtime.{region}.{domain or 'amazonaws.com'}"


def vertex_url(given: str, region: str, project: str) -> str:
    if region == "global":
        host = "aiplatform.googleapis.com"
    elif region in ("us", "eu"):
        host = f"aiplatform.{region}.rep.googleapis.com"
    else:
        host = f"{region}-aiplatform.googleapis.com"
    root = given.removesuffix("/v1") or f"https://{host}"
    return f"{root}/v1/projects/{project}/locations/{region}/publishers"


def api_of(preset: str, name: str) -> Api | None:
    """Return the API in which a cloud serves a model, or None for the preset's usual one."""
    if preset in ("bedrock", "vertex") and "claude" in name.lower():
        return "anthropic"
    if preset == "bedrock" and re.search(r"gpt-\d", name):
        return "openai-responses"
    return None


def path_of(preset: str, api: Api) -> str:
    """Return the path that comes between a cloud's address and an API's own paths."""
    if preset == "bedrock":
        return "/anthropic" if api == "anthropic" else "/openai/v1"
    if preset == "vertex":
        return "/anthropic" if api == "anthropic" else "/google"
    return ""
