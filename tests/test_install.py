"""A wheel and a git URL each install outside the checkout, catalogue and templates included."""

import subprocess
import sys

import pytest

from tests.support import PROJECT_ROOT, simulate_dataset


@pytest.mark.install
def test_installs_from_a_wheel_and_a_git_url(tmp_path):
    def run_command(*command):
        process = subprocess.run(command, cwd=tmp_path, capture_output=True, encoding="utf-8")
        assert process.returncode == 0, process.stderr
        return process.stdout

    simulate_dataset(60, 1).assign(g=list("abc") * 20).to_csv(tmp_path / "data.csv", index=False)
    run_command(sys.executable, "-m", "venv", "env")
    pip, probreg = (tmp_path / "env" / "bin" / name for name in ("pip", "probreg"))
    run_command(pip, "wheel", "-q", "--no-deps", PROJECT_ROOT)
    [wheel] = tmp_path.glob("probreg_toolkit-*.whl")
    for source in (wheel, f"git+{PROJECT_ROOT.as_uri()}"):
        run_command(pip, "install", "-q", source)
        assert "Nothing is left unexplained" in run_command(
            probreg, "demo", "--report", "demo.html"
        )
        report = run_command(probreg, "compare", "data.csv", "y ~ x1 + g", "--report", "data.html")
        assert "Nothing is left unexplained" in report
        assert "8 of 8" in run_command(probreg, "validate", "stackloss")
        assert "probreg/py.typed" in run_command(pip, "show", "--files", "probreg-toolkit")
        run_command(pip, "uninstall", "-qy", "probreg-toolkit")
