from examples.shape_from_depth import main


def test_the_sphere_takes_the_shape(tmp_path):
    metrics = main(["--quick", "--output", str(tmp_path / "picture.png")])
    assert metrics["error"] < metrics["before"] / 20 and metrics["overlap"] > 0.95
    assert (tmp_path / "picture.png").stat().st_size > 10_000
