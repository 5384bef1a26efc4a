"""TLS, invitations, folders and connections, for the hub of rounds and the vertical one."""

from cfrl.errors import require_extra

require_extra("network", "cryptography", "websockets")
