<?xml version="1.0"?>
<!-- A one-legged hopper in the x-z plane, facing +x. At zero it stands straight, with its sole on z = 0. -->
<robot name="hopper">
  <link name="ground"/>
  <joint name="root" type="planar">
    <parent link="ground"/>
    <child link="torso"/>
    <origin xyz="0 0 0.92"/>
    <axis xyz="0 1 0"/>
  </joint>
  <link name="torso">
    <inertial>
      <origin xyz="0 0 0"/>
      <mass value="5.0"/>
      <inertia ixx="0.0695" iyy="0.0695" izz="0.0123" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <collision>
      <origin xyz="0 0 0"/>
      <geometry><capsule radius="0.07" length="0.32"/></geometry>
    </collision>
  </link>
  <joint name="hip" type="revolute">
    <parent link="torso"/>
    <child link="thigh"/>
    <origin xyz="0 0 -0.16"/>
    <axis xyz="0 1 0"/>
    <limit lower="-1.6" upper="0.6" effort="80" velocity="20"/>
    <dynamics damping="1.5" armature="0.1"/>
  </joint>
  <link name="thigh">
    <inertial>
      <origin xyz="0 0 -0.18"/>
      <mass value="2.2"/>
      <inertia ixx="0.0312" iyy="0.0312" izz="0.00223" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <collision>
      <origin xyz="0 0 -0.18"/>
      <geometry><capsule radius="0.045" length="0.36"/></geometry>
    </collision>
  </link>
  <joint name="knee" type="revolute">
    <parent link="thigh"/>
    <child link="shin"/>
    <origin xyz="0 0 -0.36"/>
    <axis xyz="0 1 0"/>
    <limit lower="-0.1" upper="2.2" effort="80" velocity="20"/>
    <dynamics damping="1.5" armature="0.1"/>
  </joint>
  <link name="shin">
    <inertial>
      <origin xyz="0 0 -0.17"/>
      <mass value="1.4"/>
      <inertia ixx="0.0135" iyy="0.0135" izz="0.000858" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <collision>
      <origin xyz="0 0 -0.17"/>
      <geometry><capsule radius="0.035" length="0.3"/></geometry>
    </collision>
  </link>
  <joint name="ankle" type="revolute">
    <parent link="shin"/>
    <child link="foot"/>
    <origin xyz="0 0 -0.36"/>
    <axis xyz="0 1 0"/>
    <limit lower="-0.9" upper="0.9" effort="50" velocity="20"/>
    <dynamics damping="1.0" armature="0.05"/>
  </joint>
  <link name="foot">
    <inertial>
      <origin xyz="0.04 0 0"/>
      <mass value="1.0"/>
      <inertia ixx="0.0008" iyy="0.01" izz="0.01" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <collision>
      <origin xyz="0.04 0 0" rpy="0 1.5707963267948966 0"/>
      <geometry><capsule radius="0.04" length="0.3"/></geometry>
    </collision>
  </link>
</robot>
