"""A run's progress and summary, as text."""

from bench.results import BEST_PEER, BEST_VARIANT, DEFAULT, TUNED, Report, Result, summarise

SHOWN_IN_A_SWEEP = 3


def settings_text(settings: dict[str, str]) -> str:
    return ",".join(f"{key}={value}" for key, value in settings.items())


def _outcome(result: Result, label: str) -> str:
    timing = result.timings[label]
    if timing.failure or not timing.us:
        return f"{'refused' if timing.refused else 'FAILED'}: {timing.failure}"
    rate = f"{result.flops / timing.us / 1e6:4.0f} TFLOP/s" if result.flops else ""
    speedup = result.speedup(label, BEST_PEER)
    ratio = f"{speedup:5.2f}x" if speedup else "     -"
    return f"{timing.us:8.1f} us {ratio} {rate or f'{result.bytes / timing.us / 1e6:4.2f} TB/s'}"


def result_lines(result: Result, variants: list[str], decisions: bool) -> list[str]:
    """One line for the cost model's own choice and the peers, then one for each variant and the best of a sweep."""
    peers = [label for label, timing in result.timings.items() if timing.peer]
    named = [label for label in (TUNED, *variants) if label in result.timings]
    swept = {label: t for label, t in result.timings.items() if label not in (DEFAULT, *peers, *named)}
    fastest = sorted(filter(result.us, swept), key=lambda label: result.us(label) or 0)[:SHOWN_IN_A_SWEEP]
    shown = named + fastest + [label for label, timing in swept.items() if timing.failure and not timing.refused]
    peer_times = "  ".join(f"{label} {us:.1f}" if (us := result.us(label)) else f"{label} failed" for label in peers)
    target = f" | target {result.target:.2f}x" if result.target else ""
    lines = [f"{result.group:9} {result.name:36} {_outcome(result, DEFAULT)}{target} | {peer_times}"]
    if decisions:
        lines += [f"    chose {settings_text(region)}" for region in result.timings[DEFAULT].decisions]
    return lines + [f"    {label:42} {_outcome(result, label)}" for label in shown]


def summary_lines(report: Report, variants: list[str]) -> list[str]:
    lines = [f"{'group':10} {'contender':24} {'against':12} {'geomean':>7} {'> 0.8x':>7}  worst"]
    for group, results in report.groups().items():
        labels = {label: timing.peer for result in results for label, timing in result.timings.items()}
        peers = ["eager"] + [label for label in ("cudnn",) if label in labels]
        peers += [BEST_PEER] * (sum(labels.values()) > 1)
        pairs = [(label, peer) for label in (DEFAULT, TUNED, *variants) for peer in peers]
        if any(not peer and label not in (DEFAULT, TUNED) for label, peer in labels.items()):
            pairs += [(BEST_VARIANT, peers[-1]), (DEFAULT, BEST_VARIANT)]
        for label, over in [*pairs, (DEFAULT, TUNED)]:
            if summary := summarise(results, label, over):
                missing = len(results) - summary.measured
                lines.append(
                    f"{group:10} {label:24} {over:12} {summary.mean:6.3f}x "
                    f"{summary.above_four_fifths:3}/{len(results):<3}  {summary.worst:.2f}x {summary.worst_name}"
                    + f"  ({missing} without a result)"
                    * bool(missing)
                )
    failed = [f"{result.group} {result.name}" for result in report.results if result.failed()]
    return lines + [f"FAILED: {'; '.join(failed)}"] * bool(failed)
