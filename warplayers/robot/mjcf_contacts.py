"""Reads what a compiled MJCF file's geoms can touch, and with what friction: its masks, pairs and exclusions."""

import hashlib
from collections import Counter, defaultdict
from typing import Any

import numpy as np

from warplayers.robot.contact_filter import ContactFilter, Law, Surface, masks_match, mixed
from warplayers.robot.mjcf_file import GROUND_SHAPES, MjcfFile

# All of a model that decides which geoms touch, and by what law.
_CONTACT_FIELDS = (
    *("body_parentid", "body_weldid", "exclude_signature"),
    *("geom_bodyid", "geom_type", "geom_contype", "geom_conaffinity"),
    *("geom_priority", "geom_condim", "geom_friction", "geom_margin"),
    *("pair_geom1", "pair_geom2", "pair_dim", "pair_friction", "pair_margin"),
)


class Contacts:
    """Sorts a file's geoms by what they touch. Its sets of geoms are dicts, which keep the file's order.

    Attributes:
        solid: The geoms that have a mask or a pair.
        grounds: The planes and height fields among them.
        scenery: Those of them that belong to no link: the world's geoms, and the grounds on static bodies.
        excluded_bodies: The exclusions that become the robot's `excluded_pairs`.
    """

    def __init__(self, file: MjcfFile) -> None:
        self.file, self.model = file, file.model
        self.filters_parents = not file.is_disabled("filterparent")
        self.fingerprint = _fingerprint(file.model)
        self.paired = self._read_pairs()
        has_mask = self.model.geom_contype | self.model.geom_conaffinity
        geoms = () if file.is_disabled("contact") else range(self.model.ngeom)
        self.solid = dict.fromkeys(geom for geom in geoms if has_mask[geom] or geom in self.paired)
        self.grounds = dict.fromkeys(geom for geom in self.solid if file.shape(geom) in GROUND_SHAPES)
        self.scenery = dict.fromkeys(geom for geom in self.solid if self._is_scenery(geom))
        self.mask_counts = Counter(self._masks(geom) for geom in self.solid)
        self.masks_on_links = {self._masks(geom) for geom in self.solid if geom not in self.scenery}
        self.excluded_bodies: list[tuple[int, int]] = []
        self.excluded_geoms: dict[int, set[int]] = defaultdict(set)
        self.excluded_from_world: set[int] = set()
        self._read_exclusions()
        self._exclude_grounds_of_parents()
        self._mixtures: dict[tuple[Surface, Surface], Law] = {}

    def _is_scenery(self, geom: int) -> bool:
        body = self.model.geom_bodyid[geom]
        return body == 0 or (geom in self.grounds and self.file.is_static(body))

    def _read_pairs(self) -> dict[int, dict[int, Law]]:
        model = self.model
        paired: dict[int, dict[int, Law]] = {}
        for pair, (first, second) in enumerate(zip(model.pair_geom1.tolist(), model.pair_geom2.tolist(), strict=True)):
            sliding, _, torsional, rolling, _ = model.pair_friction[pair].clip(min=0).tolist()
            law = Surface(0, int(model.pair_dim[pair]), sliding, torsional, rolling, float(model.pair_margin[pair])).law
            paired.setdefault(first, {})[second] = law
            paired.setdefault(second, {})[first] = law
        return paired

    def _read_exclusions(self) -> None:
        """A <pair> overrides an <exclude>, but nothing overrides a robot's excluded pairs, and scenery has no link.

        In those cases the geoms' filters hold the exclusion.
        """
        body_of = self.model.geom_bodyid.tolist()
        paired_bodies = {(body_of[geom], body_of[other]) for geom, others in self.paired.items() for other in others}
        for signature in self.model.exclude_signature.tolist():
            first, second = divmod(signature, 1 << 16)
            has_pair = (first, second) in paired_bodies
            for body, other in ((first, second), (second, first)):
                geoms = [geom for geom in self.file.geoms_of(other) if has_pair or geom in self.scenery]
                self.excluded_geoms[body].update(geoms)
                if other == 0:
                    self.excluded_from_world.add(body)
            if 0 not in (first, second) and first != second and not has_pair:
                self.excluded_bodies.append((first, second))

    def _exclude_grounds_of_parents(self) -> None:
        """A mocap body, unlike other static ones, does not touch its children."""
        if not self.filters_parents:
            return
        weld = self.model.body_weldid
        for ground in self.grounds:
            if parent := weld[self.model.geom_bodyid[ground]]:
                for body in np.flatnonzero(weld[self.model.body_parentid[weld]] == parent).tolist():
                    self.excluded_geoms[body].add(ground)

    def touches_another(self, geom: int) -> bool:
        own = self._masks(geom)
        others = self.mask_counts - Counter([own])
        return geom in self.paired or any(masks_match(own, other) for other in others)

    def touched_scenery(self) -> list[int]:
        """The geoms of the scenery that a link can touch."""
        return [geom for geom in self.scenery if self._touches_a_link(geom)]

    def _touches_a_link(self, geom: int) -> bool:
        return geom in self.paired or any(masks_match(self._masks(geom), other) for other in self.masks_on_links)

    def collider_arguments(self, geom: int) -> dict[str, Any]:
        """A collider's `friction` and `_filter`. The friction is that of its contact with the first ground it meets."""
        body, surface, paired = int(self.model.geom_bodyid[geom]), self._surface(geom), self.paired.get(geom, {})
        contype, conaffinity = masks = self._masks(geom)
        grounds = () if geom in self.scenery else self.grounds
        met = [ground for ground in grounds if ground in paired or masks_match(masks, self._masks(ground))]
        if met:
            law = paired.get(met[0]) or self._mixture(surface, self._surface(met[0]))
            is_ground_excluded = all(ground in self.excluded_geoms[body] and ground not in paired for ground in met)
        else:
            law = surface.law._replace(sliding=surface.sliding)
            is_ground_excluded = body in self.excluded_from_world
        contact_filter = ContactFilter(
            file=0,
            contype=contype,
            conaffinity=conaffinity,
            geoms=(geom,),
            paired=tuple(sorted(paired)),
            excluded=tuple(sorted(self.excluded_geoms[body])),
            meets_children=not self.filters_parents or int(self.model.body_weldid[body]) == 0,
            meets_ground=bool(met) or not grounds,
            fingerprint=self.fingerprint,
            surface=surface,
            mixing=int(self.model.opt.fricmix),
            paired_laws=tuple(sorted(paired.items())),
            ground_law=law,
            is_ground_excluded=is_ground_excluded,
            is_simulated=not self.file.is_disabled("constraint"),
        )
        return {"friction": law.sliding, "_filter": contact_filter}

    def _mixture(self, first: Surface, second: Surface) -> Law:
        if (first, second) not in self._mixtures:
            law, _ = mixed(np.array([first]), np.array([second]), np.array([int(self.model.opt.fricmix)]))
            self._mixtures[first, second] = Law(*law[0].tolist())
        return self._mixtures[first, second]

    def _surface(self, geom: int) -> Surface:
        model = self.model
        sliding, torsional, rolling = model.geom_friction[geom].clip(min=0).tolist()
        priority, condim = int(model.geom_priority[geom]), int(model.geom_condim[geom])
        return Surface(priority, condim, sliding, torsional, rolling, float(model.geom_margin[geom]))

    def _masks(self, geom: int) -> tuple[int, int]:
        return int(self.model.geom_contype[geom]), int(self.model.geom_conaffinity[geom])


def _fingerprint(model: Any) -> int:
    fields = [getattr(model, name).tolist() for name in _CONTACT_FIELDS]
    digest = hashlib.sha256(repr((fields, int(model.opt.fricmix))).encode()).digest()
    return 1 + int.from_bytes(digest[:7])  # It fits an int64, and zero stands for no file.
