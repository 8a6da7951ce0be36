"""Replaces a robot's colliders by spheres that cover them."""

import itertools
import numbers
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from warplayers._support.checks import brief
from warplayers.robot.contact_filter import merged
from warplayers.robot.convex import Polytope, enclosing_polytope
from warplayers.robot.overshoot import SolidUnion
from warplayers.robot.parts import Link
from warplayers.robot.sphere_fit import Cover, Fit, share_spheres
from warplayers.shapes.collider import Collider

OWNER = "Robot.with_spheres"
_MOST_NEW_SPHERES = 1000
# A plane has no edge, so no spheres cover it.
_KEPT_SHAPES = ("sphere", "plane")


def covered_links(links: Sequence[Link], count: Any) -> list[Link]:
    """Each link with the colliders that it keeps, and then its new spheres."""
    replaced = {link.name: found for link in links if (found := _replaced(link))}
    existing = sum(collider.shape == "sphere" for link in links for collider in link.colliders)
    _check_count(count, existing, len(replaced))
    if not replaced:
        return list(links)
    solids = [
        [enclosing_polytope(collider, f"{OWNER}: link {brief(name)}") for collider in colliders]
        for name, colliders in replaced.items()
    ]
    covers = share_spheres([Fit(each) for each in solids], int(count) - existing)
    spheres = {
        name: _spheres(replaced[name], link_solids, cover)
        for name, link_solids, cover in zip(replaced, solids, covers, strict=True)
    }
    return [replace(link, colliders=[*_kept(link), *spheres.get(link.name, ())]) for link in links]


def _kept(link: Link) -> list[Collider]:
    return [collider for collider in link.colliders if collider.shape in _KEPT_SHAPES]


def _replaced(link: Link) -> list[Collider]:
    if any(collider.shape == "other" for collider in link.colliders):
        raise ValueError(
            f'{OWNER}: link {brief(link.name)} has a collider of the shape "other", which has no geometry to cover.\n'
            "Give it a primitive or a mesh, in the robot's file or with robot.replace(links=...)."
        )
    return [collider for collider in link.colliders if collider.shape not in _KEPT_SHAPES]


def _check_count(count: Any, existing: int, links: int) -> None:
    if not isinstance(count, numbers.Integral) or isinstance(count, bool):
        raise TypeError(f"{OWNER}: 'count' must be an integer, the number of spheres in all, but is {brief(count)}.")
    if int(count) < existing + links:
        kept = f". The robot's own {existing} spheres count too" if existing else ""
        raise ValueError(
            f"{OWNER}: 'count' is {count}, but each link to be covered needs a sphere, and there are {links}{kept}.\n"
            f"Ask for at least {existing + links}."
        )
    most = existing + max(_MOST_NEW_SPHERES, links)
    if links and int(count) > most:
        raise ValueError(
            f"{OWNER}: 'count' is {count}, and the limit for this robot is {most}.\n"
            "For a closer fit, use the robot's own colliders."
        )


def _spheres(colliders: Sequence[Collider], solids: Sequence[Polytope], cover: Cover) -> list[Collider]:
    """A sphere has the friction of the collider that it lies deepest in, and touches what any that it covers does."""
    overshoot = _overshoot(solids, cover)
    spheres = []
    for center, radius, holds in zip(cover.centers, cover.radii, cover.holds, strict=True):
        deepest = colliders[int(np.argmin([solid.signed_distance(center) for solid in solids]))]
        filters = merged([collider._filter for collider in (deepest, *itertools.compress(colliders, holds))])
        spheres.append(
            Collider(
                "sphere", radius, position=center, friction=deepest.friction, _filter=filters, _overshoot=overshoot
            )
        )
    return spheres


def _overshoot(solids: Sequence[Polytope], cover: Cover) -> float:
    if len(solids) == 1:
        return float(cover.overshoots.max())
    union, worst = SolidUnion(solids), 0.0
    for index in np.argsort(-cover.overshoots):
        worst = max(worst, union.overshoot(cover.centers[index], cover.radii[index], cover.overshoots[index], worst))
    return float(worst)
