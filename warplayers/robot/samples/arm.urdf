<?xml version="1.0"?>
<!-- A seven-joint arm with a spherical shoulder and wrist. At zero it points straight up. -->
<robot name="arm">
  <link name="base">
    <inertial>
      <origin xyz="0 0 0.06"/>
      <mass value="4.0"/>
      <inertia ixx="0.0156" iyy="0.0156" izz="0.0216" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <collision>
      <origin xyz="0 0 0.06"/>
      <geometry><box size="0.18 0.18 0.12"/></geometry>
    </collision>
  </link>
  <joint name="joint1" type="revolute">
    <parent link="base"/>
    <child link="link1"/>
    <origin xyz="0 0 0.12"/>
    <axis xyz="0 0 1"/>
    <limit lower="-2.9" upper="2.9" effort="120" velocity="2"/>
    <dynamics damping="1.0" armature="0.2"/>
  </joint>
  <link name="link1">
    <inertial>
      <origin xyz="0 0 0.11"/>
      <mass value="3.2"/>
      <inertia ixx="0.0115" iyy="0.0115" izz="0.00576" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <collision>
      <origin xyz="0 0 0.11"/>
      <geometry><capsule radius="0.06" length="0.12"/></geometry>
    </collision>
  </link>
  <joint name="joint2" type="revolute">
    <parent link="link1"/>
    <child link="link2"/>
    <origin xyz="0 0 0.2"/>
    <axis xyz="0 1 0"/>
    <limit lower="-2" upper="2" effort="120" velocity="2"/>
    <dynamics damping="1.0" armature="0.2"/>
  </joint>
  <link name="link2">
    <inertial>
      <origin xyz="0 0 0.085"/>
      <mass value="3.0"/>
      <inertia ixx="0.0118" iyy="0.0118" izz="0.00454" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <collision>
      <origin xyz="0 0 0.085"/>
      <geometry><capsule radius="0.055" length="0.14"/></geometry>
    </collision>
  </link>
  <joint name="joint3" type="revolute">
    <parent link="link2"/>
    <child link="link3"/>
    <origin xyz="0 0 0.19"/>
    <axis xyz="0 0 1"/>
    <limit lower="-2.9" upper="2.9" effort="70" velocity="2.2"/>
    <dynamics damping="0.6" armature="0.1"/>
  </joint>
  <link name="link3">
    <inertial>
      <origin xyz="0 0 0.1"/>
      <mass value="2.4"/>
      <inertia ixx="0.00872" iyy="0.00872" izz="0.003" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <collision>
      <origin xyz="0 0 0.1"/>
      <geometry><capsule radius="0.05" length="0.14"/></geometry>
    </collision>
  </link>
  <joint name="joint4" type="revolute">
    <parent link="link3"/>
    <child link="link4"/>
    <origin xyz="0 0 0.19"/>
    <axis xyz="0 1 0"/>
    <limit lower="-2.4" upper="2.4" effort="70" velocity="2.2"/>
    <dynamics damping="0.6" armature="0.1"/>
  </joint>
  <link name="link4">
    <inertial>
      <origin xyz="0 0 0.08"/>
      <mass value="2.0"/>
      <inertia ixx="0.00665" iyy="0.00665" izz="0.0025" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <collision>
      <origin xyz="0 0 0.08"/>
      <geometry><capsule radius="0.05" length="0.13"/></geometry>
    </collision>
  </link>
  <joint name="joint5" type="revolute">
    <parent link="link4"/>
    <child link="link5"/>
    <origin xyz="0 0 0.18"/>
    <axis xyz="0 0 1"/>
    <limit lower="-2.9" upper="2.9" effort="25" velocity="2.8"/>
    <dynamics damping="0.3" armature="0.04"/>
  </joint>
  <link name="link5">
    <inertial>
      <origin xyz="0 0 0.09"/>
      <mass value="1.4"/>
      <inertia ixx="0.00393" iyy="0.00393" izz="0.00112" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <collision>
      <origin xyz="0 0 0.09"/>
      <geometry><capsule radius="0.04" length="0.13"/></geometry>
    </collision>
  </link>
  <joint name="joint6" type="revolute">
    <parent link="link5"/>
    <child link="link6"/>
    <origin xyz="0 0 0.17"/>
    <axis xyz="0 1 0"/>
    <limit lower="-2.1" upper="2.1" effort="25" velocity="2.8"/>
    <dynamics damping="0.3" armature="0.04"/>
  </joint>
  <link name="link6">
    <inertial>
      <origin xyz="0 0 0.015"/>
      <mass value="1.0"/>
      <inertia ixx="0.001" iyy="0.001" izz="0.001" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <collision>
      <origin xyz="0 0 0.015"/>
      <geometry><sphere radius="0.05"/></geometry>
    </collision>
  </link>
  <joint name="joint7" type="revolute">
    <parent link="link6"/>
    <child link="link7"/>
    <origin xyz="0 0 0.08"/>
    <axis xyz="0 0 1"/>
    <limit lower="-3" upper="3" effort="12" velocity="3.2"/>
    <dynamics damping="0.1" armature="0.02"/>
  </joint>
  <link name="link7">
    <inertial>
      <origin xyz="0 0 0.035"/>
      <mass value="0.5"/>
      <inertia ixx="0.000317" iyy="0.000317" izz="0.000225" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <collision>
      <origin xyz="0 0 0.035"/>
      <geometry><capsule radius="0.03" length="0.04"/></geometry>
    </collision>
  </link>
  <joint name="tool_mount" type="fixed">
    <parent link="link7"/>
    <child link="tool"/>
    <origin xyz="0 0 0.1"/>
  </joint>
  <link name="tool"/>
</robot>
