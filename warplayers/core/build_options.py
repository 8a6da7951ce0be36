"""The options of a kernel and of its module. Each is honoured, has no bearing on an op, or is refused by name."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import warp as wp

_OF_THE_BUILD = {"fast_math", "fuse_fp", "mode", "optimization_level", "cpu_compiler_flags", "extra_build_options"}
_OF_THE_BUILD |= {"lineinfo", "cuda_output", "compile_time_trace", "default_grid_stride"}
"""A module's options that pass to the one which we build."""
_OF_THE_TRANSLATION = {"max_unroll", "enable_mathdx_gemm", "enable_mathdx_solver", "enable_mathdx_fft"}
"""Warp applies these itself, as it translates the kernel."""
_OF_THE_LAUNCH = {"launch_bounds", "cuda_max_registers", "enable_cuda_smem_spilling", "grid_stride"}
"""A kernel's options that pass to the one which we launch on CUDA."""
_WITHOUT_BEARING = {"enable_backward", "block_dim", "strip_hash", "deterministic_max_records"}
"""They concern Warp's own adjoint, launch, file names and buffers, of which an op uses none."""
_ONLY_AS = {"cluster_dim": 1, "entry_point_abi": "warp"}
"""These are refused unless they have this value."""
_KNOWN = {"deterministic", *_OF_THE_BUILD, *_OF_THE_TRANSLATION, *_OF_THE_LAUNCH, *_WITHOUT_BEARING, *_ONLY_AS}


@dataclasses.dataclass(frozen=True)
class BuildOptions:
    identity: str
    """Differs wherever the compiled code may, down to the contents of the files that the kernel depends on."""
    module: Mapping[str, Any] = dataclasses.field(compare=False)
    kernel: Mapping[str, Any] = dataclasses.field(compare=False)
    deterministic: wp.DeterministicMode = dataclasses.field(compare=False)
    verify_fp: bool = dataclasses.field(compare=False)

    @property
    def is_debug(self) -> bool:
        return self.module["mode"] == "debug"

    @property
    def most_threads(self) -> int | None:
        """In a block, by `launch_bounds`."""
        bounds = self.kernel.get("launch_bounds")
        return bounds if bounds is None or isinstance(bounds, int) else bounds[0]

    def cuda_attributes(self, *, uses_tiles: bool) -> dict[str, str]:
        """The macros that give our own entry point the kernel's options. Tiles leave no shared memory to spill into."""
        bounds, registers = self.kernel.get("launch_bounds"), self.kernel.get("cuda_max_registers")
        listed = ", ".join(map(str, bounds)) if isinstance(bounds, tuple | list) else bounds
        spills = self.kernel.get("enable_cuda_smem_spilling") and not uses_tiles
        return {
            "WL_LAUNCH_BOUNDS": "" if bounds is None else f"__launch_bounds__({listed})",
            "WL_MOST_REGISTERS": "" if registers is None else f"WP_MAXNREG({registers})",
            "WL_SPILLING": "WP_ENABLE_SMEM_SPILLING();" if spills else "",
        }


_latest: dict[wp.Kernel, tuple[dict[str, Any], BuildOptions]] = {}


def of(op_name: str, kernel: wp.Kernel) -> BuildOptions:
    """As they are now. Every eager call asks, and they seldom change."""
    resolved = kernel.module.resolve_options(wp.config) | kernel.options
    if kernel not in _latest or _latest[kernel][0] != resolved:
        _latest[kernel] = resolved, _classified(op_name, kernel, resolved)
    return _latest[kernel][1]


def _classified(op_name: str, kernel: wp.Kernel, resolved: Mapping[str, Any]) -> BuildOptions:
    given = {**kernel.module.options, **kernel.options}
    for name, value in given.items():
        if name not in _KNOWN or _ONLY_AS.get(name, value) != value:
            raise NotImplementedError(
                f"{op_name}: the option {name}={value!r} of {kernel.func.__name__} or its module cannot be honoured in "
                "an op. Leave it out, or launch the kernel from a function_op."
            )
    module = {name: resolved.get(name, given[name]) for name in _OF_THE_BUILD}
    if module["optimization_level"] is None:
        module["optimization_level"] = 3
    if module["mode"] == "debug":
        # Warp's own assertions end the process. Ours, and the kernel's, become errors.
        module["cpu_compiler_flags"] += " -D NDEBUG"
    identity = repr(sorted((name, value) for name, value in resolved.items() if name not in _WITHOUT_BEARING))
    launch = {name: value for name, value in resolved.items() if name in _OF_THE_LAUNCH}
    return BuildOptions(identity, module, launch, resolved["deterministic"], resolved["verify_fp"])
