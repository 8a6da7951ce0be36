"""The particle step in jax.numpy, written from the equations in docs/particles.md."""

import jax.numpy as jnp
import numpy as np

import warplayers as wl


def step(system, state, force=0.0, actuation=0.0, *, dt, substeps=1, **overrides):
    system = system.replace()  # JAX remembers a NumPy array's precision, even when x64 mode is switched.
    k, c, rest, mass, friction = (
        overrides.get(name, getattr(system, name))
        for name in ("stiffness", "damping", "rest_length", "mass", "friction")
    )
    first, second = system.springs.T
    free = ~system.pinned[:, None]
    h = dt / substeps
    x, v = state
    for _ in range(substeps):
        length = jnp.linalg.norm(x[second] - x[first], axis=1)
        direction = (x[second] - x[first]) / length[:, None]
        tension = k * (length - rest * (1 + actuation)) + c * jnp.sum((v[second] - v[first]) * direction, axis=1)
        pull = tension[:, None] * direction
        total = jnp.zeros_like(x).at[first].add(pull).at[second].add(-pull) + force
        v = (v + h * (total / mass[:, None] + system.gravity)) / (1 + h * system.drag)
        moved = x
        for plane in system.planes:
            normal = jnp.broadcast_to(plane[:3] / np.linalg.norm(plane[:3]), x.shape)
            gap = jnp.sum(moved * normal, axis=1) - plane[3]
            moved, v = contact(moved, v, gap - system.radius, normal, friction, h)
        for sphere in system.spheres:
            distance = jnp.linalg.norm(moved - sphere[:3], axis=1)
            normal = (moved - sphere[:3]) / distance[:, None]
            moved, v = contact(moved, v, distance - sphere[3] - system.radius, normal, friction, h)
        x, v = jnp.where(free, moved + h * v, x), jnp.where(free, v, 0.0)
    return wl.ParticleState(x, v)


def contact(x, v, gap, normal, friction, h):
    approach = jnp.sum(v * normal, axis=1)
    impulse = jnp.maximum(0.0, -jnp.maximum(gap, 0.0) / h - approach)
    slip = v - approach[:, None] * normal
    squared = jnp.sum(slip**2, axis=1)
    slides = squared > (friction * impulse) ** 2
    braking = jnp.where(slides, friction * impulse / jnp.sqrt(jnp.where(slides, squared, 1.0)), impulse > 0.0)
    return x - jnp.minimum(gap, 0.0)[:, None] * normal, v + impulse[:, None] * normal - braking[:, None] * slip


def scene(banded, count=60, seed=0):
    """A random graph among two planes and two spheres. Particles fly, land, stick, slide, and start inside."""
    random = np.random.default_rng(seed)
    first = random.integers(count, size=2 * count)
    springs = np.stack([first, (first + random.integers(1, count, size=2 * count)) % count], axis=1)
    if banded:  # With gaps, doubled springs, and either end first.
        first = random.integers(count - 7, size=2 * count)
        springs = np.stack([first, first + random.choice([1, 7], 2 * count)], axis=1)
        springs = random.permuted(np.concatenate([np.unique(springs, axis=0), springs[:1]]), axis=1)
    size = len(springs)
    system = wl.ParticleSystem(
        random.uniform(-0.15, 0.15, (count, 3)),
        springs,
        mass=random.uniform(0.5, 2.0, count),
        stiffness=random.uniform(20.0, 80.0, size),
        damping=random.uniform(0.1, 1.0, size),
        rest_length=random.uniform(0.05, 0.3, size),
        friction=random.uniform(0.1, 1.5, count),
        pinned=[0, 7],
        gravity=(1.0, -2.0, -9.0),
        drag=0.4,
        planes=[(0.0, 0.3, 2.0, -0.1), (-1.0, 0.0, 0.1, -0.11)],
        spheres=[(0.05, 0.0, -0.08, 0.08), (0.0, 0.08, -0.05, 0.07)],
        radius=0.01,
    )
    inputs = {
        "state": wl.ParticleState(system.positions, random.normal(size=(count, 3)) * 2.0),
        "force": random.normal(size=(count, 3)),
        "actuation": random.uniform(-0.2, 0.2, size),
        "dt": np.float64(0.03),
    }
    for name in ("stiffness", "damping", "rest_length", "mass", "friction"):
        inputs[name] = getattr(system, name) * random.uniform(0.9, 1.1, getattr(system, name).shape)
    return system, inputs
