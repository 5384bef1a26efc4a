"""A federation whose members are on separate hosts, and meet through a hub. See docs/vertical-hosts.md."""

from cfrl.vertical.hosts.actor import Actor
from cfrl.vertical.hosts.hub import init, serve, serve_actions
from cfrl.vertical.hosts.site import join

__all__ = ["Actor", "init", "join", "serve", "serve_actions"]
