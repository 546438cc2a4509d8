"""One self-contained HTML page. It runs no script and loads nothing."""

import base64
from collections.abc import Iterable
from html import escape

from tfctr.evaluation.report import tables
from tfctr.evaluation.report.tables import Results
from tfctr.evaluation.report.verdict import concerns, verdict

_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<style>
body { font: 14px/1.5 system-ui, sans-serif; color: #1c2128; background: #fff;
       max-width: 1180px; margin: 1.5em auto; padding: 0 1em }
h1 { font-size: 1.6em; margin: 0 } h2 { font-size: 1.15em; margin: 1.4em 0 .4em }
p { margin: .4em 0 } .concern { color: #b42318 }
.verdict { font-size: 1.1em; margin: .8em 0; padding: .4em 1em; background: #f3f6fa;
           border-left: 4px solid #1f63b5 }
table { border: 0; border-collapse: collapse; font-variant-numeric: tabular-nums }
tbody th { font-weight: normal }
th, td { padding: .2em 1.4em .2em 0; text-align: left; border: 0; border-bottom: 1px solid #e3e6ea }
.charts { display: grid; grid-template-columns: repeat(auto-fill, minmax(340px, 1fr)); gap: 1em;
          margin-top: 1em }
figure { margin: 0 } figcaption { font-weight: 600 } img { width: 100% }
</style>"""


def render_report(results: Results) -> str:
    title = results["model"] + (f", run {results['version']}" if "version" in results else "")
    rows = f"{results['train_rows']:,} training rows. Validation rows: {results['split']}."
    parts = [_HEAD, f"<title>tfctr: {escape(title)}</title>", f"<h1>{escape(title)}</h1>"]
    parts += ['<div class="verdict">', *_paragraphs(verdict(results))]
    parts += _paragraphs(concerns(results), "concern") or ["<p>No check has found a fault.</p>"]
    parts += ["</div>", *_paragraphs([rows, *results["notes"]])]
    parts += ["<h2>Metrics</h2>", *_metrics(results)]
    if len(results.get("versions", ())) > 1:
        parts += ["<h2>The folder's history</h2>", tables.versions_table(results).to_html()]
        parts += _figures({"versions": results["versions"]})
    parts += ["<h2>On the validation rows</h2>", *_figures({**results, "versions": []})]
    for name, own in results["labels"].items():
        table = tables.metrics_table(tables.label_metrics(results, name))
        parts += [f"<h2>{escape(tables.label_title(name, own))}</h2>", table.to_html()]
        parts += _figures(own)
    parts += ["<h2>Phases</h2>", tables.phases_table(results).to_html()]
    parts += ["<h2>Columns</h2>", tables.columns_table(results).to_html()]
    if results["members"]:
        parts += ["<h2>Members of the blend</h2>", tables.members_table(results).to_html()]
    return "\n".join([*parts, "</html>\n"])


def _paragraphs(texts: Iterable[str], style: str = "") -> list[str]:
    return [f'<p class="{style}">{escape(text)}</p>' for text in texts]


def _figures(results: Results) -> list[str]:
    # matplotlib takes a while to import, and scoring has no use for it.
    from tfctr.evaluation.report.charts import draw_charts

    parts = ['<div class="charts">']
    for caption, image in draw_charts(results):
        source = f"data:image/svg+xml;base64,{base64.b64encode(image).decode()}"
        parts.append(
            f"<figure><figcaption>{escape(caption)}</figcaption>"
            f'<img alt="{escape(caption)}" src="{source}"></figure>'
        )
    return [*parts, "</div>"]


def _metrics(results: Results) -> list[str]:
    summaries, gate = tables.own_metrics(results), results.get("gate")
    if not gate:
        return [tables.metrics_table(summaries).to_html()]
    if "previous" in results:
        for rows, summary in tables.own_metrics(results["previous"]).items():
            summaries[f"version {gate['against']}: its own {rows}"] = summary
    table = tables.metrics_table(summaries | tables.gate_metrics(results))
    return [table.to_html(), *_paragraphs([gate["basis"]])]
