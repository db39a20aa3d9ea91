"""Certificates for loopback, and files that hold passwords."""

from pathlib import Path

from .ports import HOST
from .programs import run_program

_VALID_DAYS = 3650
_OWNER_ONLY = 0o600


def write_private(path: Path, text: str) -> None:
    path.touch(mode=_OWNER_ONLY)
    path.write_text(text, encoding="utf-8")


class Certificates:
    """A private authority, and a certificate that it signs for localhost and 127.0.0.1."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.ca_file = folder / "ca.pem"
        self.server_file = folder / "server.pem"  # The server's key, then its certificate.

    def create(self) -> None:
        """Make the files, unless an earlier run did."""
        if self.server_file.exists():
            return
        self._folder.mkdir(parents=True, exist_ok=True)
        ca_key, key, certificate = (self._folder / name for name in ("ca.key", "server.key", "server.crt"))
        _issue(
            "labelsieve local authority",
            ca_key,
            self.ca_file,
            ["basicConstraints=critical,CA:TRUE", "keyUsage=critical,keyCertSign"],
        )
        _issue(
            "localhost",
            key,
            certificate,
            ["basicConstraints=critical,CA:FALSE", f"subjectAltName=DNS:localhost,IP:{HOST}"],
            *("-CA", self.ca_file, "-CAkey", ca_key),
        )
        write_private(self.server_file, key.read_text() + certificate.read_text())
        # Without its key, the authority can vouch for no other server to a client that trusts it.
        for spent in (ca_key, key, certificate):
            spent.unlink()


def _issue(name: str, key: Path, certificate: Path, extensions: list[str], *signer: str | Path) -> None:
    run_program(
        "openssl",
        *("req", "-x509", "-days", str(_VALID_DAYS), "-subj", f"/CN={name}"),
        *("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"),
        *("-keyout", key, "-out", certificate),
        *(part for extension in extensions for part in ("-addext", extension)),
        *signer,
        purpose="make a certificate",
    )
