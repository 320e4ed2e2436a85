"""The package as users install it. The dependencies come from the test environment, which saves gigabytes."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


def list_modification_times(directory):
    return {path.relative_to(directory): path.stat().st_mtime_ns for path in directory.rglob("*")}


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_reconstructs_and_trains_without_writing_to_itself(source, prefix, tmp_path):
    uv = os.environ.get("UV") or shutil.which("uv")
    if not uv or (source == "git" and not (ROOT / ".git").exists()):
        pytest.skip("needs uv, and a git checkout")
    site, package = tmp_path / "site", f"git+{ROOT.as_uri()}"
    if source == "wheel":
        subprocess.run([uv, "build", "--quiet", "--out-dir", tmp_path, ROOT], check=True)
        (package,) = tmp_path.glob("*.whl")
    subprocess.run(
        [
            uv,
            "pip",
            "install",
            "--quiet",
            "--no-deps",
            "--compile-bytecode",
            "--python",
            sys.executable,
            "--target",
            site,
            package,
        ],
        check=True,
    )
    before = list_modification_times(site)

    def run_installed(*arguments):
        return subprocess.run(
            arguments,
            cwd=tmp_path,
            env=os.environ | {"PYTHONPATH": str(site)},
            capture_output=True,
            text=True,
            check=True,
        ).stdout

    assert str(site) in run_installed(sys.executable, "-c", "import pairnet.config; print(pairnet.config.CONF)")
    assert "odd" in run_installed(
        sys.executable, "-c", "import pairnet; print(pairnet.load_detector('odd', 2).layout.name)"
    )
    if source == "wheel":  # each copy compiles afresh, and dbscan has the least to compile
        output = run_installed(site / "bin/pairnet", "reconstruct", f"event={prefix}", "preset=dbscan")
        assert float(output.partition("score ")[2].split()[0]) > 0.5
        assert "Wrote the model" in run_installed(
            site / "bin/pairnet", "train", f"data.path={prefix}", "model.hidden=[8]", "trainer.max_steps=2"
        )
    assert list_modification_times(site) == before
