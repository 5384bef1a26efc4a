"""A hub, and sites that dial it over TLS. Only bytes travel, never code. See docs/hub.md."""

from cfrl.errors import require_extra as _require_extra

_require_extra("network", "cryptography", "websockets")

from cfrl.network.hub import init, serve  # noqa: E402
from cfrl.network.site import join  # noqa: E402

__all__ = ["init", "join", "serve"]
