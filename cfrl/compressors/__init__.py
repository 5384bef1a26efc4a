"""Lossy codes for an agent's update or the server's broadcast, each with a real byte format."""

from cfrl.compressors.base import Compressor
from cfrl.compressors.checking import check
from cfrl.compressors.dense import Identity
from cfrl.compressors.function import Function
from cfrl.compressors.quantised import QSGD, Lq, TernGrad
from cfrl.compressors.randk import RandK
from cfrl.compressors.rounding import Rounding
from cfrl.compressors.sign import Sign
from cfrl.compressors.sparsified import Sparsified
from cfrl.compressors.topk import TopK

__all__ = [
    "QSGD",
    "Compressor",
    "Function",
    "Identity",
    "Lq",
    "RandK",
    "Rounding",
    "Sign",
    "Sparsified",
    "TernGrad",
    "TopK",
    "check",
]
