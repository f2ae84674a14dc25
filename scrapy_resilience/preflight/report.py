"""The JSON document, and the table made from it. docs/preflight.md has the schema."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from scrapy_resilience.masking import printable
from scrapy_resilience.masking.text import scrub_fields
from scrapy_resilience.preflight.config import PreflightConfig
from scrapy_resilience.preflight.probes import Probe, ProbeOutcome, proxy_states
from scrapy_resilience.preflight.verdict import Measures, judge
from scrapy_resilience.preflight.walls import WALLS
from scrapy_resilience.proxies.proxy import Proxy

SCHEMA_VERSION = 1
MAX_ROWS, MAX_NAME = 20, 60


def document(
    probes: Sequence[Probe], proxies: Sequence[Proxy], config: PreflightConfig, elapsed: float
) -> dict[str, Any]:
    verdict = judge(probes, config.thresholds, config.concurrency)
    by_target: dict[str, list[Probe]] = {target: [] for target in config.targets}
    by_proxy: dict[Proxy | None, list[Probe]] = defaultdict(list)
    for probe in probes:
        by_target[probe.target].append(probe)
        by_proxy[probe.proxy].append(probe)
    states = proxy_states(probes)
    return {
        "schema_version": SCHEMA_VERSION,
        "status": verdict.status.value,
        "reasons": verdict.reasons,
        "elapsed_s": round(elapsed, 2),
        "deadline_s": config.deadline,
        **_figures(probes),
        "recommended": {
            "CONCURRENT_REQUESTS_PER_DOMAIN": verdict.concurrency,
            "RESILIENCE_BACKOFF_START": verdict.backoff_start,
            "RESILIENCE_BACKOFF_CAP": verdict.backoff_cap,
            "RETRY_TIMES": verdict.retries,
        },
        "targets": [
            {
                "url": printable(scrub_fields(target, config.secrets)),
                "status": _status(own, config),
                **_figures(own),
            }
            for target, own in by_target.items()
        ],
        "proxies": [
            {"proxy": each.name, "state": states.get(each, "unknown"), **_figures(by_proxy[each])}
            for each in proxies
        ],
    }


def _status(probes: Sequence[Probe], config: PreflightConfig) -> str | None:
    verdict = judge(probes, config.thresholds, config.concurrency)
    return verdict.status.value if verdict.measures.sent else None


def _figures(probes: Sequence[Probe]) -> dict[str, Any]:
    measures = Measures.of(probes)
    budget = measures.budget
    latency = {"mean": measures.mean, **{f"p{p}": measures.percentile(p) for p in (50, 95, 99)}}
    found = [probe.diagnosis for probe in probes if probe.diagnosis]
    return {
        "probes": measures.sent,
        "success_rate": round(measures.success_rate, 2) if measures.sent else None,
        **{outcome.value: measures.counts[outcome] for outcome in ProbeOutcome},
        "latency_ms": {name: _rounded(value) for name, value in latency.items()},
        "budget": budget
        and {
            "limit": _rounded(budget.limit),
            "remaining": _rounded(budget.remaining),
            "reset_in_s": _rounded(budget.reset_in),
        },
        "retry_after_s": _rounded(measures.wait),
        "vendors": sorted({diagnosis.vendor for diagnosis in found if diagnosis.vendor}),
        "errors": dict(Counter(filter(None, map(cause_of, probes))).most_common()),
    }


def _rounded(value: float | None) -> float | None:
    return value if value is None else int(value) if value == int(value) else round(value, 1)


def cause_of(probe: Probe) -> str | None:
    """Why a probe failed, in words that are not the server's."""
    found = probe.diagnosis
    if found is None:
        return "cut off" if probe.sent else None
    if probe.outcome is ProbeOutcome.OK:
        return None
    if (found.kind, found.code) in WALLS.values():
        return found.code
    if probe.outcome is ProbeOutcome.BLOCKED:
        return f"{found.status} challenge by {found.vendor or 'a firewall'}"
    return f"{found.status} {found.kind}" if found.status else found.code


def table(report: dict[str, Any]) -> str:
    lines = _rows("Target", report["targets"], "url", "status", ["CRITICAL", "DEGRADED", None])
    if report["proxies"]:
        lines += _rows("Proxy", report["proxies"], "proxy", "state", ["bad", "unknown"])
        states = Counter(proxy["state"] for proxy in report["proxies"])
        lines.append("Proxies: " + ", ".join(f"{n} {state}" for state, n in sorted(states.items())))
    if budget := report["budget"]:
        limit = "" if budget["limit"] is None else f" of {budget['limit']}"
        lines.append(f"Budget left: {budget['remaining']}{limit}")
    if report["skipped"]:
        lines.append(f"Not sent, for want of time or budget: {report['skipped']} probes")
    advice = ", ".join(f"{name}={value}" for name, value in report["recommended"].items())
    reasons = (
        "; ".join(report["reasons"]) or f"{report['ok']} of {report['probes']} probes succeeded"
    )
    return "\n".join([*lines, f"Recommended: {advice}", f"{report['status']}: {reasons}"])


def _rows(
    title: str, entries: list[dict[str, Any]], name: str, state: str, worst: list[str | None]
) -> list[str]:
    entries = sorted(entries, key=lambda e: [*worst, e[state]].index(e[state]))
    rows = [(title, "", "OK", "P95 ms", "Errors")]
    for entry in entries[:MAX_ROWS]:
        p95, label = entry["latency_ms"]["p95"], entry[name]
        rows.append(
            (
                label if len(label) <= MAX_NAME else f"{label[: MAX_NAME - 3]}...",
                entry[state] or "-",
                f"{entry['ok']}/{entry['probes']}",
                "-" if p95 is None else f"{p95:.0f}",
                ", ".join(f"{cause} ({count})" for cause, count in entry["errors"].items()),
            )
        )
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    more = [f"and {len(entries) - MAX_ROWS} more"] if len(entries) > MAX_ROWS else []
    return [*lines, *more, ""]
