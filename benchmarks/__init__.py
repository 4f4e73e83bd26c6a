"""Measurements of budgetrl, and the tables of the docs that are made from them. See README.md."""

from pathlib import Path

ROOT = Path(__file__).parent.parent
SCRATCH = ROOT / "results"  # What holds on one machine only: peers' environments and runs, and digests.
