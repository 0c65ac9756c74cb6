"""The float64 difference in the heatmap and in Drift."""

import pytest

pytestmark = pytest.mark.slow


def test_a_fault_that_rounding_hides_is_shown_from_the_float64_run(user):
    user.choose_kernel("sample_variance")
    user.pick(user.form.preset, "small")
    user.pick(user.form.dtype, "bf16")
    user.run()
    assert user.verdict[1].startswith("The logic is wrong, though rounding hides it.")
    controls = user.heatmap.controls
    assert controls.actual.value == "triton in float64" and user.plot.tile.over.numpy().all()
    assert "float64" in user.element and user.element.count("0x") == 2
    user.pick(controls.actual, "triton")
    assert not user.plot.tile.over.numpy().any() and "float64" not in user.element
    user.pick(controls.metric_choice, "float64")
    assert 1e-4 < user.plot.tile.peak < 1e-2 and not controls.actual.isEnabled()


def test_drift_takes_the_rounding_away_or_says_why_it_cannot(user):
    drift = user.results.drift
    user.results.open(drift)
    user.run("drifting_state", H=1)
    user.pick(drift.metric_choice, "float64")
    assert drift.caption.text().startswith("✓ triton in float64 stays within") and drift.by_channel.tile.peak < 1e-12
    user.run("truncating_cast")
    assert drift.caption.text() == "triton has no y in float64, since a kernel reads floats as bits, or bits as floats."
