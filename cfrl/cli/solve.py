"""`cfrl solve`."""

import argparse

import numpy as np
from numpy.typing import NDArray

import cfrl
from cfrl.cli.parsing import (
    Commands,
    add_problem_flags,
    check_inputs_survive,
    print_json,
    problem_files,
    problem_from,
)
from cfrl.cli.plot import picture_path, save_picture
from cfrl.io.files import atomic_write, check_destination
from cfrl.words import counted

_ARROWS = "^v<>"
_LARGEST_PRINTED_MAP = 40


def add_parser(commands: Commands) -> None:
    """Describe the command."""
    parser = commands.add_parser(
        "solve",
        help="compute the exact Q* of a problem with a model",
        description="Compute the exact Q*, and print the start's value and, for a small grid, the policy.",
        epilog="example:\n  cfrl solve NoisyGrid-17x17w-v0 --gamma 0.9 --out q_star.npy --plot q_star.png",
    )
    add_problem_flags(parser)
    parser.add_argument("--out", metavar="FILE", help="save Q* as an .npy file: (states, actions), float64")
    parser.add_argument("--plot", metavar="FILE", help="for a grid, save a picture of the values and policy")
    parser.add_argument("--json", action="store_true", help="print one JSON object, with values and policy")
    parser.set_defaults(handle=handle)


def handle(arguments: argparse.Namespace) -> None:
    """Solve, save and print."""
    out = None if arguments.out is None else check_destination("--out", arguments.out)
    picture = picture_path("--plot", arguments.plot)
    check_inputs_survive(problem_files(arguments), {"--out": out, "--plot": picture})
    problem = problem_from(arguments)
    mdp = problem.require_model()
    gamma = problem.spec.usual_discount if arguments.gamma is None else arguments.gamma
    if picture is not None and mdp.layout is None:
        raise ValueError(f"--plot needs a grid, and {mdp.name} is not one")
    q_star = cfrl.solve(mdp, gamma)
    if out is not None:
        with atomic_write(out) as file:
            np.save(file, q_star)
    if picture is not None and mdp.layout is not None:
        from cfrl.results.plots.grid import plot_values

        save_picture(plot_values(q_star, mdp.layout, f"{mdp.name}: Q* at γ = {gamma:g}"), picture)

    values, policy = q_star.max(axis=1), q_star.argmax(axis=1)
    start_value = float(mdp.start @ values)
    if arguments.json:
        sizes = {"env": mdp.name, "states": mdp.states, "actions": mdp.actions, "gamma": gamma}
        print_json({**sizes, "start_value": start_value, "values": values, "policy": policy})
        return
    size = f"{counted(mdp.states, 'state')}, {counted(mdp.actions, 'action')}"
    print(f"{mdp.name}: {size}, gamma {gamma}")
    print(
        f"  V* is {start_value:.6g} at the start, and lies between {values.min():.6g} and {values.max():.6g}"
    )
    if mdp.layout and max(len(mdp.layout), len(mdp.layout[0])) <= _LARGEST_PRINTED_MAP:
        print(_policy_text(mdp.layout, policy))


def _policy_text(layout: tuple[str, ...], policy: NDArray[np.intp]) -> str:
    rows = zip(layout, policy.reshape(len(layout), -1), strict=True)
    return "\n".join(
        "  " + " ".join(_ARROWS[action] if cell in "S." else cell for cell, action in zip(*row, strict=True))
        for row in rows
    )
