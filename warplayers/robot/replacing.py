"""Changes some of a robot's arguments, and keeps the others in step."""

from warplayers._support import checks
from warplayers.robot.actuators import Actuator, actuators_after, as_actuator, motors_after
from warplayers.robot.couplings import Equality, Tendon
from warplayers.robot.joint_order import independent_joints
from warplayers.robot.keyframes import Layout, rearranged
from warplayers.robot.parts import Arguments, Joint, Link, Motor, Site
from warplayers.robot.references import without_broken_references

PARTS = {"links": Link, "joints": Joint, "sites": Site, "motors": Motor, "tendons": Tendon, "equalities": Equality}


def changed_arguments(old: Arguments, changes: Arguments) -> Arguments:
    new = old | changes
    if new["scene"] != old["scene"]:
        new["_scenery_visuals"] = ()
    for field, kind in PARTS.items():
        new[field] = checks.instances(new[field], kind, f"Robot: '{field}'")
    if new["actuators"] is None:
        new["actuators"] = [as_actuator(motor) for motor in new["motors"]]
    elif "actuators" in changes:
        new["actuators"] = checks.instances(new["actuators"], Actuator, "Robot: 'actuators'")
        if "motors" not in changes:
            new["motors"] = motors_after(old["motors"], old["actuators"], new["actuators"])
    elif "motors" in changes:
        new["actuators"] = actuators_after(old["actuators"], old["motors"], new["motors"])
    new["unsupported"] = checks.instances(new["unsupported"], str, "Robot: 'unsupported'")
    new = without_broken_references(new, given=changes)
    if "excluded_pairs" not in changes:
        new |= _remaining_exclusions(old, new)

    if "joint_order" not in changes:
        rank = {name: index for index, name in enumerate(old["joint_order"])}
        names = [joint.name for joint in independent_joints(new["joints"], None)]
        new["joint_order"] = sorted(names, key=lambda name: rank.get(name, len(rank)))
    if old["keyframes"] and "keyframes" not in changes:
        layout = Layout.of(new)
        new["joint_order"] = [joint.name for joint in layout.joints]  # An iterator that was given is used up.
        new["keyframes"] = rearranged(old["keyframes"], Layout.of(old), layout)
    return new


def _remaining_exclusions(old: Arguments, new: Arguments) -> Arguments:
    """An excluded pair goes with its link.

    If the edit also brings new links, that one may only have a new name, and would now collide. So `unsupported` says
    what is lost.
    """
    old_names, new_names = {link.name for link in old["links"]}, {link.name for link in new["links"]}
    changes: Arguments = {"excluded_pairs": [pair for pair in old["excluded_pairs"] if new_names.issuperset(pair)]}
    gone = {name for pair in old["excluded_pairs"] for name in pair} - new_names
    if gone and new_names - old_names:
        phrase = f"excluded pairs of links that an edit removed ({checks.listed(sorted(gone), most=4)})"
        changes["unsupported"] = [*new["unsupported"], phrase]
    return changes
