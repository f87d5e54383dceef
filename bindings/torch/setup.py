"""Packages the Python modules together with the library, from a checkout or from an sdist."""

import logging
import os
import shutil
import sys
import sysconfig
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.command.sdist import sdist

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE))
from automake import read_version  # noqa: E402
from builder import Builder, Cuda  # noqa: E402

ROOT = HERE / "library" if (HERE / "library").is_dir() else HERE.parents[1]
# An sdist carries these parts of the repository under library/.
LIBRARY_PARTS = ["configure.ac", "Makefile.am", "LICENSE", "config/plugin.map", "config/libucc.map"]
LIBRARY_PARTS += [
    "src",
    *(f"tools/{part.parent.name}" for part in ROOT.glob("tools/*/Makefile.inc")),
]
# Python without the GIL has no stable ABI, and gets a build of its own.
IS_STABLE_ABI = not sysconfig.get_config_var("Py_GIL_DISABLED")


def find_cuda() -> Cuda | None:
    home = os.environ.get("CUDA_HOME")
    places = f"{home}/bin" if home else f"{os.environ.get('PATH', '')}:/usr/local/cuda/bin"
    if not (nvcc := shutil.which("nvcc", path=places)):
        logging.warning("nvcc was not found (set CUDA_HOME): building for host memory only")
        return None
    wheels = Path(sysconfig.get_path("purelib"))
    return Cuda(Path(nvcc).resolve().parents[1], list(wheels.glob("nvidia/nccl/include")))


class BuildWithLibrary(build_ext):  # type: ignore[misc]
    def build_extension(self, ext: Extension) -> None:
        cflags = [f"-isystem{sysconfig.get_path('include')}"]
        cflags += ["-DPy_LIMITED_API=0x030A0000"] if IS_STABLE_ABI else []
        builder = Builder(ROOT, Path(self.build_temp), find_cuda())
        builder.build(sorted(HERE.glob("csrc/*.c")), cflags, Path(self.get_ext_fullpath(ext.name)))


class SdistWithLibrary(sdist):  # type: ignore[misc]
    def make_release_tree(self, base_dir: str, files: list[str]) -> None:
        super().make_release_tree(base_dir, files)
        products = shutil.ignore_patterns(".*", "*.o", "*.lo", "*.d")
        for part in LIBRARY_PARTS:
            copy = Path(base_dir, "library", part)
            copy.parent.mkdir(parents=True, exist_ok=True)
            if (ROOT / part).is_dir():
                shutil.copytree(ROOT / part, copy, ignore=products)
            else:
                shutil.copy(ROOT / part, copy)


setup(
    version=read_version(ROOT),
    ext_modules=[Extension("tutti._core", sources=[], py_limited_api=IS_STABLE_ABI)],
    cmdclass={"build_ext": BuildWithLibrary, "sdist": SdistWithLibrary},
    options={"bdist_wheel": {"py_limited_api": "cp310"}} if IS_STABLE_ABI else {},
)
