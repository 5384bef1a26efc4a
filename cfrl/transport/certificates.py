"""The hub's certificate, and the TLS settings of both ends. A site trusts that one certificate alone."""

import datetime
import ssl
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

_PEM = serialization.Encoding.PEM


def make_certificate() -> tuple[bytes, bytes]:
    """Return a self-signed certificate and its key. It holds at any date, as a clock may be unset."""
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "cfrl hub")])
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
        .not_valid_before(datetime.datetime(1970, 1, 1))
        .not_valid_after(datetime.datetime(9999, 12, 31, 23, 59, 59))  # RFC 5280's "no end"
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .sign(key, hashes.SHA256())
    )
    secret = key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return certificate.public_bytes(_PEM), secret


def read_certificate(certificate: Path, key: Path) -> tuple[bytes, bytes]:
    """Return a user's own certificate, without any chain or key in its file, and its key."""
    try:
        leaf = x509.load_pem_x509_certificates(certificate.read_bytes())[0]
    except ValueError:
        raise ValueError(f"certificate {certificate} is not a certificate in PEM form") from None
    try:
        private = serialization.load_pem_private_key(key.read_bytes(), password=None)
    except (TypeError, UnsupportedAlgorithm, ValueError):
        raise ValueError(f"key {key} is not a private key in PEM form without a password") from None
    if private.public_key() != leaf.public_key():
        raise ValueError(f"key {key} does not belong to certificate {certificate}")
    if leaf.not_valid_after_utc < datetime.datetime.now(datetime.UTC):
        raise ValueError(f"certificate {certificate} expired on {leaf.not_valid_after_utc:%Y-%m-%d}")
    secret = private.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return leaf.public_bytes(_PEM), secret


def hub_context(certificate: Path, key: Path) -> ssl.SSLContext:
    """Return the hub's end of TLS."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version, context.num_tickets = ssl.TLSVersion.TLSv1_3, 0
    try:
        context.load_cert_chain(certificate, key, password="")
    except OSError as error:
        raise ValueError(f"{certificate} and {key} are not a certificate and its key: {error}") from None
    return context


def site_context(certificate: str) -> ssl.SSLContext:
    """Return a site's end. The hub is known by its certificate, so its host's name does not matter."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version, context.check_hostname = ssl.TLSVersion.TLSv1_3, False
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    try:
        context.load_verify_locations(cadata=certificate)
    except (ssl.SSLError, TypeError, ValueError):
        raise ValueError("its certificate is not one in PEM form") from None
    return context
