"""The paper's lemmas and bounds, evaluated as printed, and the statements that are safe to rely on.

docs/theory.md tells the two apart.
"""

from cfrl.theory.bounds import Bound, biased_bound, biased_corollary, unbiased_bound, unbiased_corollary
from cfrl.theory.guarantees import Certificate, certificate, memory_bound, round_contraction, value_bound
from cfrl.theory.lemmas import sparsified_constants, topk_alpha
from cfrl.theory.recipes import Recipe, biased_recipe, unbiased_recipe
from cfrl.theory.setting import Setting

__all__ = [
    "Bound",
    "Certificate",
    "Recipe",
    "Setting",
    "biased_bound",
    "biased_corollary",
    "biased_recipe",
    "certificate",
    "memory_bound",
    "round_contraction",
    "sparsified_constants",
    "topk_alpha",
    "unbiased_bound",
    "unbiased_corollary",
    "unbiased_recipe",
    "value_bound",
]
