<?xml version="1.0"?>
<!-- A pole on a cart. Only the cart is driven, and the rail is high enough for the pole to swing freely. -->
<robot name="cartpole">
  <link name="rail"/>
  <joint name="slide" type="prismatic">
    <parent link="rail"/>
    <child link="cart"/>
    <origin xyz="0 0 1"/>
    <axis xyz="1 0 0"/>
    <limit lower="-2.5" upper="2.5" effort="20" velocity="10"/>
    <dynamics damping="0.1"/>
  </joint>
  <link name="cart">
    <inertial>
      <origin xyz="0 0 0"/>
      <mass value="1.0"/>
      <inertia ixx="0.00333" iyy="0.0087" izz="0.00963" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <collision>
      <origin xyz="0 0 0"/>
      <geometry><box size="0.3 0.16 0.12"/></geometry>
    </collision>
  </link>
  <joint name="hinge" type="continuous">
    <parent link="cart"/>
    <child link="pole"/>
    <origin xyz="0 0 0"/>
    <axis xyz="0 1 0"/>
    <dynamics damping="0.002"/>
  </joint>
  <link name="pole">
    <inertial>
      <origin xyz="0 0 0.3"/>
      <mass value="0.2"/>
      <inertia ixx="0.00643" iyy="0.00643" izz="4e-05" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <collision>
      <origin xyz="0 0 0.3"/>
      <geometry><capsule radius="0.02" length="0.6"/></geometry>
    </collision>
  </link>
  <joint name="tip_mount" type="fixed">
    <parent link="pole"/>
    <child link="tip"/>
    <origin xyz="0 0 0.6"/>
  </joint>
  <link name="tip"/>
</robot>
