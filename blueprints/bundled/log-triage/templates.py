"""Replace the parts of a message that vary, so that its repeats count as one.

Only values are replaced, never ordinary words. Grouping by similarity, as template miners do, would
merge "connection refused" with "connection reset", and would depend on the order of the lines.
"""

import re
from pathlib import Path

from tickwork import load_module

records = load_module(Path(__file__).with_name("records.py"))

MAX_WIDTH = 640
NOISE = re.compile(r"\b(?:time|ts)=\"?\"?|(?<!\w )\[(?:pid )?[\d. ]*\]|(?<=[\w/])\?\w+=\S*")
# Numbers that tell one failure from another.
CODE = (
    r"\b(?i:status|code|status_?code|errno|error|signal|http|sqlstate|hresult)[ =:]{1,3}"
    r"(?:-?\d{1,5}|0x[8cC][0-9a-fA-F]{7})\b(?!\.\d)|\b(?:returned|responded with) [45]\d\d\b"
    r"|\b(?:ORA-|SQL|ERR-?|E|AH|CS|TS)\d{3,5}\b"
    r"|\b(?i:ipv[46]|ssh[12]|utf-?\d+|sha-?\d+|md5|s3|ec2|l[123]|x509|log4j|k8s|oauth2|http2"
    r"|(?:tls|ssl)v[\d.]+|(?:u?int|float|base)(?:8|16|32|64))\b(?![-:]\w)"
)
LABEL = r"[a-zA-Z\d][\w-]*"
VARIABLE = re.compile(
    r"(?:(?<![a-z])|(?![a-z]))"  # Nothing starts inside a word, and saying so saves time.
    rf"(?:(?P<kept>{CODE})"
    r"|(?P<user>(?<=[Ii]nvalid user )\S+|(?<=\buser=)\S+|(?<=for user )\S+"
    r"|(?<=\b[Uu]ser )['\"]\S+['\"]"
    r"|(?:(?<=password for )|(?<=publickey for )|(?<=failures for ))(?!invalid |user )\S+"
    rf"|(?<![\w.+-])[\w.+-]+@{LABEL}(?:\.{LABEL})+)"
    r"|(?P<host>(?<=host=)\S+|(?<=\bnode=)\S+"
    rf"|(?<![\w.-])(?:{LABEL}\.)+(?:com|net|org|io|edu|gov|local|internal|lan|example"
    r"|cn|de|uk|jp|hk|ru|br|fr|nl|mx)(?![\w(-]|\.\w)(?::\d+)?)"
    r"|(?P<ip>\b\d{1,3}(?:\.\d{1,3}){3}(?::\d+)?\b"
    r"|(?<![\w:])(?=[a-f:]*\d)(?:[\da-f]{1,4}(?::[\da-f]{1,4}){7}|[\da-f:]*::[\da-f:]+)(?![\w:]))"
    # This matches a file's path, but not an HTTP route.
    r"|(?P<path>(?<![\w/:>.])(?<!GET )(?<!PUT )(?<!POST )(?<!PATCH )(?<!DELETE )(?<!HEAD )"
    r"(?!/api/|/v\d|/\d+\.\d)"
    r"(?:\.{0,2}(?:/+[\w.@+~=-]+){3,}|\.{1,2}/[\w./-]+|(?:/+[\w-]+)+\.\w+"
    r"|/(?:tmp|home|var|etc|mnt|data)/+[\w.-]+|[A-Z]:\\[\w.\\-]+)/*)"
    r"|(?P<n>(?:(?<=_id=)|(?<=\bid=)|(?<=[a-z]I[dD]=))[^\s,;)]+"
    r"|\b[\da-fA-F]{8}(?:-[\da-fA-F]{4}){3}-[\da-fA-F]{12}\b|\b(?:[\da-fA-F]{2}:){5}[\da-fA-F]{2}\b"
    r"|(?<=-)(?=[a-z]*\d)[a-z\d]{8,10}-[a-z\d]{5}\b"  # This is a Kubernetes pod's name.
    r"|\b[A-Z]+\d+(?:[-:][A-Z\d]{1,4}\b){2,}"  # This is a place in a rack.
    r"|(?<![^\W_])(?:0[xX][\da-fA-F]+|(?=[a-fA-F]*\d)[\da-fA-F]{4,}|[a-f]{8,}"
    r"|(?=[a-zA-Z]*\d+[a-zA-Z]+\d)[a-zA-Z\d]+"
    r"|(?![A-Z]?[a-z]{3,}[A-Z\d])(?=[a-zA-Z]*\d+[a-zA-Z])[a-zA-Z\d]{8,})(?![^\W_]|\.\d)"
    r"|(?:(?<![^\W_])[-+])?\d+(?:[.,]\d+)*(?:(?:[nuµm]?s|[a-z]|[KMG]i?B)(?![^\W\d_]))?))"
)
REPEATED = re.compile(r"<n>(?:[-_:, ]?<n>)+")


def template(message: str) -> str:
    """Return a message with a placeholder, such as `<n>` or `<ip>`, for each value in it."""
    message = message.strip().partition("\n    at ")[0][:MAX_WIDTH]
    message = NOISE.sub("", records.TIME.sub("", message))
    message = " ".join(re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", message).replace("`", "'").split())
    message = VARIABLE.sub(lambda found: found["kept"] or f"<{found.lastgroup}>", message)
    message = REPEATED.sub("<n>", message).lstrip(":-| ").replace(" :", ":")
    return message.encode(errors="replace").decode() or "(no message)"
