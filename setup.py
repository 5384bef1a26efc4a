"""Build the kernels. Everything else about the package is in pyproject.toml."""

import os
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

KERNELS = Path("cython_ext")
VECTOR = KERNELS / "simd"

# CFLAGS replaces Python's own flags, so -O3 is given here. The compiler may not fuse a multiply
# with an add on its own: every processor must round alike.
FLAGS = ["-O3", "-g0", "-ffp-contract=off", "-fno-math-errno", "-fno-strict-aliasing", "-pthread"]

# Cython writes its code for memoryviews here once, and not into every module, which halves the build's time.
VIEWS = Extension("cython_ext._views", [str(KERNELS / "_views.c")], extra_compile_args=["-O2", "-g0"])


def extension(source: Path) -> Extension:
    """Describe one module. Only `variants` holds the vector code; the others call it through a table."""
    vectorised = source.stem == "variants"
    variants = sorted(VECTOR.glob("*.c")) if vectorised else []
    headers = [
        *KERNELS.glob("*.h"),
        *VECTOR.glob("*.h" if vectorised or source.stem == "entropy" else "kernels.h"),
    ]
    return Extension(
        f"cython_ext.{source.stem}",
        [str(path) for path in (source, *variants)],
        include_dirs=[str(KERNELS)],
        depends=[str(path) for path in headers],
        extra_compile_args=FLAGS,
        extra_link_args=["-pthread"],
    )


setup(
    ext_modules=cythonize(
        [*map(extension, sorted(KERNELS.glob("*.pyx"))), VIEWS],
        shared_utility_qualified_name=VIEWS.name,
        build_dir="build/cython",
        compiler_directives={
            "language_level": 3,
            "boundscheck": False,
            "wraparound": False,
            "cdivision": True,
            "autotestdict": False,
        },
    ),
    options={"build_ext": {"parallel": os.cpu_count()}},
)
