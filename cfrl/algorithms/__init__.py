"""The algorithms, one to a file, by the name that `cfrl.run` knows them by."""

from cfrl.algorithms.base import Algorithm
from cfrl.algorithms.compfedrl import CompFedRL

ALGORITHMS: dict[str, type[Algorithm]] = {algorithm.name: algorithm for algorithm in (CompFedRL,)}
