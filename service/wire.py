"""What the client and the server share beyond the messages themselves."""

from __future__ import annotations

import ipaddress
import re
from typing import NamedTuple

from anyshape.building.switches import is_on
from anyshape.runtime.constants import describe
from anyshape.runtime.errors import Error, ServiceError

SERVICE = "anyshape.v1.CompileService"
CHUNK_BYTES = 1 << 20

# Trailing metadata that names the class of error that a local compile would have raised.
ERROR_CLASS = "anyshape-error"
BUSY = "Busy"  # in its place, for a refusal that will pass
# Metadata with a request's size in bytes, so that the server can make room before it arrives.
REQUEST_SIZE = "anyshape-size"

TOKEN = re.compile(r"[!-~]{1,4096}")  # what fits in a header

_ADDRESS = re.compile(r"(\[[0-9A-Fa-f:.]+\]|[\w.-]+):([0-9]{1,5})", re.ASCII)


class Address(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> Address:
        found = _ADDRESS.fullmatch(text) if isinstance(text, str) else None
        if found is None or int(found[2]) > 65535:
            raise Error(f"expected HOST:PORT, such as 127.0.0.1:50051, but got {describe(text)}")
        return cls(found[1].strip("[]"), int(found[2]))

    @property
    def is_loopback(self) -> bool:
        """Judged without DNS, whose answer could change."""
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"

    def refuse_plaintext(self, risk: str, remedy: str, allow_insecure: bool | None = None) -> None:
        """For a connection without TLS. Without `allow_insecure`, the environment decides."""
        if allow_insecure is None:
            allow_insecure = is_on("ANYSHAPE_ALLOW_INSECURE")
        if not (self.is_loopback or allow_insecure):
            raise ServiceError(
                f"{self} is beyond loopback and has no TLS, so anyone on the way could {risk}; "
                f"{remedy}. On a network that you trust, set ANYSHAPE_ALLOW_INSECURE=1 (in "
                "Python, allow_insecure=True)"
            )

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"
