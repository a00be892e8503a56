"""The table of results, and the lines that must stand beside it wherever it is shown."""

from infotune.reports.summary import Report

HEADER = ["task", "objective", "metric", "test", "validation", "seeds"]


def result_rows(report: Report) -> list[list[str]]:
    rows = []
    for result in report.results:
        seeds = str(len(result.seeds))
        if result.failed_seeds:
            seeds += f" of {len(result.seeds) + len(result.failed_seeds)}"
        metric = ", ".join(result.metrics)
        if len(result.metrics) > 1:
            metric = f"mean of {metric}"
        scores = [str(result.test), str(result.validation)]
        rows.append([result.task, result.objective, metric, *scores, seeds])
    return rows


def provenance(report: Report) -> list[str]:
    """What made the figures, so that nobody takes a laptop's for the papers'."""
    lines = [f"Preset {report.preset}, backbone {report.model}."]
    departures = dict.fromkeys(item for result in report.results for item in result.departures)
    if departures:
        lines.append(f"Not comparable with the papers' figures: {', '.join(departures)}.")
    return lines


def terminal_table(report: Report) -> str:
    return "\n".join([aligned(HEADER, result_rows(report)), "", *provenance(report)])


def aligned(header: list[str], rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    lines = [header, ["-" * width for width in widths], *rows]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
