"""Draw the figure of docs/performance.md from the table of trackers on that page."""

import re
from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).parent.parent / "docs"
PANELS = ("Kaggle events, all particles", "Codalab event, primary particles")

table = (DOCS / "performance.md").read_text(encoding="utf-8").partition("| Tracker |")[2].partition("\n\n")[0]
figure, panels = plt.subplots(1, 2, figsize=(11, 4), layout="constrained")
for line in table.splitlines()[2:]:
    name, *cells = (cell.strip() for cell in line.strip("|").split("|"))
    for axes, pair in zip(panels, (cells[:2], cells[2:4]), strict=True):
        if all(numbers := [re.search(r"\d[\d.]*", cell) for cell in pair]):
            score, seconds = (float(number[0]) for number in numbers)
            axes.plot(seconds, score, "oC0" if "`" in name else "sC1")
            axes.annotate(name.replace("`", ""), (seconds, score), xytext=(6, -3), textcoords="offset points")
for axes, title in zip(panels, PANELS, strict=True):
    axes.set(xscale="log", xlim=(0.07, 3000), xlabel="seconds an event", ylabel="TrackML score", title=title)
    axes.grid(alpha=0.3)
figure.savefig(DOCS / "images/peers.png", dpi=80)
