"""Builds the library, its plug-ins and the extension with nothing but compilers."""

import logging
import os
import shlex
import shutil
import subprocess
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from automake import Dependency, Makefile, read_dependencies, read_version

log = logging.getLogger(__name__)

# PyTorch starts the ranks, so MPI, PMIx and the tools' dependencies are left out.
HOST_DEPENDENCIES = ("HWLOC", "INIH", "UCX", "OFI")


def from_environment(name: str, default: str = "") -> list[str]:
    return shlex.split(os.environ.get(name, default))


def write_if_changed(path: Path, text: str) -> None:
    if not path.exists() or path.read_text(encoding="utf-8") != text:
        path.write_text(text, encoding="utf-8")


def is_current(output: Path, command: list[str], root: Path) -> bool:
    """Whether the same command made the object from the same sources."""
    try:
        made = output.stat().st_mtime
        rule = output.with_suffix(".d").read_text(encoding="utf-8").replace("\\\n", " ")
        sources = shlex.split(rule.partition(": ")[2])
        same_command = output.with_suffix(".command").read_text(encoding="utf-8") == str(command)
        return same_command and all((root / name).stat().st_mtime <= made for name in sources)
    except (OSError, ValueError):
        return False


class Builder:
    """Compiles in `scratch`, in parallel, whatever has changed since the last build there."""

    def __init__(self, root: Path, scratch: Path, cuda_home: Path | None, gpus: list[str]) -> None:
        self._root, self._scratch = root, scratch.resolve()
        self._scratch.mkdir(parents=True, exist_ok=True)
        self._cc, self._cxx = from_environment("CC", "cc"), from_environment("CXX", "c++")
        self._nvcc = [f"{cuda_home}/bin/nvcc", *gpus]
        self._pool = ThreadPoolExecutor(
            int(os.environ.get("MAX_JOBS") or len(os.sched_getaffinity(0)))
        )
        self._objects: dict[str, list[Future[str]]] = {}
        self._makefile = self._configure(cuda_home)

    def _run(self, command: list[str]) -> None:
        done = subprocess.run(command, cwd=self._root, capture_output=True, text=True, check=False)
        if done.returncode != 0:
            raise RuntimeError(f"{shlex.join(command)}\n{done.stdout}{done.stderr}")
        if done.stderr:
            log.warning("%s", done.stderr)

    def _links(self, dependency: Dependency, cflags: list[str], libs: list[str]) -> bool:
        probe = self._scratch / "probe.c"
        probe.write_text(
            f"#include <{dependency.header}>\n"
            f"int main(void) {{ void *volatile used = &{dependency.function}; return !used; }}\n"
        )
        command = [*self._cc, *from_environment("CPPFLAGS"), *cflags, str(probe), "-o"]
        try:
            self._run([*command, str(probe.with_suffix("")), *from_environment("LDFLAGS"), *libs])
        except RuntimeError:
            return False
        return True

    @staticmethod
    def _flags(dependency: Dependency, cuda_home: Path | None) -> tuple[list[str], list[str]]:
        """Compiler and linker flags: the user's, the CUDA toolkit's, pkg-config's, or none."""
        name, libs = dependency.name, dependency.libraries.split()
        if f"{name}_CFLAGS" in os.environ or f"{name}_LIBS" in os.environ:
            return from_environment(f"{name}_CFLAGS"), from_environment(f"{name}_LIBS") or libs
        if not dependency.pkg_config:
            return [f"-I{cuda_home}/include"], [f"-L{cuda_home}/lib64", f"-L{cuda_home}/lib", *libs]
        if not shutil.which("pkg-config"):
            return [], libs
        found = [
            subprocess.run(
                ["pkg-config", kind, dependency.pkg_config],
                capture_output=True,
                text=True,
                check=False,
            ).stdout
            for kind in ("--cflags", "--libs")
        ]
        return shlex.split(found[0]), shlex.split(found[1]) or libs

    def _configure(self, cuda_home: Path | None) -> Makefile:
        """Does for this package what the configure script does."""
        stubs = [f"-L{cuda_home}/{folder}/stubs" for folder in ("lib64", "lib")]
        values = {
            "top_srcdir": ".",
            "top_builddir": shlex.quote(str(self._scratch)),
            "NO_UNDEFINED": "-Wl,--no-undefined",
            "CUDA_DRIVER_LIBS": shlex.join([*stubs, "-lcuda"]),
        }
        known, found = read_dependencies(self._root), []
        for name in HOST_DEPENDENCIES + (("CUDA", "NCCL") if cuda_home else ()):
            cflags, libs = self._flags(known[name], cuda_home)
            if name == "NCCL":
                cflags += shlex.split(values.get("CUDA_CFLAGS", ""))
                libs += shlex.split(values.get("CUDA_LIBS", ""))
            if (name != "NCCL" or "CUDA" in found) and self._links(known[name], cflags, libs):
                found.append(name)
                values[f"{name}_CFLAGS"] = shlex.join(cflags)
                values[f"{name}_LIBS"] = shlex.join(libs)
        log.info("building Tutti with: %s", " ".join(found).lower() or "no optional dependency")

        version = read_version(self._root)
        settings = [f"#define HAVE_{name} 1" for name in found]
        strings = {
            "PACKAGE_VERSION": version,
            "TUTTI_REVISION": f"tutti-{version}",
            "TUTTI_CONFIGURE_FLAGS": "(for PyTorch)",
            "TUTTI_BUILD_SETTINGS": "".join(f"{line}\\n" for line in settings),
        }
        lines = settings + [f'#define {name} "{text}"' for name, text in strings.items()]
        write_if_changed(self._scratch / "config.h", "\n".join(lines) + "\n")
        return Makefile(self._root, {f"HAVE_{name}" for name in found}, values)

    def _compile(self, command: list[str], source: str, output: Path) -> Future[str]:
        command = [*command, "-fPIC", "-MMD", "-MF", str(output.with_suffix(".d"))]
        command += ["-c", source, "-o", str(output)]

        def job() -> str:
            if not is_current(output, command, self._root):
                output.parent.mkdir(parents=True, exist_ok=True)
                self._run(command)
                output.with_suffix(".command").write_text(str(command), encoding="utf-8")
            return str(output)

        return self._pool.submit(job)

    def _command(self, target: str, source: str) -> list[str]:
        if source.endswith(".cu"):
            return [*self._nvcc, *self._makefile.words("AM_NVCCFLAGS"), "-O3"]
        return [
            *self._cc,
            *self._makefile.target_words(target, "CPPFLAGS"),
            *self._makefile.target_words(target, "CFLAGS"),
            "-O2",
            *from_environment("CPPFLAGS"),
            *from_environment("CFLAGS"),
        ]

    def _start(self, target: str) -> tuple[list[Future[str]], list[str]]:
        """Starts compiling a target and the libraries in it. Returns objects, and linker flags."""
        if target not in self._objects:
            self._objects[target] = [
                self._compile(
                    self._command(target, source), source, self._scratch / target / f"{source}.o"
                )
                for source in self._makefile.target_words(target, "SOURCES")
                if source.endswith((".c", ".cu"))
            ]
        objects, flags = list(self._objects[target]), []
        for word in self._makefile.target_words(target, "LIBADD"):
            inner_objects, inner_flags = self._start(word) if word.endswith(".la") else ([], [word])
            objects += inner_objects
            flags += inner_flags
        return list(dict.fromkeys(objects)), flags

    def _link(
        self, linker: list[str], objects: list[Future[str]], flags: list[str], output: Path
    ) -> None:
        output.parent.mkdir(parents=True, exist_ok=True)
        command = [*linker, "-shared", "-pthread", "-o", str(output.resolve())]
        command += [job.result() for job in objects]
        self._run([*command, *from_environment("LDFLAGS"), *flags, "-ldl", "-lrt"])

    def build(
        self, sources: list[Path], cxxflags: list[str], libs: list[str], output: Path
    ) -> None:
        """Makes the extension, with the library inside it, and the plug-ins beside it."""
        # PyTorch's headers take far longer than these files, so they are read once.
        unity = self._scratch / "backend.cpp"
        write_if_changed(unity, "".join(f'#include "{source}"\n' for source in sources))
        # With its symbols hidden, the library cannot be confused with another libucc.so.1.
        exports = self._scratch / "exports.map"
        write_if_changed(exports, "{ global: PyInit_*; local: ucc_*; uccx_*; };\n")
        try:
            command = [*self._cxx, "-Isrc", "-O2", *cxxflags, *from_environment("CXXFLAGS")]
            extension = self._compile(command, str(unity), unity.with_suffix(".o"))
            objects, flags = self._start("libucc.la")
            names = self._makefile.words("plugin_LTLIBRARIES")
            plugins = {name: self._start(name) for name in names}

            shutil.rmtree(output.parent / "tutti", ignore_errors=True)
            for name, (plugin_objects, plugin_flags) in plugins.items():
                options = self._makefile.target_words(name, "LDFLAGS")
                options = [option for option in options if option.startswith("-Wl,")]
                path = output.parent / "tutti" / Path(name).with_suffix(".so")
                self._link(self._cc, plugin_objects, options + plugin_flags, path)
            flags = ["-Wl,--gc-sections", f"-Wl,--version-script={exports}", *flags, *libs]
            self._link(self._cxx, [extension, *objects], flags, output)
        finally:
            self._pool.shutdown(cancel_futures=True)
