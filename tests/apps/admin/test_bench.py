from tests.bench.admin import triage
from tests.bench.report import QUICK


def test_the_benchmark_still_runs(capsys):
    triage(QUICK)
    assert "Retry" in capsys.readouterr().out
