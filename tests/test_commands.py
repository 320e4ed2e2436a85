import re
import shlex
import subprocess
import sys
from pathlib import Path

import hydra
import pandas as pd
import pytest

import pairnet
from pairnet.cli.main import prepare_overrides
from pairnet.config import CONF, DEFAULT_MODEL
from pairnet.io.writers import write_event
from pairnet.models.model_file import load_model

ROOT = Path(__file__).parent.parent


def test_the_script_with_no_arguments_simulates_and_scores_without_loading_torch(tmp_path):
    process = subprocess.run(
        [sys.executable, "-X", "importtime", ROOT / "reconstruct.py"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        check=True,
    )
    (directory,) = (tmp_path / "outputs").iterdir()
    (files,) = pairnet.find_events(directory / "simulated")
    score = pairnet.score_event(files.read_table("truth"), pd.read_csv(directory / "submission.csv"))
    assert score > 0.96
    assert f"score {score:.4f}" in process.stdout
    assert directory.name in process.stdout
    assert " torch" not in process.stderr


def test_tracks_are_the_same_without_truth_and_particles(run_command, prefix, tmp_path):
    assert "score" in run_command("reconstruct", f"event={prefix}", "out=with").stdout
    for part in ("truth", "particles"):
        Path(f"{prefix}-{part}.csv").unlink()
    assert "score" not in run_command("reconstruct", f"event={prefix}", "out=without").stdout
    text = (tmp_path / "with/submission.csv").read_text()
    assert text.startswith("event_id,hit_id,track_id\n7,1,")
    assert text == (tmp_path / "without/submission.csv").read_text()


def test_paths_with_special_characters(run_command, small_event, tmp_path):
    name = "données (1), a=b 'c' [x]"
    write_event(small_event, tmp_path / name)
    run_command("reconstruct", f"event={name}/event000000007", f"out={name}/~run")
    assert len(pd.read_csv(tmp_path / name / "~run/submission.csv")) == len(small_event.hits)


def test_a_users_model_is_taken_by_its_path(run_command, prefix, tmp_path):
    model = load_model(DEFAULT_MODEL)
    for role in ("prompt_quality", "displaced_quality"):
        model.networks[role].layers[-1][1][:] = -100  # it rejects every track
    model.save(tmp_path / "my model")
    assert " 0 tracks" in run_command("reconstruct", f"event={prefix}", "preset=fast", "model=my model").stdout
    assert "0.0000" in run_command("benchmark", f"event={prefix}", "presets=fast", "model=my model", "repeats=0").stdout


@pytest.mark.parametrize(("overrides", "message"), [([], "exists"), (["overwrite=no"], "true or false")])
def test_simulate_keeps_existing_files_unless_overwrite_is_true(run_command, prefix, overrides, message):
    contents = {path: path.read_bytes() for path in prefix.parent.iterdir()}
    assert message in run_command("simulate", "out=data", "first=7", *overrides, succeeds=False).stderr
    assert {path: path.read_bytes() for path in prefix.parent.iterdir()} == contents


def list_documented_commands():
    for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("conf/*.yaml"))):
        text = path.read_text(encoding="utf-8").replace("\\\n", " ").replace("$(hostname)", "head")
        pattern = r"(?:pairnet |python )(reconstruct|fit|train|simulate|evaluate|benchmark)(?:\.py)? ([^`\n]*=[^`\n]*)"
        yield from re.findall(pattern, text)


def test_every_documented_command_is_one_that_hydra_accepts():
    lines = list(list_documented_commands())
    assert len(lines) > 25
    with hydra.initialize_config_dir(str(CONF), version_base="1.3"):
        for name, arguments in lines:
            overrides = [override for override in shlex.split(arguments, comments=True) if "=" in override]
            overrides = (
                [override.partition(",")[0] for override in overrides] if "--multirun" in arguments else overrides
            )
            assert "out" in hydra.compose(name, prepare_overrides(name, overrides))


def test_benchmark_prints_score_stages_and_memory(run_command, prefix):
    lines = run_command("benchmark", f"event={prefix}", "presets=[fast]", "repeats=1").stdout.splitlines()
    row = dict(zip(lines[-2].replace("peak MB", "peak").split(), map(float, lines[-1].split()), strict=True))
    assert row["primary"] > 0.9
    assert row["seconds"] >= row["pairs"] > 0
    assert row["peak"] > 50


@pytest.mark.parametrize("name", ["reconstruct", "fit", "train", "simulate", "evaluate", "benchmark"])
def test_help_shows_examples(run_command, name):
    assert f"  pairnet {name} " in run_command(name, "--help").stdout


def test_a_path_without_its_name_gets_an_example(run_command):
    assert "such as event=data/events;" in run_command("reconstruct", "data/events", succeeds=False).stderr


@pytest.mark.parametrize(("argument", "message"), [("output=run", "'output'"), ("preset=best", "accurate")])
def test_an_unknown_setting_or_option_is_named(run_command, argument, message):
    assert message in run_command("reconstruct", argument, succeeds=False).stderr
