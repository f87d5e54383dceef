"""Packages the backend together with the library, from a checkout or from an sdist."""

import logging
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

# An sdist carries these parts of the repository under library/.
LIBRARY_PARTS = ("configure.ac", "Makefile.am", "LICENSE", "config/plugin.map", "src")
ROOT = HERE / "library" if (HERE / "library").is_dir() else HERE.parents[1]


def find_cuda() -> Cuda | None:
    import torch
    from torch.utils.cpp_extension import CUDA_HOME

    if not torch.version.cuda:
        return None
    if not CUDA_HOME or not Path(CUDA_HOME, "bin", "nvcc").exists():
        logging.warning("nvcc was not found (set CUDA_HOME): building for CPU tensors only")
        return None
    present = map(torch.cuda.get_device_capability, range(torch.cuda.device_count()))
    architectures = sorted({10 * major + minor for major, minor in present} | {80})
    wheels = Path(torch.__file__).parents[1]
    return Cuda(Path(CUDA_HOME), architectures, list(wheels.glob("nvidia/nccl/include")))


class BuildBackend(build_ext):  # type: ignore[misc]
    def build_extension(self, ext: Extension) -> None:
        try:
            import torch
            from torch.utils import cpp_extension
        except ImportError as error:
            raise SystemExit(
                "tutti-torch is compiled against the PyTorch that will run it: install PyTorch, "
                f"then use `pip install --no-build-isolation` ({error})"
            ) from error

        includes = [*cpp_extension.include_paths(), sysconfig.get_path("include")]
        cxxflags = [
            *("-std=c++20", "-Wall", "-Wextra", "-fvisibility=hidden", "-DNDEBUG"),
            f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}",
            *(f"-isystem{folder}" for folder in includes),
        ]
        libs = [f"-L{folder}" for folder in cpp_extension.library_paths()]
        libs += ["-lc10", "-ltorch_cpu", "-ltorch_python"]
        output = Path(self.get_ext_fullpath(ext.name))
        builder = Builder(ROOT, Path(self.build_temp), find_cuda())
        builder.build(sorted(HERE.glob("csrc/*.cpp")), cxxflags, libs, output)
        (output.parent / "torch_version.txt").write_text(torch.__version__)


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
    ext_modules=[Extension("tutti_torch._backend", sources=[])],
    cmdclass={"build_ext": BuildBackend, "sdist": SdistWithLibrary},
)
