"""Whatever changes the motion and is not described has a phrase, and nothing else has."""

import pytest

from tests.robot.mjcf_texts import BALL, FLOOR, body, flags, mjcf

ENDS = '<site name="p" pos="-1 0 0"/><site name="m" pos="0 1 0"/><geom name="peg" size="0.2" pos="0 0 0.1"/>'
ROPED = ENDS + body(inside=BALL + '<site name="q" pos="1 0 0"/>')
STRAIGHT = '<site site="p"/><site site="q"/>'
WRAPPED = '<site site="p"/><geom geom="peg"/><site site="q"/>'
TWO = body(inside='<geom name="p" size="1"/>') + body("b", '<geom name="q" size="1"/>')
BALL_JOINT = body(joint='type="ball"')
CAPPED = body(inside=BALL + '<site name="q" pos="1 0 0"/>', joint='actuatorfrcrange="-5 5"')
MOCAP = '<body name="m" mocap="true">{}</body>'
MOVED_MOCAP = '<keyframe><key mpos="1 0 0"/></keyframe>'
PID_PLUGIN = '<extension><plugin plugin="mujoco.pid"/></extension>'
TERRAIN = '<asset><hfield name="h" nrow="2" ncol="2" size="1 1 1 1"/></asset>'
BOLT = """<extension><plugin plugin="mujoco.sdf.torus"><instance name="i"/></plugin></extension>
  <asset><mesh name="m"><plugin instance="i"/></mesh></asset>"""


def actuator(tag, attributes='joint="a"'):
    return f'<actuator><{tag} name="x" {attributes}/></actuator>'


def fixed(attributes=""):
    return f'<tendon><fixed name="t" {attributes}><joint joint="a" coef="2"/></fixed></tendon>'


def spatial(path, attributes=""):
    return f'<tendon><spatial name="t" {attributes}>{path}</spatial></tendon>'


def pair(attributes):
    return f'<contact><pair name="x" geom1="p" geom2="q" {attributes}/></contact>'


def on_floor(attributes):
    return FLOOR + body(inside=f'<geom name="g" size="1" {attributes}/>')


NAMED = [
    ("fluid forces", body(), '<option viscosity="1"/>'),
    ("fluid forces", body(), '<option density="1"/>'),
    ("the override of contact parameters", body(), '<option><flag override="enable"/></option>'),
    ("the flag that disables joint limits", body(joint='range="0 1"'), flags("limit")),
    ("the flag that disables joint limits", body(joint='range="0 1"'), flags("constraint")),
    ("flexible bodies ('f')", '<flexcomp name="f" count="2 1 1" dim="1"><edge equality="true"/></flexcomp>', ""),
    ("bodies that start asleep ('a')", body(attributes='sleep="init"'), '<option><flag sleep="enable"/></option>'),
    ("keyframes' poses of mocap bodies ('m')", MOCAP.format(BALL), MOVED_MOCAP),
    (
        "keyframes' poses of mocap bodies ('m')",
        MOCAP.format("") + body(),
        f'{MOVED_MOCAP}<equality><weld body1="a" body2="m"/></equality>',
    ),
    ("nonlinear springs or dampers ('a')", body(joint='stiffness="0 1"'), ""),
    ("nonlinear springs or dampers ('a')", body(joint='damping="0 0 1"'), ""),
    ("nonlinear springs or dampers ('t')", body(), fixed('stiffness="0 1"')),
    ("nonlinear springs or dampers ('t')", body(), fixed('damping="0 1"')),
    ("nonlinear springs or dampers ('x')", body(), actuator("motor", 'joint="a" damping="0 1"')),
    ("springs that yield ('a')", body(joint='stiffness="1" springyield="1"'), ""),
    ("springs that yield ('t')", body(), fixed('stiffness="1" springyield="1"')),
    ("negative damping ('a')", body(joint='damping="-1"'), ""),
    ("negative damping ('t')", body(), fixed('damping="-1"')),
    ("asymmetric effort limits ('a')", body(joint='actuatorfrcrange="-1 2"'), ""),
    (
        "actuatorgravcomp ('a')",
        body(joint='actuatorfrcrange="-1 1" actuatorgravcomp="true"', attributes='gravcomp="1"'),
        "",
    ),
    (
        "effort limits of joints that tendons or sites drive ('a')",
        CAPPED,
        fixed() + actuator("motor", 'tendon="t" ctrlrange="-3 3"'),
    ),
    ("effort limits of joints that tendons or sites drive ('a')", CAPPED, actuator("motor", 'site="q" gear="0 1"')),
    ("tendons that wrap round geoms or pulleys ('t')", ROPED, spatial(WRAPPED, 'stiffness="1"')),
    (
        "tendons that wrap round geoms or pulleys ('t')",
        ROPED,
        spatial(f'{STRAIGHT}<pulley divisor="2"/>{STRAIGHT}') + '<equality><tendon tendon1="t"/></equality>',
    ),
    ("actuators on tendons that wrap ('x')", ROPED, spatial(WRAPPED) + actuator("motor", 'tendon="t"')),
    ("limits whose solref has no stiffness ('a')", body(joint='range="0 1" solreflimit="0 -9"'), ""),
    ("limits whose solref has no stiffness ('t')", body(), fixed('range="0 1" solreflimit="0 -9"')),
    (
        "all but the last of several pairs of the same geoms ('x')",
        body(inside='<geom name="p" size="1"/>') + body("b", '<geom name="q" size="1"/>'),
        pair('margin="1"') + '<contact><pair geom1="q" geom2="p"/></contact>',
    ),
    ("tendon armature ('t')", body(), fixed('armature="1"')),
    ("tendon armature ('t')", body(), fixed() + actuator("motor", 'tendon="t" armature="1"')),
    (
        "capstan friction ('t')",
        ROPED,
        spatial('<site site="p"/><site site="m" capstan="0.3"/><site site="q"/>', 'stiffness="1" springlength="0 1"'),
    ),
    ("dampers of cables that go slack ('t')", ROPED, spatial(STRAIGHT, 'stiffness="1" damping="1" springlength="0 1"')),
    ("muscles ('x')", body(), actuator("muscle")),
    ("DC motors ('x')", body(), actuator("dcmotor", 'joint="a" motorconst="1" resistance="1"')),
    ("actuators that need a user's callback ('x')", body(), actuator("general", 'joint="a" biastype="user"')),
    ("actuator plugins ('x')", body(), PID_PLUGIN + actuator("plugin", 'joint="a" plugin="mujoco.pid"')),
    ("adhesion actuators ('x')", body(), actuator("adhesion", 'body="a" ctrlrange="0 1"')),
    ("slider-crank actuators ('x')", ROPED, actuator("motor", 'cranksite="q" slidersite="p" cranklength="3"')),
    ("jointinparent actuators on ball or free joints ('x')", BALL_JOINT, actuator("motor", 'jointinparent="a"')),
    ("orientation servos ('x')", BALL_JOINT, actuator("orientation")),
    ("actuators that integrate or limit their slew ('x')", body(), actuator("intvelocity")),
    ("actuators that integrate or limit their slew ('x')", body(), actuator("pid", 'joint="a" ki="1"')),
    ("actuators that integrate or limit their slew ('x')", body(), actuator("pid", 'joint="a" slewmax="1"')),
    (
        "PID actuators with one force range for several controls ('x')",
        body(),
        actuator("pid", 'joint="a" forcerange="-1 1"'),
    ),
    ("the lag of actuators' activation filters ('x')", body(), actuator("position", 'joint="a" timeconst="0.1"')),
    ("the lag of actuators' activation filters ('x')", body(), actuator("cylinder")),
    ("actuator delays ('x')", body(), actuator("motor", 'joint="a" delay="0.01" nsample="5"')),
    ("servo targets beyond half a turn, which MuJoCo wraps ('x')", BALL_JOINT, actuator("position")),
    (
        "signed distance fields ('g')",
        FLOOR + body(inside='<geom name="g" type="sdf" mesh="m"><plugin instance="i"/></geom>'),
        BOLT,
    ),
    ("height fields on moving bodies ('g')", body(inside=f'{BALL}<geom name="g" type="hfield" hfield="h"/>'), TERRAIN),
    ("moving surfaces ('g')", on_floor('surfacevel="1 0 0 0 0 0"'), ""),
    ("adhesive surfaces ('g')", on_floor('adhesion="1"'), ""),
    ("adhesive surfaces ('x')", TWO, pair('adhesion="1"')),
    ("anisotropic friction ('x')", TWO, pair('friction="1 2"')),
    ("anisotropic friction ('x')", TWO, pair('friction="1 1 1 1 2" condim="6"')),
    ("solref set to bounce ('g')", on_floor('solref="0.02 0.2"'), ""),
    ("solref set to bounce ('g')", on_floor('solref="-10000 -10"'), ""),
    ("solref set to bounce ('x')", TWO, pair('solref="-1000 0"')),
    ("solref set to bounce ('a')", body(joint='range="0 1" solreflimit="0.02 0.1"'), ""),
    ("solref set to bounce ('t')", body(), fixed('range="0 1" solreflimit="0.02 0.1"')),
]
HARMLESS = {
    "self-collision": (TWO, pair("")),
    "scenery": (FLOOR + ROPED + MOCAP.format(BALL), ""),
    "limits, compensation and gravity": (
        body(joint='type="ball" range="0 9"', attributes='gravcomp="1"'),
        flags("gravity"),
    ),
    "a solver's settings": (body(), '<option integrator="RK4" cone="elliptic" impratio="9" noslip_iterations="2"/>'),
    "wind with no fluid": (body(), '<option wind="1 0 0"/>'),
    "a fluid with no passive forces": (body(), '<option density="1"/>' + flags("spring", "damper")),
    "no limits to disable": (body(), flags("limit")),
    "a marker that a keyframe moves": (MOCAP.format('<geom size="1" contype="0" conaffinity="0"/>'), MOVED_MOCAP),
    "a keyframe that leaves a mocap body": (MOCAP.format(BALL), "<keyframe><key/></keyframe>"),
    "a tendon that is only drawn": (ROPED, spatial(WRAPPED)),
    "a disabled muscle": (body(), actuator("muscle") + '<option actuatorgroupdisable="0"/>'),
    "a disabled nonlinear spring": (body(joint='stiffness="0 1"'), flags("spring")),
    "a limit that cannot bind": (CAPPED, fixed() + actuator("motor", 'tendon="t" ctrlrange="-2 2"')),
    "a limit on a joint's own servo": (CAPPED, actuator("position")),
    "actuatorgravcomp with no limit": (body(joint='actuatorgravcomp="true"', attributes='gravcomp="1"'), ""),
    "a servo within half a turn": (BALL_JOINT, actuator("position", 'joint="a" ctrlrange="-3 3"')),
    "a history with no delay": (body(), actuator("motor", 'joint="a" nsample="5"')),
    "a stiff contact": (on_floor('solref="0.004 1" solimp="0.99 0.999 0.001"'), ""),
    "a well damped direct solref": (on_floor('solref="-10000 -200"'), ""),
    "a bouncy geom that touches nothing": (on_floor('solref="0.02 0.1" contype="0" conaffinity="0"'), ""),
    "a bouncy limit that is off": (body(joint='solreflimit="0.02 0.1"'), ""),
    "uneven rolling that condim leaves out": (TWO, pair('friction="1 1 1 1 2"')),
    "a sensor's plugin": (
        ROPED,
        """<extension><plugin plugin="mujoco.sensor.touch_grid"/></extension>
        <sensor><plugin plugin="mujoco.sensor.touch_grid" objtype="site" objname="q"><config key="size" value="3 3"/>
        <config key="fov" value="45 45"/><config key="gamma" value="0"/><config key="nchannel" value="1"/></plugin>
        </sensor>""",
    ),
}


@pytest.mark.parametrize(("phrase", "world", "rest"), NAMED, ids=[phrase for phrase, _, _ in NAMED])
def test_what_is_left_out_is_named(phrase, world, rest):
    assert mjcf(world, rest).unsupported == (phrase,)


@pytest.mark.parametrize("case", HARMLESS)
def test_what_is_described_or_changes_no_motion_is_not_named(case):
    assert mjcf(*HARMLESS[case]).unsupported == ()
