import matplotlib

from gyrotrack.reports.style import plot_style


def test_the_users_own_settings_do_not_reach_a_report_and_are_kept():
    with matplotlib.rc_context({"text.usetex": True, "savefig.bbox": "tight"}):
        with plot_style():
            assert not matplotlib.rcParams["text.usetex"]
        assert matplotlib.rcParams["text.usetex"]
