"""The fallback on CUDA, which also runs on the CPU: one `wp.launch` for the whole batch, from a Python callback.

`wp.jax_callable` takes care of the device, of XLA's stream and of graph capture. Nothing here waits for the GPU.
"""

import ctypes
import functools
import hashlib
import math
import threading
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
import warp as wp

from warplayers.core import handles, warp_internals
from warplayers.core.lowering import callback, driver, gpu
from warplayers.core.lowering.plan import MESSAGE_BYTES, GridStruct, Launch, SlotStruct
from warplayers.core.program import Program
from warplayers.core.recipes import Slot

_GRID_WORDS, _SLOT_WORDS = ctypes.sizeof(GridStruct) // 8, ctypes.sizeof(SlotStruct) // 8

_lock = threading.Lock()
_kernels: dict[str, wp.Kernel] = {}


def kernel_of(program: Program) -> wp.Kernel:
    """A Warp kernel that hands each of its threads to the program. Its argument holds a `wl::Launch`."""
    with _lock:
        if program.key not in _kernels:
            count = len(program.slots) + len(program.variant.handles)
            words = wp.types.vector(_GRID_WORDS + _SLOT_WORDS * count, wp.uint64)
            module = program.module()

            def run_thread(launch: words, example: int, thread: int): ...  # type: ignore[no-untyped-def, valid-type]

            native = warp_internals.native_function(run_thread, "wl_thread(launch, example, thread);", module)

            def run(launch: words):  # type: ignore[no-untyped-def, valid-type]
                example, thread = wp.tid()  # type: ignore[misc]
                native(launch, example, thread)

            _kernels[program.key] = wp.Kernel(
                run, key="run", module=module, options=dict(program.translation.options.kernel)
            )
        return _kernels[program.key]


def launch(platform: str, launch: Launch, arrays: Mapping[Slot, jax.Array]) -> dict[Slot, jax.Array]:
    """Takes an array for each `read` and `update` slot, and returns one for each `update` and `fill` slot."""
    program, variant = launch.program, launch.call.variant
    gpu.accept(launch, platform)
    kernel, devices = kernel_of(program), _devices(platform)
    # Loading waits for the GPU. In a callback, which holds a lock that the other GPUs need, it could wait for ever on
    # a collective that they have yet to join.
    for device in devices:
        _load(program, kernel, device)
    # In the callback, Warp's current stream is XLA's.
    owners = [handle.value.device for handle in variant.handles]
    streams = [device.stream for device in devices if device.is_cuda and device in owners]

    # Warp wants what is read first, then what is updated, then what is written.
    order = {"read": 0, "update": 1, "fill": 2, "scratch": 2}
    passed = sorted((b for b in launch.buffers if b.slot.use != "absent"), key=lambda buffer: order[buffer.slot.use])
    flat = [(math.prod(b.levels), math.prod(b.shape[:1]), math.prod(b.shape[1:] + b.element)) for b in passed]
    slots = b"".join(bytes(launch.slot(buffer)) for buffer in launch.buffers)
    slots += bytes(SlotStruct()) * len(variant.handles)
    # Where in the kernel's argument each array's address goes.
    address_words = [_GRID_WORDS + _SLOT_WORDS * launch.buffers.index(buffer) for buffer in passed]
    zeroed = [launch.needs_zeroing(buffer) for buffer in passed]
    uses, objects = [buffer.slot.use for buffer in passed], [handle.identity for handle in variant.handles]
    identity = (program.key, bytes(launch.grid()), slots, flat, address_words, zeroed, uses, objects)

    found = callback.call(
        f"{program.name}_{hashlib.sha256(repr(identity).encode()).hexdigest()[:16]}",
        functools.partial(_run, launch, kernel, slots, address_words, zeroed, streams),
        [arrays[b.slot].reshape(shape) for b, shape in zip(passed, flat, strict=True) if b.slot in arrays],
        updated=sum(buffer.slot.use == "update" for buffer in passed),
        outputs=[
            jax.ShapeDtypeStruct(shape, b.dtype) for b, shape in zip(passed, flat, strict=True) if b.slot not in arrays
        ],
        # A graph would replay the count of an object's builds as it was when the graph was captured.
        can_capture=not variant.handles,
    )
    written = [buffer for buffer in passed if buffer.is_result]
    return {buffer.slot: array.reshape(buffer.type.shape) for buffer, array in zip(written, found, strict=True)}


def _devices(platform: str) -> list[wp.Device]:
    if platform == "cpu":
        return [wp.get_device("cpu")]
    return [wp.device_from_jax(device) for device in driver.local_gpus()]


def _block(program: Program, device: wp.Device) -> tuple[int, int]:
    """The threads for each index of the launch, and in a block."""
    return (program.translation.threads_per_index, program.variant.block_dim) if device.is_cuda else (1, 1)


def _load(program: Program, kernel: wp.Kernel, device: wp.Device) -> None:
    _, block_dim = _block(program, device)
    program.compiled(lambda: kernel.module.load_quietly(device, block_dim).get_kernel_hooks(kernel))


def _run(
    launch: Launch,
    kernel: wp.Kernel,
    slots: bytes,
    address_words: list[int],
    zeroed: list[bool],
    streams: list[wp.Stream],
    *arrays: Any,
) -> None:
    variant, device = launch.call.variant, arrays[0].device
    threads_per_index, block_dim = _block(launch.program, device)
    words = np.frombuffer(bytes(launch.grid(threads_per_index)) + slots, np.uint64).copy()
    for array, word, needs_zeroing in zip(arrays, address_words, zeroed, strict=True):
        words[word] = array.ptr if array.size else 0
        if needs_zeroing:
            array.zero_()
    for number, handle in enumerate(variant.handles, len(launch.buffers)):
        handles.check_device(variant.name, handle.name, handle.value, device)
        slot = SlotStruct.from_buffer(words.data, 8 * (_GRID_WORDS + _SLOT_WORDS * number))
        slot.data, slot.shape[0] = handle.value.id, handles.builds(handle.value).value
    # A mesh that was refitted a moment ago may not be ready yet.
    for stream in streams:
        device.stream.wait_stream(stream)
    message = ctypes.create_string_buffer(MESSAGE_BYTES)
    words[0] = 0 if device.is_cuda else ctypes.addressof(message)  # The grid's `message`.

    _load(launch.program, kernel, device)
    argument = kernel.adj.arg_types["launch"].from_buffer_copy(words)
    dim = (launch.examples, 1 if launch.program.way.is_ordered else launch.threads * threads_per_index)
    wp.launch(kernel, dim, [argument], device=device, block_dim=block_dim, record_tape=False)
    if message.value:
        raise IndexError(message.value.decode(errors="replace"))
