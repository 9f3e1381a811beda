"""The certificates that a connection trusts and presents."""

import os
import ssl

from tickwork.components.inference import ProviderError
from tickwork.runtime.providers.endpoints import Endpoint


def context_for(endpoint: Endpoint) -> ssl.SSLContext:
    """Trust the provider's own CAs, and those of SSL_CERT_FILE and SSL_CERT_DIR or the system."""
    context = ssl.create_default_context()
    table = endpoint.table
    chosen = os.environ.get("SSL_CERT_FILE") or os.environ.get("SSL_CERT_DIR")
    # On macOS, the Python from python.org finds none of the system's certificates.
    if not chosen and not context.cert_store_stats()["x509_ca"]:
        import certifi

        context.load_verify_locations(certifi.where())
    keys = "tls_ca_file"
    try:
        if table.tls_ca_file:
            context.load_verify_locations(os.path.expanduser(table.tls_ca_file))
        if table.tls_cert_file:
            keys = "tls_cert_file or tls_key_file"
            key = table.tls_key_file and os.path.expanduser(table.tls_key_file)
            # With no password given, OpenSSL would ask for one on the terminal.
            context.load_cert_chain(os.path.expanduser(table.tls_cert_file), key, password="")
    except OSError as error:
        raise ProviderError(
            f"cannot load providers.{endpoint.name}.{keys} ({error.strerror}). "
            "It must be a PEM file with no password."
        ) from None
    return context


def untrusted(endpoint: Endpoint, error: ssl.SSLCertVerificationError) -> ProviderError:
    return ProviderError(
        f"the certificate of {endpoint.host} is not trusted ({error.verify_message}). Set "
        f"SSL_CERT_FILE or providers.{endpoint.name}.tls_ca_file to your CA's certificate."
    )
