"""Rerun the notebooks, and store their outputs in them.

python vignettes/run.py [--size small] [--jobcorps PATH] [--fracking PATH] [--output FOLDER] [NOTEBOOK ...]
"""

import argparse
import os
import time
from pathlib import Path

import nbformat
from nbclient import NotebookClient

FOLDER = Path(__file__).resolve().parent
NOTEBOOKS = sorted(FOLDER.glob("*.ipynb"))
# A warning would otherwise begin with the path of a temporary file.
PLAIN_WARNINGS = "import warnings; warnings.formatwarning = lambda text, kind, *_, **__: f'{kind.__name__}: {text}\\n'"


def run(path, size="full", jobcorps=None, fracking=None):
    """The notebook, executed in a fresh kernel."""
    notebook = nbformat.read(path, as_version=4)
    files = {"JOBCORPS_CSV": jobcorps, "FRACKING_CSV": fracking}
    settings = {"VIGNETTE_SIZE": size} | {name: str(Path(file).resolve()) for name, file in files.items() if file}
    client = NotebookClient(
        notebook,
        record_timing=False,
        coalesce_streams=True,
        extra_arguments=["--IPKernelApp.exec_lines", PLAIN_WARNINGS, "--HistoryManager.enabled=False"],
    )
    client.execute(cwd=FOLDER, env=os.environ | settings | {"MPLBACKEND": "module://matplotlib_inline.backend_inline"})
    notebook.metadata["size"] = size
    return notebook


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("notebooks", nargs="*", type=Path, default=NOTEBOOKS)
    parser.add_argument("--size", choices=["full", "small"], default="full")
    parser.add_argument("--jobcorps", type=Path, help="a copy of the Job Corps data, which is otherwise downloaded")
    parser.add_argument("--fracking", type=Path, help="a copy of the fracking data, which is otherwise downloaded")
    parser.add_argument("--output", type=Path, default=FOLDER, help="where to write; by default, in place")
    args = parser.parse_args()
    args.output.mkdir(parents=True, exist_ok=True)
    for path in args.notebooks:
        start = time.perf_counter()
        nbformat.write(run(path, args.size, args.jobcorps, args.fracking), args.output / path.name)
        print(f"{path.name}: {time.perf_counter() - start:.0f} s", flush=True)
