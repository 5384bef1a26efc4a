"""TLS, invitations, folders and connections, for the hub of rounds and the vertical one."""
