from typing import Self, final

import numpy as np
from numpy.typing import NDArray

from cython_ext.compression import Compression
from cython_ext.estimates import Estimates
from cython_ext.model import Model

@final
class Agents:
    def __new__(
        cls,
        models: list[Model],
        compression: Compression,
        *,
        seed: tuple[int, int],
        count: int,
        epochs: int,
        feedback: bool,
        estimates: Estimates | None = None,
    ) -> Self: ...
    @property
    def memory(self) -> NDArray[np.float32] | None: ...
