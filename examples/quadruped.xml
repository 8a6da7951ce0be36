<!-- A 12 kg quadruped for walk_on_terrain.py. It faces +x, each joint has a servo, and only its feet collide. -->
<mujoco model="quadruped">
  <compiler angle="radian"/>
  <option timestep="0.005" integrator="implicitfast"/>

  <default>
    <joint axis="0 1 0" armature="0.01" damping="1"/>
    <geom type="capsule" contype="0" conaffinity="0" rgba="0.25 0.27 0.32 1"/>
    <position kp="80" forcerange="-25 25"/>
    <default class="roll"><joint axis="1 0 0" range="-0.7 0.7"/></default>
    <default class="pitch"><joint range="-0.8 2.4"/></default>
    <default class="knee"><joint range="-2.7 -0.3"/></default>
    <default class="hip"><geom type="sphere" size="0.04" mass="0.5"/></default>
    <default class="thigh"><geom size="0.022" fromto="0 0 0 0 0 -0.2" mass="0.7"/></default>
    <default class="shin"><geom size="0.013" fromto="0 0 0 0 0 -0.2" mass="0.2"/></default>
    <default class="foot"><geom type="sphere" size="0.025" pos="0 0 -0.2" mass="0.1" conaffinity="1"/></default>
  </default>

  <worldbody>
    <geom name="floor" type="plane" size="0 0 1" contype="1"/>
    <body name="trunk" pos="0 0 0.43">
      <freejoint name="base"/>
      <geom type="box" size="0.22 0.115 0.04" mass="6" rgba="0.95 0.5 0.1 1"/>
      <body name="front_left_hip" pos="0.22 0.15 0">
        <joint name="front_left_roll" class="roll"/>
        <geom class="hip"/>
        <body name="front_left_thigh">
          <joint name="front_left_pitch" class="pitch"/>
          <geom class="thigh"/>
          <body name="front_left_shin" pos="0 0 -0.2">
            <joint name="front_left_knee" class="knee"/>
            <geom class="shin"/>
            <geom class="foot"/>
          </body>
        </body>
      </body>
      <body name="front_right_hip" pos="0.22 -0.15 0">
        <joint name="front_right_roll" class="roll"/>
        <geom class="hip"/>
        <body name="front_right_thigh">
          <joint name="front_right_pitch" class="pitch"/>
          <geom class="thigh"/>
          <body name="front_right_shin" pos="0 0 -0.2">
            <joint name="front_right_knee" class="knee"/>
            <geom class="shin"/>
            <geom class="foot"/>
          </body>
        </body>
      </body>
      <body name="hind_left_hip" pos="-0.22 0.15 0">
        <joint name="hind_left_roll" class="roll"/>
        <geom class="hip"/>
        <body name="hind_left_thigh">
          <joint name="hind_left_pitch" class="pitch"/>
          <geom class="thigh"/>
          <body name="hind_left_shin" pos="0 0 -0.2">
            <joint name="hind_left_knee" class="knee"/>
            <geom class="shin"/>
            <geom class="foot"/>
          </body>
        </body>
      </body>
      <body name="hind_right_hip" pos="-0.22 -0.15 0">
        <joint name="hind_right_roll" class="roll"/>
        <geom class="hip"/>
        <body name="hind_right_thigh">
          <joint name="hind_right_pitch" class="pitch"/>
          <geom class="thigh"/>
          <body name="hind_right_shin" pos="0 0 -0.2">
            <joint name="hind_right_knee" class="knee"/>
            <geom class="shin"/>
            <geom class="foot"/>
          </body>
        </body>
      </body>
    </body>
  </worldbody>

  <actuator>
    <position name="front_left_roll" joint="front_left_roll"/>
    <position name="front_left_pitch" joint="front_left_pitch"/>
    <position name="front_left_knee" joint="front_left_knee"/>
    <position name="front_right_roll" joint="front_right_roll"/>
    <position name="front_right_pitch" joint="front_right_pitch"/>
    <position name="front_right_knee" joint="front_right_knee"/>
    <position name="hind_left_roll" joint="hind_left_roll"/>
    <position name="hind_left_pitch" joint="hind_left_pitch"/>
    <position name="hind_left_knee" joint="hind_left_knee"/>
    <position name="hind_right_roll" joint="hind_right_roll"/>
    <position name="hind_right_pitch" joint="hind_right_pitch"/>
    <position name="hind_right_knee" joint="hind_right_knee"/>
  </actuator>

  <keyframe>
    <key name="standing" qpos="0 0 0.32 1 0 0 0  0 0.85 -1.5  0 0.85 -1.5  0 0.85 -1.5  0 0.85 -1.5"
         ctrl="0 0.85 -1.5  0 0.85 -1.5  0 0.85 -1.5  0 0.85 -1.5"/>
  </keyframe>
</mujoco>
