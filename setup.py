"""Build the kernels, on all cores. Everything else about the package is in pyproject.toml."""

import gc
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.modified import newer_group

if os.name != "posix":
    sys.exit("CompFedRL needs Linux, for its threads and file locks. On Windows, install it inside WSL.")

KERNELS = Path("cython_ext")
VECTOR = KERNELS / "simd"
HEADERS = [*map(str, KERNELS.glob("*.h")), str(VECTOR / "kernels.h")]
VECTOR_HEADERS = [*HEADERS, *map(str, VECTOR.glob("*.h"))]

# The compiler may not fuse a multiply with an add on its own: every processor must round alike.
FLAGS = ["-g0", "-ffp-contract=off", "-fno-math-errno", "-fno-strict-aliasing", "-pthread"]
# CFLAGS replaces Python's own flags, so -O3 is given here. What runs only at import is not worth optimising.
COLD = ['-DCYTHON_SMALL_CODE=__attribute__((cold, optimize("O0")))', "-Wno-unknown-attributes"]
# These modules have no loops of their own, and -Og builds them in a third of the time.
GLUE = {"_views", "compression", "distances", "tables", "variants"}
# These have plain loops that -O1 makes about as fast, in half of the time.
PLAIN = {"bitstream", "broadcasts", "entropy", "model", "streams", "trajectories"}
# Cython writes its code for memoryviews here once, and not into every module.
VIEWS = KERNELS / "_views.c"
DIRECTIVES = {
    "language_level": 3,
    "boundscheck": False,
    "wraparound": False,
    "cdivision": True,
    "autotestdict": False,
}


def optimisation(name: str) -> list[str]:
    if name in GLUE:
        return ["-Og"]
    return ["-O1", "-ftree-vectorize", *COLD] if name in PLAIN else ["-O3", *COLD]


def extension(source: Path) -> Extension:
    """Describe one module. Only `variants` holds the vector code; the others call it through a table."""
    return Extension(
        f"cython_ext.{source.stem}",
        [] if source == VIEWS else [str(source)],
        include_dirs=[str(KERNELS)],
        depends=VECTOR_HEADERS if source.stem == "variants" else HEADERS,
        # Checking the indentation of the C that Cython writes is slow, and of no use.
        extra_compile_args=[*FLAGS, *optimisation(source.stem), "-Wno-misleading-indentation"],
        extra_link_args=["-pthread"],
    )


class BuildKernels(build_ext):
    """Keeps the cores busy with the C compiler while Cython, which takes one core, writes the next module."""

    def build_extensions(self) -> None:
        gc.disable()  # Cython makes little garbage, and would spend a third of its time looking for it
        variants = sorted(map(str, VECTOR.glob("*.c")))
        self._built, self._steps = count(1), len(variants) + len(self.extensions)
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            objects = [pool.submit(self._build_variant, source) for source in variants]
            modules = []
            for module in sorted(self.extensions, key=lambda module: module.name.endswith(".variants")):
                self._translate(module)
                if module.name.endswith(".variants"):
                    module.extra_objects = [built.result() for built in objects]
                    module.depends = [*module.depends, *module.extra_objects]
                modules.append(pool.submit(self._build_module, module))
            for built in modules:
                built.result()

    def _translate(self, module: Extension) -> None:
        [translated] = cythonize(
            [Extension(module.name, module.sources or [str(VIEWS)])],
            shared_utility_qualified_name=f"cython_ext.{VIEWS.stem}",
            build_dir="build/cython",
            compiler_directives=DIRECTIVES,
            quiet=True,
        )
        module.sources = translated.sources

    def _build_variant(self, source: str) -> str:
        [built] = self.compiler.object_filenames([source], output_dir=self.build_temp)
        if self.force or newer_group([source, *VECTOR_HEADERS], built):
            self.compiler.compile([source], self.build_temp, extra_postargs=[*FLAGS, "-O3"])
        self._report(Path(source).stem)
        return built

    def _build_module(self, module: Extension) -> None:
        self.build_extension(module)
        self._report(module.name.rpartition(".")[2])

    def _report(self, name: str) -> None:
        sys.stderr.write(f"Built {next(self._built)} of {self._steps}: {name}\n")


setup(
    ext_modules=[extension(source) for source in (VIEWS, *sorted(KERNELS.glob("*.pyx")))],
    cmdclass={"build_ext": BuildKernels},
)
