from geolip_dashboards.report.search_charts import SearchCharts
from geolip_experiments.config import load_config
from geolip_tuning.results.leaderboard import Leaderboard, TrialResult
from geolip_tuning.results.sweep_results import SweepResults


def test_a_default_outside_the_space_is_drawn_at_its_own_settings(monkeypatch):
    space = {"model.n_anchors": {"low": 4, "high": 16, "step": 4}, "model.n_comp": [1, 2]}
    settings = [dict(zip(space, values, strict=True)) for values in [(33, 8), (4, 1), (8, 2)]]
    trials = [TrialResult(n, each, "COMPLETE", value=n / 4) for n, each in enumerate(settings)]
    monkeypatch.setattr(SweepResults, "metric", "val/accuracy")
    sweep = SweepResults(None, Leaderboard(trials, True, None), {})
    charts = SearchCharts(sweep, load_config("smoke", {"sweep.space": space}))
    assert [trial.params for trial in charts.study.trials] == settings
    assert "33" in str(charts.parallel()["layout"]["annotations"])
