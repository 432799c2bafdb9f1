<!-- The Reach scene. reach_model.py adds the meshes, the table's image and each scene's tint. -->
<mujoco model="reach">
  <compiler angle="radian"/>
  <option timestep="0.002"/>
  <default>
    <joint armature="1" damping="0.1" limited="true"/>
  </default>

  <asset>
    <texture name="sky" type="skybox" builtin="gradient" rgb1="1 1 1" rgb2=".5 .5 .5" width="32" height="32"/>
    <texture name="tint" type="cube" builtin="flat" rgb1="1 1 1" width="32" height="32"/>
    <texture name="white" type="cube" builtin="flat" rgb1="1 1 1" width="32" height="32"/>
    <texture name="table" type="cube" builtin="flat" rgb1="1 1 1" width="256" height="256"/>
    <material name="floor" texture="tint" rgba=".2 .3 .3 1" specular="0" shininess="0"/>
    <material name="pedestal" texture="tint" rgba=".925 .835 .655 1" specular=".5" shininess=".8"/>
    <material name="table" texture="table" specular=".2" shininess=".2"/>
    <material name="robot0:base_mat" texture="white" specular=".4" shininess=".03"/>
    <material name="robot0:arm_mat" texture="white" specular=".4" shininess=".03"/>
    <material name="robot0:head_mat" texture="white" specular=".4" shininess=".03"/>
    <material name="robot0:gripper_mat" texture="white" specular=".4" shininess=".03"/>
    <material name="robot0:gripper_finger_mat" texture="white" specular=".4" shininess=".03"/>
  </asset>

  <worldbody>
    <light directional="true" dir=".2 .2 -.8" castshadow="false" ambient=".25 .25 .25" diffuse=".3 .3 .3" specular=".3 .3 .3"/>
    <camera pos="2.1 .3 1.4" euler="0 .83 1.57" fovy="50"/>
    <geom name="floor" type="plane" pos="1.2 -2 0" size="1 10 1" material="floor"/>
    <geom name="pedestal" type="box" pos=".75 0 .71" size=".4 .4 .01" material="pedestal"/>
    <geom name="table" type="box" pos="1.555 .3 .53625" size=".3 .6 .04375" material="table"/>
    <site name="goal" type="cylinder" pos="1.605 .3 .58" size=".0475 .001" rgba="1 0 0 1"/>
    <include file="xarm.xml"/>
  </worldbody>

  <equality>
    <!-- Without relpose the weld would keep the offset that the two have at compile time. -->
    <weld body1="robot0:mocap2" body2="link7" relpose="0 0 0 1 0 0 0" solref=".02 1" solimp=".9 .95 .001"/>
    <connect body1="left_inner_knuckle" body2="left_finger" anchor="0 .035 .042" solref=".0002 1" solimp=".9 .95 .001"/>
    <connect body1="right_inner_knuckle" body2="right_finger" anchor="0 -.035 .042" solref=".0002 1" solimp=".9 .95 .001"/>
    <joint joint1="left_inner_knuckle_joint" joint2="right_inner_knuckle_joint"/>
  </equality>

  <actuator>
    <motor joint="left_inner_knuckle_joint" gear="200" ctrllimited="true" ctrlrange="-1 1"/>
    <motor joint="right_inner_knuckle_joint" gear="200" ctrllimited="true" ctrlrange="-1 1"/>
  </actuator>
</mujoco>
