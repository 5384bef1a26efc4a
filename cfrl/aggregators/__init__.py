"""How the agents' messages become the server's next table."""
