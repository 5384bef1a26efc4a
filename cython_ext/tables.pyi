# The module offers functions to other Cython modules only.
