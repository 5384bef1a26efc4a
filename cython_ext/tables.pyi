import numpy as np
from numpy.typing import NDArray

def padded_zeros(size: int) -> NDArray[np.float32]: ...
