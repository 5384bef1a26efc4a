"""Scaled sign. The format is the scale as a float32, and a bit for each entry, set for minus."""

from dataclasses import dataclass

import numpy as np

from cfrl.compressors.base import BuiltIn, Compressed, Rng, Vector
from cfrl.compressors.entries import read_scale, scale_field
from cfrl.compressors.payload import Payload
from cython_ext.bitstream import Reader, pack
from cython_ext.compression import Compression


@dataclass(frozen=True)
class Sign(BuiltIn):
    """Send the mean magnitude and each entry's sign, in 32 + d bits (Karimireddy et al., 2019).

    One bit has no room for a third value, so 0 counts as plus.
    """

    name = "sign"

    def _kernel(self, size: int) -> Compression:
        return Compression("sign", size, entry_bits=1, header_bits=32)

    def _write(self, sent: Compressed) -> Payload:
        return Payload(*pack([scale_field(sent.scale), (sent.dense < 0, 1)]))

    def _read(self, reader: Reader, size: int, rng: Rng) -> Vector:
        scale, minus = read_scale(reader), reader.read(size, 1)
        if not scale and minus.any():
            raise ValueError("data holds a minus sign although its scale is 0")
        return np.where(minus, -scale, scale)
