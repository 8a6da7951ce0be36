"""The CUDA lowering: a call of include/cuda_handler.h, which launches compiled kernels with no Python in between."""

import ctypes
import functools
import threading
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from warplayers.core import handles, warp_internals
from warplayers.core.emit.headers import header
from warplayers.core.lowering import driver, gpu, xla
from warplayers.core.lowering.driver import Driver, Gpu
from warplayers.core.lowering.plan import MESSAGE_BYTES, GridStruct, Launch, SlotStruct
from warplayers.core.program import Program
from warplayers.core.recipes import Slot
from warplayers.core.translation import BLOCK_DIM

_HEADER = "cuda_handler.h"

_lock = threading.Lock()


# The structs of include/cuda_handler.h.


class _Loaded(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_void_p) for name in ("context", "kernel", "clearing", "warps_stream", "event")),
        *((name, ctypes.c_int) for name in ("registers", "most_threads", "shared_bytes", "multiprocessors")),
    )


class _Entry(ctypes.Structure):
    _fields_ = (
        ("key", ctypes.c_int64),
        ("driver", ctypes.POINTER(driver.Calls)),
        ("name", ctypes.c_char_p),
        ("not_loaded", ctypes.c_char_p),
        ("handles", ctypes.POINTER(xla.Handle)),
        ("loaded", ctypes.POINTER(_Loaded)),
        ("loaded_count", ctypes.c_int64),
        ("next", ctypes.c_void_p),
    )


class _SlotPlan(ctypes.Structure):
    _fields_ = (("source", xla.Source), ("clear_bytes", ctypes.c_int64))


class _PlanHead(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_int64) for name in ("key", "slot_count", "block_size", "threads", "per_example")),
        ("grid", GridStruct),
    )


def _function(symbol: str, result: Any, *parameters: Any) -> Any:
    return ctypes.CFUNCTYPE(result, *parameters)(xla.module_of(header(_HEADER)).address(symbol))


def _target(*, can_be_captured: bool) -> str:
    """XLA may capture calls of one of the two in a CUDA graph."""
    return xla.target_of(_HEADER) + ("" if can_be_captured else "_uncaptured")


@functools.cache
def clearing_module() -> warp_internals.SourceModule:
    source = "#define WL_FOR_CUDA_HANDLER 1\n" + header("cuda_clearing.h")
    return warp_internals.SourceModule.of_text("warplayers_clearing", source)


class _Handler:
    """An executable may call a kernel at any time, and JAX does not say when the last one is gone. So all stays."""

    def __init__(self, cuda: Driver) -> None:
        self.cuda, self.modules, self.entries = cuda, dict[str, Any](), dict[int, Any]()
        module = xla.module_of(header(_HEADER))
        cuda.register(_target(can_be_captured=True), module.address("wl_handler"))
        cuda.register(_target(can_be_captured=False), module.address("wl_uncaptured_handler"))
        self.clearing = {
            each: cuda.load(clearing_module(), "warplayers_clear", each, BLOCK_DIM)[0] for each in cuda.gpus
        }

    def register(self, program: Program) -> None:
        """Loading waits for the GPU. In the handler it could wait for ever, on a collective not yet joined."""
        variant, key = program.variant, xla.key_of(program)
        if key in self.entries:
            return
        gpus, not_loaded = self.cuda.gpus, f"{variant.name}: it runs on a GPU that is not among JAX's local devices."
        for handle in variant.handles:
            gpus = [each for each in gpus if each.in_warp == handle.value.device] or gpus
            handles.check_device(variant.name, handle.name, handle.value, gpus[0].in_warp)
            not_loaded = handles.elsewhere(variant.name, handle.name, handle.value, "another GPU")
        loaded = (_Loaded * len(gpus))(*(self._load(program, each) for each in gpus))
        streams = [each.warps_stream() for each in gpus]
        entry = _Entry(
            key=key,
            driver=ctypes.pointer(self.cuda.calls),
            name=gpu.title(program).encode(errors="replace"),
            not_loaded=not_loaded.encode(errors="replace"),
            handles=xla.handles_of(program),
            loaded=loaded,
            loaded_count=len(gpus),
        )
        _function("wl_register", None, ctypes.c_void_p)(ctypes.addressof(entry))
        # The handler has only their addresses, so they are kept alive here.
        self.entries[key] = entry, [handle.value for handle in variant.handles], streams

    def _load(self, program: Program, on: Gpu) -> _Loaded:
        calls, block_dim = self.cuda.calls, program.variant.block_dim
        if program.key not in self.modules:
            self.modules[program.key] = program.module()
        module = self.modules[program.key]
        kernel, shared_bytes = program.compiled(lambda: self.cuda.load(module, program.symbol, on, block_dim))

        def check(call: str, *arguments: Any) -> None:
            if result := getattr(calls, call)(*arguments):
                name = ctypes.c_char_p(b"")
                calls.cuGetErrorName(result, name)
                error = (name.value or b"an unknown error").decode()
                raise RuntimeError(f"{gpu.title(program)}: CUDA could not load it on {on.in_jax}. {call} gave {error}.")

        def attribute(which: int) -> int:
            value = ctypes.c_int()
            check("cuFuncGetAttribute", value, which, kernel)
            return value.value

        check("cuCtxPushCurrent_v2", on.context)
        try:
            registers, most_threads = attribute(driver.REGISTERS), attribute(driver.MOST_THREADS)
            _check_fit(program, on, most_threads, shared_bytes + attribute(driver.STATIC_SHARED_BYTES))
            if shared_bytes:
                check("cuFuncSetAttribute", kernel, driver.MOST_DYNAMIC_SHARED_BYTES, shared_bytes)
        finally:
            check("cuCtxPopCurrent_v2", ctypes.c_void_p())
        loaded = _Loaded(
            context=on.context,
            kernel=kernel,
            clearing=self.clearing[on],
            registers=registers,
            most_threads=most_threads,
            shared_bytes=shared_bytes,
            multiprocessors=on.multiprocessors,
        )
        if program.variant.handles:  # Its launches wait until Warp has finished building those.
            loaded.warps_stream, loaded.event = on.warps_stream().cuda_stream, on.event.cuda_event
        return loaded


_handler = functools.cache(_Handler)


def _check_fit(program: Program, on: Gpu, most_threads: int, shared_bytes: int) -> None:
    title, where = gpu.title(program), program.translation.unit.kernel.location
    if (block := gpu.fixed_block_size(program)) > most_threads:
        raise ValueError(
            f"{title}: a block has {block} threads, but {on.in_jax} has the registers for {most_threads}.\n  {where}\n"
            "Pass a smaller block_dim=."
        )
    if shared_bytes > on.shared_bytes:
        raise ValueError(
            f"{title}: its shared tiles take {shared_bytes:,} bytes, but a block on {on.in_jax} has "
            f"{on.shared_bytes:,}.\n  {where}\nUse smaller tiles. A gradient takes twice the room."
        )


def _plan(launch: Launch) -> np.ndarray:
    """Operands and results are numbered in the order of the buffers."""
    program, operands, results = launch.program, 0, 0
    per_example = gpu.threads_per_example(launch)
    head = _PlanHead(
        key=xla.key_of(program),
        slot_count=len(launch.buffers) + len(program.variant.handles),
        block_size=gpu.fixed_block_size(program),
        threads=launch.examples * per_example,
        per_example=per_example,
        grid=launch.grid(program.translation.threads_per_index),
    )
    plan = bytes(head)
    for buffer in launch.buffers:
        origin, number = (xla.OPERAND, operands) if buffer.slot.use == "read" else (xla.RESULT, results)
        if buffer.slot.use == "absent" or not buffer.bytes:
            origin = xla.PLAN
        if buffer.is_operand:
            operands += 1
        if buffer.is_result:
            results += 1
        clear_bytes = buffer.bytes if launch.needs_zeroing(buffer) else 0
        plan += bytes(_SlotPlan(xla.Source(launch.slot(buffer), origin, number), clear_bytes))
    for number in range(len(program.variant.handles)):
        plan += bytes(_SlotPlan(xla.Source(SlotStruct(), xla.HANDLE, number), 0))
    return np.frombuffer(plan, np.int64)


def _register(program: Program) -> None:
    with _lock:
        if driver.current.gpus:
            _handler(driver.current).register(program)


def launch(launch: Launch, arrays: Mapping[Slot, jax.Array]) -> dict[Slot, jax.Array]:
    """Takes an array for each `read` and `update` slot, and returns one for each `update` and `fill` slot."""
    gpu.accept(launch, "cuda")
    _register(launch.program)
    given = [buffer.slot for buffer in launch.buffers if buffer.is_operand]
    written = [buffer for buffer in launch.buffers if buffer.is_result]
    aliases = {given.index(buffer.slot): i for i, buffer in enumerate(written) if buffer.slot.use == "update"}
    target = _target(can_be_captured=not launch.program.variant.handles)
    call = jax.ffi.ffi_call(target, [buffer.type for buffer in written], input_output_aliases=aliases)
    found = call(*(arrays[slot] for slot in given), plan=_plan(launch))
    return {buffer.slot: array for buffer, array in zip(written, found, strict=True) if buffer.slot.use != "scratch"}


def launch_directly(launch: Launch, addresses: Sequence[int], on: Gpu) -> None:
    """Without XLA, on Warp's stream. `addresses` has one for each buffer."""
    _register(launch.program)
    plan, message = _plan(launch), ctypes.create_string_buffer(MESSAGE_BYTES)
    pointers = (ctypes.c_void_p * len(addresses))(*addresses)
    run = _function("wl_launch", None, *[ctypes.c_void_p] * 4)
    run(plan.ctypes.data, pointers, on.warps_stream().cuda_stream, message)
    if message.value:
        raise RuntimeError(message.value.decode(errors="replace"))


def block_size(launch: Launch, registers: int, multiprocessors: int) -> int:
    """The threads in a block, as the handler would choose them. It needs no GPU."""
    threads, program = launch.examples * gpu.threads_per_example(launch), launch.program
    choose = _function("wl_block_size", ctypes.c_int, ctypes.c_int64, *[ctypes.c_int] * 3)
    most_threads = program.translation.options.most_threads or BLOCK_DIM
    return gpu.fixed_block_size(program) or choose(threads, registers, most_threads, multiprocessors)
