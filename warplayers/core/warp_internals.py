"""The one door to Warp's private code. tests/core/test_warp_internals.py guards all that is taken through it.

Three things need it: `frontend` listens to Warp as it translates a kernel, Warp compiles C++ of ours, and `handles`
counts how often Warp's objects are built.
"""

import contextlib
import hashlib
import os
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import warp as wp
from warp._src import codegen, context, types

from warplayers.core import ir

__all__ = ["codegen", "context", "types"]

CAST_MACROS = codegen.codegen_cast_macros

_SHARED_BYTES = "warplayers_smem_bytes"
"""Our entry among the figures that Warp keeps beside a compiled module."""

_log_lock = threading.RLock()
_precompiled_headers: dict[str, Path] = {}


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    """Keeps Warp from announcing itself and our modules. Someone who asked for debug output still gets it."""
    with _log_lock:
        if wp.config.log_level == wp.LOG_INFO:
            with wp.ScopedLogLevel(wp.LOG_WARNING):
                yield
        else:
            yield


def initialize() -> None:
    if context.runtime is None:
        with quiet():
            wp.init()


def native_library() -> Any:
    """Warp's C functions, as its own Python calls them."""
    initialize()
    assert context.runtime is not None
    return context.runtime.core


def native_function(signature: Callable[..., None], snippet: str, module: wp.Module) -> wp.Function:
    """Like `wp.func_native`, in a module of ours."""
    return wp.Function(func=signature, key=signature.__name__, namespace="", module=module, native_snippet=snippet)


class CudaLoadError(RuntimeError):
    """A module was built, but a GPU did not take it."""


class SourceModule(wp.Module):
    """A Warp module with C++ of ours ahead of its kernels. Warp compiles, caches and loads it like any other.

    `source` takes the CUDA architecture, or None for the CPU. `name` must identify what it returns.
    """

    def __init__(
        self, name: str, source: Callable[[int | None], tuple[str, ir.LinkInputs]], options: Mapping[str, Any]
    ) -> None:
        initialize()
        super().__init__(name)
        self.source = source
        self.options |= {"enable_backward": False, "deterministic": wp.DeterministicMode.NOT_GUARANTEED, **options}

    @classmethod
    def of_text(cls, prefix: str, text: str, **options: Any) -> "SourceModule":
        """For C++ that is the same on every processor, and links with nothing."""
        name = f"{prefix}_{hashlib.sha256(text.encode()).hexdigest()[:16]}"
        return cls(name, lambda _: (text, ir.LinkInputs()), options)

    def _run_codegen(self, options: dict[str, Any], is_cpu: bool) -> tuple[str, str, dict[str, int], list, list]:
        source, link = self.source(options["output_arch"])
        key = "extra_cpu_preamble" if is_cpu else "extra_cuda_preamble"
        code, extension, meta, _, _ = super()._run_codegen(options | {key: options[key] + source}, is_cpu)
        if "bfloat16" in source:
            code = code.replace("#define WP_NO_BFLOAT16\n", "", 1)
        meta = dict.fromkeys([*meta, _SHARED_BYTES], link.shared_bytes)
        return code, extension, meta, list(link.ltoirs), list(link.fatbins)

    def load_quietly(self, device: wp.Device, block_dim: int) -> Any:
        if (loaded := self.execs.get((device.context, block_dim))) is None:
            # Compiling prints nothing and takes long, so it stays outside `quiet`.
            binary, meta = self._built(device, block_dim)
            try:
                with quiet():
                    loaded = self.load(device, block_dim, binary, self._get_compile_arch(device), meta)
            except Exception as error:
                if device.is_cuda:
                    raise CudaLoadError(f"CUDA could not load it on {device} ({error})") from error
                raise
        return loaded

    def _built(self, device: wp.Device, block_dim: int) -> tuple[Path, Path]:
        """The files that Warp loads. It would run a damaged one, so each build leaves a checksum beside them."""
        self.get_module_hash(block_dim)
        folder = Path(wp.config.kernel_cache_dir or "") / self.get_module_identifier(block_dim)
        name = self._get_compile_output_name(device, block_dim=block_dim)
        files = folder / name, folder / self._get_meta_name(block_dim=block_dim)
        checksum_file = folder / f"{name}.sha256"
        with contextlib.suppress(OSError):
            if wp.config.cache_kernels and checksum_file.read_bytes() == _checksum(files):
                return files
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as scratch, _sharing_precompiled_headers():
            built = Path(scratch) / "built"
            self._compile(device, built, name, options=self._compiler_options(block_dim, is_cuda=device.is_cuda))
            (built / checksum_file.name).write_bytes(_checksum([built / file.name for file in files]))
            # Whole files only, and the checksum last, since other processes may be reading.
            for file in sorted(built.iterdir(), key=lambda file: file.name == checksum_file.name):
                os.replace(file, folder / file.name)
        return files

    def _compiler_options(self, block_dim: int, *, is_cuda: bool) -> dict[str, Any]:
        options = self.resolved_options[block_dim]
        if not is_cuda:
            return options
        # NVRTC's precompiled header takes in our source, so no other module can use it. Writing it would double the
        # time to compile, and leave 80 MB in the temporary folder for each module.
        return options | {"use_precompiled_headers": False}

    def ptx(self, arch: int, block_dim: int) -> str:
        """The module's PTX for a CUDA architecture. Making it needs no GPU."""
        self.get_module_hash(block_dim)
        with tempfile.TemporaryDirectory() as scratch:
            built = Path(scratch) / "built"
            options = self._compiler_options(block_dim, is_cuda=True)
            self._compile(None, built, "module.ptx", arch, use_ptx=True, options=options)
            return (built / "module.ptx").read_text(encoding="utf-8")

    def address(self, symbol: str, block_dim: int = 1) -> int:
        """The address of an `extern "C"` symbol on the CPU, valid as long as this module lives."""
        handle = self.load_quietly(wp.get_device("cpu"), block_dim).handle
        assert context.runtime is not None
        return int(context.runtime.llvm.wp_lookup(handle.encode(), symbol.encode()))

    def cuda_function(self, symbol: str, device: wp.Device, block_dim: int) -> tuple[int, int]:
        """An `extern "C"` kernel, valid as long as this module lives, and the bytes of its shared tiles."""
        loaded = self.load_quietly(device, block_dim)
        if not (function := native_library().wp_cuda_get_kernel(device.context, loaded.handle, symbol.encode())):
            raise CudaLoadError(f"CUDA finds no {symbol} in its module on {device}")
        return function, loaded.meta[_SHARED_BYTES]


@contextlib.contextmanager
def _sharing_precompiled_headers() -> Iterator[None]:
    """Warp makes Clang's anew for each thread, which takes over a second. This links to those that others have made."""
    assert context.runtime is not None
    if (folder := context.runtime.get_clang_pch_dir()) is None:
        yield
        return
    for name, file in _precompiled_headers.copy().items():
        with contextlib.suppress(OSError):
            os.link(file, Path(folder) / name)
    yield
    _precompiled_headers.update({file.name: file for file in Path(folder).glob("builtin_*.pch")})


def _checksum(files: Sequence[Path]) -> bytes:
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest().encode()


def module_of_callbacks() -> str:
    """The name of a module with nothing to load. `wp.jax_callable` loads its function's module, and announces it."""
    name = "warplayers.callbacks"
    wp.get_module(name).load = lambda *args, **kwargs: True  # type: ignore[method-assign, assignment]
    return name


def call_without_counter(
    ffi_callable: Any, *operands: Any, output_dims: Mapping[str, tuple[int, ...]]
) -> Sequence[Any]:
    """Calls a `wp.jax_callable` that takes arrays only, keeping its call counter out of the program."""
    with _log_lock:
        ffi_callable.call_id = 0
        return list(ffi_callable(*operands, output_dims=dict(output_dims)))
