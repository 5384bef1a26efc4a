"""A hub, and sites that dial it over TLS. Only bytes travel, never code. See docs/hub.md."""

from cfrl.errors import require_extra as _require_extra

_require_extra("network", "cryptography", "websockets")

from cfrl.network.dry_run import dry_run  # noqa: E402
from cfrl.network.hub import serve  # noqa: E402
from cfrl.network.runs import init, next_run, stop  # noqa: E402
from cfrl.network.site import join  # noqa: E402

__all__ = ["dry_run", "init", "join", "next_run", "serve", "stop"]
