"""Run the notebooks and store their outputs: python notebooks/refresh.py [NOTEBOOK ...]"""

import shutil
import sys
import tempfile
from pathlib import Path

import nbclient
import nbformat

COURSE_DIRECTORY = Path(__file__).resolve().parent


def execute_notebook(notebook: nbformat.NotebookNode) -> None:
    """Execute in a temporary directory, so that the files that a notebook writes are removed."""
    with tempfile.TemporaryDirectory() as directory:
        for name in ("exercises.py", "answers.toml"):
            shutil.copy(COURSE_DIRECTORY / name, directory)
        client = nbclient.NotebookClient(notebook, record_timing=False, coalesce_streams=True)
        client.execute(cwd=directory)


def is_progress(output: nbformat.NotebookNode) -> bool:
    """A line such as "Sampling: done in 3 s", which depends on the machine that ran it."""
    return output.output_type == "display_data" and list(output.data) == ["text/plain"]


def refresh_notebook(path: Path) -> None:
    notebook = nbformat.read(path, as_version=4)
    execute_notebook(notebook)
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.outputs = [output for output in cell.outputs if not is_progress(output)]
    nbformat.write(notebook, path)


if __name__ == "__main__":
    for path in list(map(Path, sys.argv[1:])) or sorted(COURSE_DIRECTORY.glob("*.ipynb")):
        print(path.name, flush=True)
        refresh_notebook(path)
