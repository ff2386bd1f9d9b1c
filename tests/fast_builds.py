"""What every example is held to."""

from system_tools import ptxas_report


def assert_fast(built):
    """It has no slow path and no spill. Without ptxas this skips, so check the numbers first."""
    assert built.remarks == ()
    assert not built.resources.get("scratch_bytes") and not built.resources.get("vgpr_spills")
    if built.target.gfx == "sm_90":
        report = ptxas_report(built.isa)
        assert " 0 bytes spill stores" in report and "Performance Loss" not in report
