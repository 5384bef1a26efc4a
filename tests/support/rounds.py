"""The two sides of a run, with each agent on its own, for tests that play the server's host."""

import numpy as np

import cfrl
from cfrl.federation.threads import Threads
from cfrl.runs.planning import make_plan


class Rounds:
    """`round` is the next one to be played."""

    def __init__(self, env, algorithm="compfedrl", absent=(), **settings):
        self.plan = make_plan(env, algorithm, **{"seed": 0, "gamma": 0.8} | settings).without(absent)
        self.server, self.round = self.plan.server(), 0
        self.agents = {agent: self.new_agent(agent) for agent in range(self.plan.setup.agents)}

    def new_agent(self, agent):
        return self.plan.agents([agent], Threads())

    def answers(self, exchange, absent=(), messages=None):
        """Return what the agents answer to the server's messages, or to these."""
        messages = messages or self.server.broadcast(self.round, exchange)
        return {
            agent: self.agents[agent].respond(self.round, exchange, {agent: messages[agent]})[agent]
            for agent in messages
            if agent not in absent
        }

    def play(self, until=None, absent=()):
        """Play whole rounds, by default to the end."""
        while self.round < (until or self.plan.rounds):
            for exchange in self.plan.exchanges:
                self.server.collect(self.round, exchange, self.answers(exchange, absent))
            self.round += 1
        return self

    def leave(self, agent):
        self.server.leave(agent)
        for side in self.agents.values():
            side.leave(agent)

    def abandon(self):
        self.server.abandon(self.round)
        for agent, side in self.agents.items():
            side.discard(self.round, agent)
        self.round += 1

    def error(self, env):
        """Return the table's RMSE in a problem."""
        return np.sqrt(
            np.mean((self.server.params - cfrl.solve(env, gamma=self.plan.setup.gamma).ravel()) ** 2)
        )
