"""The hub's certificate, and the TLS settings of both ends.

A site trusts the very bytes in its invitation, at any date, and nothing that they have signed.
"""

import datetime
import ssl
from contextlib import suppress
from pathlib import Path
from typing import Any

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
    try:
        _try_handshake(hub_context(certificate, key), site_context(leaf.public_bytes(_PEM).decode()))
    except ssl.SSLError as error:
        raise ValueError(
            f"TLS 1.3 cannot use certificate {certificate} ({error.reason}); give another, or leave it out"
        ) from None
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
    """Return a site's end, whose handshake fails unless the peer has exactly this certificate."""
    try:
        pinned = x509.load_pem_x509_certificate(certificate.encode())
    except (AttributeError, ValueError):
        raise ValueError("its certificate is not one in PEM form") from None
    context = _PinningContext(ssl.PROTOCOL_TLS_CLIENT)
    context.pinned = pinned.public_bytes(serialization.Encoding.DER)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    # OpenSSL still checks that the peer holds the key of the certificate that it shows.
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    return context


class _PinnedObject(ssl.SSLObject):
    def do_handshake(self) -> None:
        super().do_handshake()
        _check_pin(self)


class _PinnedSocket(ssl.SSLSocket):
    def do_handshake(self, *arguments: Any) -> None:
        super().do_handshake(*arguments)
        _check_pin(self)


class _PinningContext(ssl.SSLContext):
    sslobject_class = _PinnedObject
    sslsocket_class = _PinnedSocket
    pinned: bytes  # in DER form


def _check_pin(end: ssl.SSLObject | ssl.SSLSocket) -> None:
    assert isinstance(end.context, _PinningContext)
    if end.getpeercert(binary_form=True) != end.context.pinned:
        raise ssl.SSLCertVerificationError("it is not the certificate in the invitation")


def _try_handshake(hub: ssl.SSLContext, site: ssl.SSLContext) -> None:
    """Connect the two ends in memory, or raise an SSLError."""
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    site_end = site.wrap_bio(down, up)
    hub_end = hub.wrap_bio(up, down, server_side=True)
    for end in (site_end, hub_end) * 3:  # enough even if the hub asks for a second hello
        with suppress(ssl.SSLWantReadError):
            end.do_handshake()
