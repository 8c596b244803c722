def test_the_demo_runs_both_jobs_and_writes_a_report(command, tmp_path):
    outcome = command("demo", "-o", tmp_path / "demo")
    assert outcome.status == 0 and outcome.out.startswith("Tracks")
    figures = dict(line.split() for line in outcome.out.split("Jets\n")[1].splitlines())
    assert float(figures["top_auc"]) > 0.95 and float(figures["h4q_auc"]) > 0.95
    assert "data:image/png" in (tmp_path / "demo" / "report" / "index.html").read_text()
    assert "already exists" in command("demo", "-o", tmp_path / "demo").err
