"""A site trusts the bytes in its invitation, and nothing else."""

import datetime
import socket
import ssl

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from endpoints import assert_carries, dial, dialer_of, error_of, invitation_of

from cfrl.transport.acceptor import Acceptor
from cfrl.transport.certificates import site_context
from cfrl.transport.invitations import split_address

PEM = serialization.Encoding.PEM


def write_certificate(folder, name, years=(2000, 2999), signer=None, curve=ec.SECP256R1):
    """Return the keywords that give this certificate to a hub. Without a signer it is an authority's."""
    key = ec.generate_private_key(curve())
    subject = issuer = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
    signing_key = key
    if signer:
        issuer = x509.load_pem_x509_certificate(signer["certificate"].read_bytes()).subject
        signing_key = serialization.load_pem_private_key(signer["key"].read_bytes(), None)
    certificate = (
        x509.CertificateBuilder(issuer, subject, key.public_key(), 1)
        .not_valid_before(datetime.datetime(years[0], 1, 1))
        .not_valid_after(datetime.datetime(years[1], 1, 1))
        .add_extension(x509.BasicConstraints(ca=signer is None, path_length=None), critical=True)
        .sign(signing_key, hashes.SHA256())
    )
    files = {"certificate": folder / f"{name}.pem", "key": folder / f"{name}.key"}
    files["certificate"].write_bytes(certificate.public_bytes(PEM))
    files["key"].write_bytes(
        key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    return files


@pytest.mark.parametrize("years", [(2000, 2999), (2000, 2001), (2998, 2999)])
def test_a_certificate_of_your_own_holds_at_any_date(make_hub, tmp_path, years):
    own = write_certificate(tmp_path, "own", years, signer=write_certificate(tmp_path, "authority"))
    hub = make_hub(**own)
    assert invitation_of(hub).certificate == own["certificate"].read_text()
    with Acceptor(hub, 100) as acceptor, dialer_of(hub) as dialer:
        assert_carries(dialer, acceptor)


def test_what_a_pinned_authority_has_signed_does_not_pass_as_the_hub(make_hub, tmp_path):
    authority = write_certificate(tmp_path, "authority")
    hub = make_hub(**authority)
    signed = write_certificate(tmp_path, "signed", signer=authority)
    hub.certificate.write_bytes(signed["certificate"].read_bytes())
    hub.key.write_bytes(signed["key"].read_bytes())
    with Acceptor(hub, 100) as acceptor, dialer_of(hub) as dialer:
        assert "does not have the certificate in the invitation" in error_of(dialer)
        with pytest.raises(ssl.SSLCertVerificationError):
            dial(invitation_of(hub))
        assert acceptor.receive(0) is None


def test_a_certificate_that_cannot_serve_is_refused_at_once(make_hub, tmp_path):
    own = write_certificate(tmp_path, "own", curve=ec.SECP256K1)
    with pytest.raises(ValueError, match=r"TLS 1\.3 cannot use certificate"):
        make_hub(**own)
    with pytest.raises(ValueError, match="does not belong to certificate"):
        make_hub(**own | {"key": write_certificate(tmp_path, "other")["key"]})
    assert not (tmp_path / "hub").exists()


def test_an_older_tls_is_turned_away(make_hub):
    hub = make_hub()
    older = site_context(invitation_of(hub).certificate)
    older.minimum_version = older.maximum_version = ssl.TLSVersion.TLSv1_2
    with (
        Acceptor(hub, 100),
        socket.create_connection(split_address("", hub.address)) as plain,
        pytest.raises(OSError),  # noqa: PT011
    ):
        older.wrap_socket(plain)
