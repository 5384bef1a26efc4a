"""The algorithms, one to a file, by the name that `cfrl.run` knows them by."""

from cfrl.algorithms.base import BaseAlgorithm
from cfrl.algorithms.compfedrl import CompFedRL
from cfrl.algorithms.deep import Deep
from cfrl.algorithms.fedasynq import FedAsynQ
from cfrl.algorithms.fewshot import FewShot
from cfrl.algorithms.linear import Linear
from cfrl.algorithms.offline import Offline
from cfrl.algorithms.speedy import Speedy

ALGORITHMS: dict[str, type[BaseAlgorithm]] = {
    algorithm.name: algorithm
    for algorithm in (
        CompFedRL,
        FedAsynQ,
        FewShot,
        Speedy,
        Offline,
        Linear,
        Deep,
    )
}
