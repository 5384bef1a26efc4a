"""A Flower app that carries CompFedRL's payloads. See docs/hosts.md.

Start each SuperNode with its agent's number and its own problem: --node-config 'index=0 env="site.txt"'.
Flower runs each message in a new process, so the agent's state rests in the node's context. That suits
algorithms with one exchange in a round: all but secure sums and FedAsynQ's importance averaging.
"""

import json
import time

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp

import cfrl

server_app = ServerApp()
client_app = ClientApp()


def content(**fields):
    return RecordDict({"cfrl": ConfigRecord(fields)})


def ask(grid, messages):
    """Return each node's reply."""
    replies = {reply.metadata.src_node_id: reply for reply in grid.send_and_receive(messages)}
    for node, reply in replies.items():
        if reply.has_error():
            raise RuntimeError(f"node {node} has failed: {reply.error.reason}")
    return {node: reply.content["cfrl"] for node, reply in replies.items()}


@server_app.main()
def serve(grid, context):
    config, settings = context.run_config, json.loads(context.run_config["settings"])
    server = cfrl.Server((config["states"], config["actions"]), **settings)
    while len(nodes := list(grid.get_node_ids())) < settings["agents"]:
        time.sleep(1)
    replies = ask(grid, [Message(content(terms=server.terms()), node, "query") for node in nodes])
    if sorted(reply["index"] for reply in replies.values()) != list(range(settings["agents"])):
        raise ValueError(f"the nodes must have each index below {settings['agents']} once")
    node_of = {reply["index"]: node for node, reply in replies.items()}

    for round in range(server.rounds):
        asked = {index: server.broadcast(round, index) for index in server.participants(round)}
        messages = [
            Message(content(round=round, data=data, bits=bits), node_of[index], "train")
            for index, (data, bits) in asked.items()
        ]
        replies = ask(grid, messages)
        answers = {index: replies[node_of[index]] for index in asked}
        server.collect(round, {index: (one["data"], one["bits"]) for index, one in answers.items()})
    np.save(config["out"], server.q)


def make_agent(context):
    node = context.node_config
    return cfrl.Agent(node["env"], node["index"], **json.loads(context.run_config["settings"]))


@client_app.query()
def introduce(message, context):
    make_agent(context).check(message.content["cfrl"]["terms"])
    return Message(content(index=context.node_config["index"]), reply_to=message)


@client_app.train()
def respond(message, context):
    agent, question = make_agent(context), message.content["cfrl"]
    if "agent" in context.state:
        agent.restore({name: array.numpy() for name, array in context.state["agent"].items()})
    data, bits = agent.respond(question["round"], (question["data"], question["bits"]))
    context.state["agent"] = ArrayRecord({name: Array(array) for name, array in agent.state().items()})
    return Message(content(data=data, bits=bits), reply_to=message)
