import os
import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

ROOT = Path(__file__).parent.parent


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_runs_and_draws(path, prefix, tmp_path, monkeypatch):
    monkeypatch.setenv("PAIRNET_ACTS_EVENTS", str(ROOT / "tests/data/acts"))
    if trackml_directory := os.environ.get("PAIRNET_TRACKML"):
        monkeypatch.setenv("PAIRNET_EVENT", str(Path(trackml_directory).resolve() / "val/event000001000"))
        monkeypatch.setenv("PAIRNET_EVENTS", str(Path(trackml_directory).resolve() / "val/event00000100*"))
    if path.stem == "pair_probabilities":  # it scores all pairs, which takes a minute on a full event
        monkeypatch.setenv("PAIRNET_EVENT", str(prefix))
    notebook = NotebookClient(nbformat.read(path, 4), timeout=600).execute(cwd=tmp_path)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)
    if path.stem == "k0_decays":
        (peak,) = re.findall(r"peak (\S+)", "".join(output.get("text", "") for output in outputs))
        assert float(peak) == pytest.approx(497.6, abs=1)
