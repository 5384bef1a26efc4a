"""Logs of transitions: reading them, agreeing on their labels, and the sums that a site takes over one."""
