"""Builds the library, its plug-ins, the tools and the extension with nothing but compilers."""

import logging
import os
import shlex
import shutil
import subprocess
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from automake import Dependency, Makefile, read_dependencies, read_nvcc_arch, read_version

log = logging.getLogger(__name__)

# MPI is left out: it would tie the package to one installation.
HOST_DEPENDENCIES = ("HWLOC", "INIH", "JANSSON", "PMIX", "UCX", "OFI")


@dataclass(frozen=True)
class Cuda:
    home: Path
    nccl_includes: list[Path]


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

    def __init__(self, root: Path, scratch: Path, cuda: Cuda | None) -> None:
        self._root, self._scratch = root, scratch.resolve()
        self._scratch.mkdir(parents=True, exist_ok=True)
        self._cc = from_environment("CC", "cc")
        self._pool = ThreadPoolExecutor(
            int(os.environ.get("MAX_JOBS") or len(os.sched_getaffinity(0)))
        )
        self._objects: dict[str, list[Future[str]]] = {}
        self._makefile = self._configure(cuda)
        self._kernels: Future[None] | None = None

    def _run(self, command: list[str]) -> None:
        done = subprocess.run(command, cwd=self._root, capture_output=True, text=True, check=False)
        if done.returncode != 0:
            raise RuntimeError(f"{shlex.join(command)}\n{done.stdout}{done.stderr}")
        if done.stderr:
            log.warning("%s", done.stderr)

    def _is_usable(self, dependency: Dependency, cflags: list[str], libs: list[str]) -> bool:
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
    def _host_flags(dependency: Dependency) -> tuple[list[str], list[str]]:
        """Compiler and linker flags: the user's, pkg-config's, or else the plain ones."""
        name, libs = dependency.name, dependency.libraries.split()
        if f"{name}_CFLAGS" in os.environ or f"{name}_LIBS" in os.environ:
            return from_environment(f"{name}_CFLAGS"), from_environment(f"{name}_LIBS") or libs
        if not shutil.which("pkg-config"):
            return [], libs
        cflags, found_libs = (
            subprocess.run(
                ["pkg-config", kind, dependency.pkg_config],
                capture_output=True,
                text=True,
                check=False,
            ).stdout
            for kind in ("--cflags", "--libs")
        )
        return shlex.split(cflags), shlex.split(found_libs) or libs

    def _configure(self, cuda: Cuda | None) -> Makefile:
        """Does for this package what the configure script does."""
        known = read_dependencies(self._root)
        flags = {name: self._host_flags(known[name]) for name in HOST_DEPENDENCIES}
        values = {
            "top_srcdir": ["."],
            "top_builddir": [str(self._scratch)],
            "MKDIR_P": ["mkdir", "-p"],
            "NO_UNDEFINED": ["-Wl,--no-undefined"],
        }
        if cuda:
            # Headers are enough (-c): the plug-ins link only the driver, and load NCCL themselves.
            includes = [f"-isystem{path}" for path in (*cuda.nccl_includes, cuda.home / "include")]
            flags |= {name: (includes, ["-c"]) for name in ("CUDA", "NCCL")}
            stubs = [f"-L{cuda.home}/{folder}/stubs" for folder in ("lib64", "lib")]
            values["CUDA_DRIVER_LIBS"] = [*stubs, "-lcuda"]
            values["NVCC"] = [f"{cuda.home}/bin/nvcc"]
            values["NVCC_ARCH"] = from_environment("NVCC_ARCH", read_nvcc_arch(self._root))
        found = [name for name in flags if self._is_usable(known[name], *flags[name])]
        log.info("building Tutti with: %s", " ".join(found).lower() or "no optional dependency")
        for name in found:
            values[f"{name}_CFLAGS"] = flags[name][0]
            values[f"{name}_LIBS"] = flags[name][1] if name in HOST_DEPENDENCIES else []

        version = read_version(self._root)
        settings = [f"#define HAVE_{name} 1" for name in found]
        strings = {
            "PACKAGE_VERSION": version,
            "TUTTI_REVISION": f"tutti-{version}",
            "TUTTI_CONFIGURE_FLAGS": "(for Python)",
            "TUTTI_BUILD_SETTINGS": "".join(f"{line}\\n" for line in settings),
        }
        lines = settings + [f'#define {name} "{text}"' for name, text in strings.items()]
        write_if_changed(self._scratch / "config.h", "\n".join(lines) + "\n")
        substitutions = {name: shlex.join(words) for name, words in values.items()}
        return Makefile(self._root, {f"HAVE_{name}" for name in found}, substitutions)

    def _compile(self, command: list[str], source: str, output: Path) -> Future[str]:
        command = [*command, "-fPIC", "-MMD", "-MF", str(output.with_suffix(".d"))]
        command += ["-c", source, "-o", str(output)]

        def job() -> str:
            embeds_kernels = self._kernels and ".incbin" in (self._root / source).read_text("utf-8")
            if embeds_kernels and self._kernels:
                self._kernels.result()
            if embeds_kernels or not is_current(output, command, self._root):
                output.parent.mkdir(parents=True, exist_ok=True)
                self._run(command)
                output.with_suffix(".command").write_text(str(command), encoding="utf-8")
            return str(output)

        return self._pool.submit(job)

    def _command(self, target: str) -> list[str]:
        return [
            *self._cc,
            *self._makefile.target_words(target, "CPPFLAGS"),
            *self._makefile.target_words(target, "CFLAGS"),
            "-O2",
            f"-I{self._scratch}",  # also where the assembler finds the kernels
            *from_environment("CPPFLAGS"),
            *from_environment("CFLAGS"),
        ]

    def _start(self, target: str) -> tuple[list[Future[str]], list[str]]:
        """Starts compiling a target and the libraries in it. Returns objects, and linker flags."""
        if target not in self._objects:
            self._objects[target] = [
                self._compile(self._command(target), source, self._scratch / target / f"{source}.o")
                for source in self._makefile.target_words(target, "SOURCES")
            ]
        objects, flags = list(self._objects[target]), []
        for word in self._makefile.target_words(target, "LIBADD" if ".la" in target else "LDADD"):
            inner_objects, inner_flags = self._start(word) if word.endswith(".la") else ([], [word])
            objects += inner_objects
            flags += inner_flags
        return list(dict.fromkeys(objects)), flags

    def _link(self, objects: list[Future[str]], flags: list[str], output: Path) -> None:
        output.parent.mkdir(parents=True, exist_ok=True)
        command = [*self._cc, "-pthread", "-Wl,--gc-sections", "-Wl,--as-needed"]
        command += ["-o", str(output.resolve()), *(job.result() for job in objects)]
        self._run([*command, *from_environment("LDFLAGS"), *flags, "-lm", "-ldl", "-lrt"])

    def _link_library(self, target: str, output: Path, *more: str) -> None:
        objects, flags = self._start(target)
        options = self._makefile.target_words(target, "LDFLAGS")
        options = [option for option in options if option.startswith("-Wl,")]
        self._link(objects, ["-shared", *options, *more, *flags], output)

    def build(self, sources: list[Path], cflags: list[str], output: Path) -> None:
        """Makes the extension, and beside it libucc.so.1, tutti/ with the plug-ins, and bin/."""
        folder, library = output.parent, output.parent.resolve() / "libucc.so.1"
        plugins, tools = map(self._makefile.words, ("plugin_LTLIBRARIES", "bin_PROGRAMS"))
        # The extension has its own copy of the library, which no other libucc.so.1 can displace.
        exports = self._scratch / "exports.map"
        write_if_changed(exports, "{ global: PyInit_*; local: *; };\n")
        try:
            for kernels in self._makefile.words("CUDA_KERNELS"):
                script = self._makefile.recipe("CUDA_KERNELS", self._scratch / kernels)
                self._kernels = self._pool.submit(self._run, ["/bin/sh", "-c", script])
            command = [*self._command("extension"), *cflags]
            own = [self._compile(command, str(s), self._scratch / f"{s.name}.o") for s in sources]
            for target in ("libucc.la", *tools, *plugins):
                self._start(target)

            objects, flags = self._start("libucc.la")
            self._link(
                own + objects, ["-shared", f"-Wl,--version-script={exports}", *flags], output
            )
            self._link_library("libucc.la", library, f"-Wl,-soname,{library.name}")
            shutil.rmtree(folder / "tutti", ignore_errors=True)
            for plugin in plugins:
                self._link_library(plugin, folder / "tutti" / Path(plugin).with_suffix(".so"))
            for tool in tools:
                objects, flags = self._start(tool)
                flags = [str(library) if flag == "lib/libucc.so" else flag for flag in flags]
                self._link(objects, [*flags, "-Wl,-rpath,$ORIGIN/.."], folder / tool)
        finally:
            self._pool.shutdown(cancel_futures=True)
