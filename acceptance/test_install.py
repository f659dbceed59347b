"""Installed outside the checkout, with only its declared dependencies."""

import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_the_demo_runs_from_a_wheel_and_from_a_git_url(tmp_path):
    def run(*command, cwd=tmp_path):
        result = subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)
        assert result.returncode == 0, result.stderr
        return result.stdout

    source, bin = tmp_path / "source", tmp_path / "venv/bin"
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "__pycache__"))
    run("git", "init", "-q", cwd=source)
    run("git", "add", ".", cwd=source)
    run("git", "-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-qm", "test", cwd=source)
    run(sys.executable, "-m", "venv", "venv")
    run(bin / "pip", "wheel", "-q", "--no-deps", source)
    for origin in (next(tmp_path.glob("*.whl")), f"git+file://{source}"):
        run(bin / "pip", "install", "-q", "--no-compile", origin)
        assert "node-hours" in run(bin / "clusterman", "demo", "--report", "demo.html")
        run(bin / "python", "-c", "import clusterman.daemon.process, clusterman.cli.views.simulation, highspy")
        run(bin / "pip", "uninstall", "-qy", "clusterman")
