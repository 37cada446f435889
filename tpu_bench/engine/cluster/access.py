"""How to reach a scheduler, and whether that is safe. A worker runs any command that it is sent."""

from __future__ import annotations

import ipaddress
import socket
import ssl
from dataclasses import dataclass

from distributed.comm.addressing import get_address_host_port, parse_address
from distributed.security import Security

from tpu_bench.errors import InputError

_DEFAULT_PORT = 8786
_HOW = "give --tls-ca-file, --tls-cert and --tls-key (docs/cluster.md shows how to make them)"


@dataclass(frozen=True)
class Access:
    address: str
    security: Security


def access(address: str, role: str, ca_file: str | None, cert: str | None, key: str | None, insecure: bool) -> Access:
    """`role` is `client` or `worker`. Files that are not given are taken from Dask's own configuration."""
    given = {"tls_ca_file": ca_file, f"tls_{role}_cert": cert, f"tls_{role}_key": key}
    files = {name: file for name, file in given.items() if file}
    scheme, host, port = _parts(address, "tls" if files or Security().tls_ca_file else "tcp")
    address = f"{scheme}://{f'[{host}]' if ':' in host else host}:{port}"
    if scheme == "tcp":
        if files:
            raise InputError(f"{address} would not use the certificates; write tls:// in place of tcp://")
        refuse_if_open(address, insecure)
        return Access(address, Security(require_encryption=False, tls_ca_file=None))

    security = Security(require_encryption=True, **files)
    if not security.tls_ca_file or not getattr(security, f"tls_{role}_cert"):
        raise InputError(f"{address} takes certificates; {_HOW}")
    try:
        security.get_connection_args(role)
    except OSError as error:
        cause = "they are not PEM files that belong together" if isinstance(error, ssl.SSLError) else error.strerror
        cause = cause if getattr(security, f"tls_{role}_key") else "--tls-key is missing"
        raise InputError(f"the certificates cannot be used ({', '.join(files.values())}): {cause}") from error
    return Access(address, security)


def refuse_if_open(address: str, insecure: bool) -> None:
    scheme, host, _ = _parts(address, "tcp")
    if scheme != "tls" and not insecure and not _is_loopback(host):
        raise InputError(
            f"anyone who can reach {host} could run commands on the workers; {_HOW}, or --insecure on a closed network"
        )


def _parts(address: str, default_scheme: str) -> tuple[str, str, int]:
    full = address if "://" in address else f"{default_scheme}://{address}"
    for candidate in (full, f"{full}:{_DEFAULT_PORT}"):
        try:
            scheme, (host, port) = parse_address(candidate)[0], get_address_host_port(candidate)
        except (ValueError, NotImplementedError):
            continue
        if scheme in ("tcp", "tls") and host and 0 < port < 65536:
            return scheme, host, port
    raise InputError(f"{address!r} is no scheduler's address; write tls://HOST:PORT or tcp://HOST:PORT")


def _is_loopback(host: str) -> bool:
    try:
        return all(ipaddress.ip_address(info[4][0]).is_loopback for info in socket.getaddrinfo(host, None))
    except (OSError, ValueError) as error:
        raise InputError(f"the scheduler's host {host!r} is not known: {error}") from error


def why_unreachable(error: BaseException) -> str:
    while error.__cause__ and not isinstance(error, (ConnectionRefusedError, ssl.SSLError)):
        error = error.__cause__
    if isinstance(error, ConnectionRefusedError):
        return "nothing listens there"
    if isinstance(error, ssl.SSLCertVerificationError):
        return "its certificate is not signed by our authority, or has expired"
    return "no answer; it may want TLS, or not trust our certificate"
