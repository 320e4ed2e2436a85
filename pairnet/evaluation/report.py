"""One self-contained HTML page of results."""

import base64
import io
from html import escape
from itertools import groupby
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from pairnet.evaluation.metrics import RATE_VARIABLES, Metrics
from pairnet.evaluation.plots import MATCHING_LABELS, RATE_LABELS, Plot

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; max-width: 1500px; margin: 2em auto; padding: 0 1em; color: #222 }
img { width: 486px; max-width: 100% } table { border-collapse: collapse } table, th, td { border: 0 }
th, td { padding: .3em 1.4em .3em 0; text-align: left; border-bottom: 1px solid #ddd }
"""
MAX_LISTED_EVENTS = 1000  # metrics.json has them all


def _embed_image(figure: Figure, description: str) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=110)
    return (
        f'<img alt="{escape(description)}" src="data:image/png;base64,{base64.b64encode(buffer.getvalue()).decode()}">'
    )


def _format_rate(rate: dict[str, Any]) -> str:
    return (
        "none to count" if rate["value"] is None else f"{rate['value']:.2%} ({rate['passed']:,} of {rate['total']:,})"
    )


def build_rate_table(summaries: dict[str, dict[str, Any]]) -> pd.DataFrame:
    """`summaries` is by the label of each tracker."""
    rows = {
        (MATCHING_LABELS[name], label): {"Rule": summary["matchings"][name]["rule"]}
        | {RATE_LABELS[rate]: _format_rate(summary["matchings"][name][rate]) for rate in RATE_VARIABLES}
        for name in MATCHING_LABELS
        for label, summary in summaries.items()
    }
    return pd.DataFrame(rows).T if len(summaries) > 1 else pd.DataFrame(rows).T.droplevel(1)


def build_score_table(summaries: dict[str, dict[str, Any]], key: str = "phases") -> pd.DataFrame:
    """A row for each tracker and each of its `phases` or `events`."""
    rows = {(label, name): scores for label, summary in summaries.items() for name, scores in summary[key].items()}
    return pd.DataFrame(rows, dtype=float).T


def render_report(metrics: dict[str, Metrics], plots: list[Plot], display: str) -> str:
    summaries = {label: item.build_summary() for label, item in metrics.items()}
    first, format_score = next(iter(summaries.values())), "{:.4f}".format
    event_count, event_scores = len(first["events"]), build_score_table(summaries, "events")[:MAX_LISTED_EVENTS]
    sections = [
        f"<h2>{section}</h2>{''.join(_embed_image(plot.figure, plot.name) for plot in group)}"
        for section, group in groupby(plots, lambda plot: plot.section)
    ]
    return f"""<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>Tracking performance</title><style>{_STYLE}</style>
<h1>Tracking performance</h1>
<p><code>{escape(", ".join(metrics))}</code>, on {event_count} event{"s" * (event_count > 1)}.</p>
{build_score_table(summaries).to_html(float_format=format_score)}
<p>The official TrackML score uses the truth file's weights, which cover all particles or only primary ones; the two
kinds of event are averaged separately. The other two scores recompute the weights.</p>
<details><summary>Scores of each event</summary>{event_scores.to_html(float_format=format_score)}</details>
<h2>Rates</h2>
{build_rate_table(summaries).to_html()}
<p>Efficiency and duplicates count particles with {escape(first["selection"])};
a duplicated one has several tracks that meet the rule's purity.
Only tracks with {escape(first["track_selection"])} count. Bars on rates are 68% Clopper-Pearson intervals.
A width is half the central 68% interval.</p>
{"".join(sections)}
<h2>Event display</h2>{display}
</html>
"""
