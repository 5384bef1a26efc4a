"""Carry a run's bytes yourself: here through pipes, between a server and three agents' processes.

For MQTT, Flower or a radio, replace `send` and `receive`. See docs/hosts.md.
"""

import multiprocessing
import struct

import gymnasium

import cfrl

# These are the same on every side.
SETTINGS = {"agents": 3, "seed": 7, "gamma": 0.9, "rounds": 200, "compressor": "topk", "k": 10}
ENVELOPE = struct.Struct("<QQ")  # the round, and the payload's length in bits


def send(pipe, round, payload):
    data, bits = payload
    pipe.send_bytes(ENVELOPE.pack(round, bits) + data)


def receive(pipe):
    message = pipe.recv_bytes()
    round, bits = ENVELOPE.unpack_from(message)
    return round, (message[ENVELOPE.size :], bits)


def environment(index):
    return gymnasium.make("NoisyGrid-5x5-v0", slip=0.1 * index)


def be_agent(index, pipe):
    agent = cfrl.Agent(environment(index), index, **SETTINGS)
    agent.check(pipe.recv_bytes())  # another shape or setting is a ValueError that names it
    while True:
        try:
            round, broadcast = receive(pipe)
        except EOFError:
            return
        send(pipe, round, agent.respond(round, broadcast))


if __name__ == "__main__":
    context, pipes = multiprocessing.get_context("spawn"), []
    for index in range(SETTINGS["agents"]):
        ours, theirs = context.Pipe()
        context.Process(target=be_agent, args=(index, theirs), daemon=True).start()
        theirs.close()  # so that an agent's death is an EOFError here, and not an endless wait
        pipes.append(ours)

    server, bits = cfrl.Server((25, 4), **SETTINGS), 0  # it knows the table's shape, and no environment
    for pipe in pipes:
        pipe.send_bytes(server.terms())
    for round in range(server.rounds):
        agents, broadcast = server.participants(round), server.broadcast(round)
        for index in agents:
            send(pipes[index], round, broadcast)
        updates = {index: receive(pipes[index])[1] for index in agents}
        server.collect(round, updates)
        bits += sum(length for _, length in updates.values())

    result = cfrl.run([environment(index) for index in range(SETTINGS["agents"])], **SETTINGS)
    assert (server.q == result.q).all()
    print(f"{bits // len(pipes):,} bits from each agent gave the table of cfrl.run, bit for bit")
