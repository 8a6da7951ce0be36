import pytest

from examples.identify_object import Box, main
from tests.viewer.recording import Recording


@pytest.mark.slow
def test_mass_and_friction_are_found_from_mujocos_recording(tmp_path):
    found = main(
        [
            "--mass",
            "2.2",
            "--friction",
            "0.2",
            "--output",
            str(tmp_path / "picture.png"),
            "--view",
            str(tmp_path / "view.html"),
        ]
    )
    assert found[Box(2.2, 0.2)] == pytest.approx((2.2, 0.2), rel=0.08)
    assert (tmp_path / "picture.png").stat().st_size > 10_000
    assert Recording(tmp_path / "view.html").groups == {"robot", "scene", "forces"}


@pytest.mark.parametrize("arguments", [["--mass", "1"], ["--mass", "-1", "--friction", "0.3"]])
def test_an_impossible_box_is_refused(arguments, capsys):
    with pytest.raises(SystemExit):
        main(arguments)
    assert "as positive numbers" in capsys.readouterr().err
