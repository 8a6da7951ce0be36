import io

import pytest

import warplayers as wl
from tests.viewer.recording import Recording


@pytest.fixture
def saved(tmp_path):
    """Calls `wl.view`, and reads the page that it writes."""

    def saved(*arguments, **options):
        wl.view(*arguments, path=tmp_path / "page.html", **options)
        return Recording(tmp_path / "page.html")

    return saved


@pytest.fixture(scope="session")
def lift():
    """A red cube with edges of 0.4 m, whose centre is at the height `q[0]`."""
    return wl.Robot.from_urdf(
        io.StringIO("""
        <robot name="lift">
          <link name="base"/>
          <link name="cube">
            <visual>
              <geometry><box size="0.4 0.4 0.4"/></geometry><material name="red"><color rgba="1 0 0 1"/></material>
            </visual>
            <collision><geometry><sphere radius="0.1"/></geometry></collision>
          </link>
          <joint name="rise" type="prismatic">
            <parent link="base"/><child link="cube"/><axis xyz="0 0 1"/>
            <limit lower="-1" upper="2" effort="1" velocity="1"/>
          </joint>
        </robot>""")
    )
