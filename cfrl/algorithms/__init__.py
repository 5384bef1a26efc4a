"""The algorithms, each in a file or a folder, by the name that `cfrl.run` knows them by."""

from cfrl.algorithms.compfedrl import CompFedRL
from cfrl.algorithms.fedasynq.method import FedAsynQ
from cfrl.algorithms.fewshot.method import FewShot
from cfrl.algorithms.offline.method import Offline
from cfrl.algorithms.pooled import Pooled
from cfrl.algorithms.ppo.method import PPO
from cfrl.algorithms.q_lambda.deep import Deep
from cfrl.algorithms.q_lambda.linear import Linear
from cfrl.algorithms.speedy.method import Speedy
from cfrl.federation.method import Method

ALGORITHMS: dict[str, type[Method]] = {
    method.name: method
    for method in (CompFedRL, FedAsynQ, FewShot, Speedy, Pooled, Offline, Linear, Deep, PPO)
}
