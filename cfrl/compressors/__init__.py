"""Lossy codes for an agent's update, each with a real byte format."""

from cfrl.compressors.base import Compressor
from cfrl.compressors.dense import Identity
from cfrl.compressors.sparsified import Sparsified
from cfrl.compressors.topk import TopK

__all__ = ["Compressor", "Identity", "Sparsified", "TopK"]
