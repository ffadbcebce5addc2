"""Turns the JSON of `python3 -m bench` into Markdown tables and an SVG chart."""

import argparse
import math
import re
from html import escape
from pathlib import Path

from bench.results import BEST_PEER, DEFAULT, TUNED, Report, Result, summarise

PEER_NAMES = {"eager": "PyTorch", "compiled": "torch.compile", "cudnn": "cuDNN", "flash2": "FlashAttention-2"}
LONGEST_TABLE = 15  # Larger groups appear in the summary alone.


def merge(reports: list[Report]) -> Report:
    """A later file's result replaces an earlier one's whole, since only times from one run compare."""
    results = {(result.group, result.name): result for report in reports for result in report.results}
    return Report(reports[-1].machine, list(results.values()))


def table(header: list[str], rows: list[list[str]]) -> str:
    """Columns with nothing in them are left out."""
    kept = [i for i in range(len(header)) if any(row[i] for row in rows)]
    lines = [header, ["---"] + ["---:"] * (len(header) - 1), *rows]
    return "".join("| " + " | ".join(line[i].replace("|", r"\|") for i in kept) + " |\n" for line in lines)


def ratio(value: float | None) -> str:
    return f"{value:.2f}x" if value else ""


def has_other_peers(results: list[Result]) -> bool:
    return any(timing.peer and label != "eager" for result in results for label, timing in result.timings.items())


def summary_table(report: Report) -> str:
    rows = []
    for group, results in report.groups().items():
        eager, tuned = summarise(results, DEFAULT, "eager"), summarise(results, TUNED, "eager")
        best = summarise(results, DEFAULT, BEST_PEER) if has_other_peers(results) else None
        measured = eager.measured if eager else 0
        rows.append(
            [
                f"`{group}`",
                str(measured) if measured == len(results) else f"{measured} of {len(results)}",
                ratio(eager.mean) if eager else "",
                ratio(eager.worst) if eager else "",
                ratio(tuned.mean) if tuned else "",
                ratio(best.mean) if best else "",
                ratio(best.worst) if best else "",
            ]
        )
    return table(["Group", "Workloads", "Against PyTorch", "Worst", "Tuned", "Against the best peer", "Worst"], rows)


def group_table(results: list[Result]) -> str:
    labels = {DEFAULT: "warploom", TUNED: "Tuned"} | PEER_NAMES
    labels |= {label: f"`{label}`" for result in results for label in result.timings if label not in labels}

    def cell(result: Result, label: str) -> str:
        us = result.us(label)
        return f"{us:.1f}" if us else "failed" * (label in result.timings)

    def rate(result: Result) -> str:
        us = result.us(DEFAULT)
        if not us:
            return ""
        return f"{result.flops / us / 1e6:.0f} TFLOP/s" if result.flops else f"{result.bytes / us / 1e6:.2f} TB/s"

    rows = [
        [f"`{r.name}`", *(cell(r, label) for label in labels), ratio(r.speedup(DEFAULT, BEST_PEER)), rate(r)]
        for r in results
    ]
    return table(["Workload", *(f"{name}, µs" for name in labels.values()), "Speed-up", "Rate"], rows)


def sections(report: Report) -> dict[str, str]:
    groups = {
        group: group_table(results) for group, results in report.groups().items() if len(results) <= LONGEST_TABLE
    }
    return {"summary": summary_table(report)} | groups


def update(page: Path, tables: dict[str, str]) -> None:
    """Refills each `<!-- bench NAME -->` ... `<!-- /bench -->` for which there is a table."""

    def refill(match: re.Match[str]) -> str:
        return f"<!-- bench {match[1]} -->\n{tables[match[1]]}<!-- /bench -->" if match[1] in tables else match[0]

    text = page.read_text(encoding="utf-8")
    page.write_text(re.sub(r"<!-- bench (\S+) -->.*?<!-- /bench -->", refill, text, flags=re.S), encoding="utf-8")


def chart(report: Report) -> str:
    """A row for each group on a logarithmic axis: a dot for each workload, and a bar to the geometric mean."""
    groups = {
        group: ([(result.name, s) for result in results if (s := result.speedup(DEFAULT, BEST_PEER))], summary.mean)
        for group, results in report.groups().items()
        if (summary := summarise(results, DEFAULT, BEST_PEER))
    }
    powers = [math.log2(speedup) for dots, _ in groups.values() for _, speedup in dots]
    low, high = math.floor(min([-1, *powers])), math.ceil(max([1, *powers]))
    width, left, right, top, row = 760, 170, 730, 64, 30
    bottom = top + row * len(groups)

    def x(speedup: float) -> float:
        return round(left + (math.log2(speedup) - low) / (high - low) * (right - left), 1)

    def text(at_x: float, at_y: float, words: str, style: str = "") -> str:
        return f'<text x="{at_x}" y="{at_y}" {style}>{escape(words)}</text>'

    parts = [
        f'<rect width="{width}" height="{bottom + 32}" rx="6" fill="#fff"/>',
        text(
            16,
            26,
            f"Speed against the fastest peer, {report.machine.get('device', '')}",
            'font-size="16" font-weight="600"',
        ),
        text(16, 46, "Untuned. A dot is one workload; a bar ends at its group's geometric mean.", 'fill="#57606a"'),
    ]
    for power in range(low, high + 1):
        at, colour = x(2.0**power), "#24292f" if power == 0 else "#d8dee4"
        parts.append(f'<line x1="{at}" x2="{at}" y1="{top}" y2="{bottom}" stroke="{colour}"/>')
        parts.append(text(at, bottom + 18, f"{2.0**power:g}x", 'text-anchor="middle" fill="#57606a"'))
    for place, (group, (dots, mean)) in enumerate(groups.items()):
        y = top + row * place + row // 2
        start, end = sorted((x(1), x(mean)))
        colour = "#54aeff" if mean >= 1 else "#ffb77c"
        parts.append(f'<rect x="{start}" y="{y - 9}" width="{end - start:.1f}" height="18" fill="{colour}"/>')
        parts += [text(16, y + 4, group), text(left - 16, y + 4, ratio(mean), 'text-anchor="end" font-weight="600"')]
        parts += [
            f'<circle cx="{x(s)}" cy="{y}" r="3" fill-opacity="0.6"><title>{escape(name)}: {ratio(s)}</title></circle>'
            for name, s in dots
        ]
    head = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {bottom + 32}" width="{width}"'
    return "\n".join([f'{head} font-family="sans-serif" font-size="13" fill="#24292f">', *parts, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(prog="python3 -m bench.render", description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, help="for each workload, the last file that has it counts")
    parser.add_argument("--svg", type=Path, help="write the chart here")
    parser.add_argument(
        "--update",
        type=Path,
        action="append",
        default=[],
        metavar="PAGE",
        help="refill this page's `<!-- bench NAME -->` ... `<!-- /bench -->` blocks; NAME is a group or `summary`",
    )
    options = parser.parse_args()
    report = merge([Report.load(path) for path in options.files])
    tables = sections(report)
    if options.svg:
        options.svg.write_text(chart(report), encoding="utf-8")
    for page in options.update:
        update(page, tables)
    if not options.update:
        print(*(f"<!-- bench {name} -->\n{text}<!-- /bench -->\n" for name, text in tables.items()), sep="\n")


if __name__ == "__main__":
    main()
