"""Lay the scores out as tables."""

from __future__ import annotations

from statistics import mean

from scores import Json, faults


def figure(value: float | None) -> str:
    return f"{value:.2f}" if value else "-"


def scenario_row(result: Json) -> Json:
    return {
        "scenario": result["scenario"],
        "client": result["client"],
        "wanted": result["wanted"],
        "got": result["got"],
        "dups": result["duplicates"],
        "refused": f"{result['refused']:g}",
        "share": f"{result['refused_share']:.1%}",
        "seconds": f"{result['seconds']:.1f}",
        "ideal": f"{result['ideal_seconds']:.1f}",
        "speed": figure(result["speed"]),
        "status": result["status"],
    }


def summary_row(results: list[Json]) -> Json:
    def total(key: str) -> float:
        return sum(result[key] for result in results)

    return {
        "sites": "state limits" if results[0]["counters"] else "state none",
        "client": results[0]["client"],
        "complete": f"{sum(not result['lost'] for result in results)}/{len(results)}",
        "timeouts": sum(result["status"] == "timeout" for result in results),
        "items": f"{total('got') / total('wanted'):.1%}",
        "refused": f"{total('refused') / max(1, total('requests')):.1%}",
        "mean speed": f"{mean(result['mean_speed'] for result in results):.2f}",
        "at best": f"{mean(result['best_case_speed'] for result in results):.2f}",
        "lowest": f"{min(result['mean_speed'] for result in results):.2f}",
    }


def summary_rows(results: list[Json]) -> list[Json]:
    groups: dict[tuple[bool, str], list[Json]] = {}
    for result in sorted(results, key=lambda result: not result["counters"]):
        if not result["keys"]:
            groups.setdefault((result["counters"], result["client"]), []).append(result)
    return [summary_row(group) for group in groups.values()]


def throughput(result: Json) -> float | None:
    return result["got"] / result["seconds"] if result["speed"] else None


def key_rows(results: list[Json]) -> list[Json]:
    one_key = {result["client"]: throughput(result) for result in results if result["keys"] == 1}

    def row(result: Json) -> Json:
        rate, base = throughput(result), one_key.get(result["client"])
        return {
            "scenario": result["scenario"],
            "client": result["client"],
            "items/s": figure(rate),
            "over one key": figure(rate and base and rate / base),
            "refused": f"{result['refused_share']:.2%}",
            "401s": f"{result['unauthorized']:g}",
            "lost": result["lost"],
            "dups": result["duplicates"],
            "files with a key": len(result["leaks"]),
            "status": result["status"],
        }

    return [row(result) for result in results if result["keys"]]


def table(rows: list[Json]) -> str:
    """Align the first two columns, which are names, to the left and the others to the right."""
    lines = [list(rows[0]), *([str(cell) for cell in row.values()] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    layout = "  ".join(f"{{:{'<' if n < 2 else '>'}{width}}}" for n, width in enumerate(widths))
    return "\n".join(layout.format(*line) for line in lines)


def tables(results: list[Json]) -> str:
    parts = [scenario_row(result) for result in results], key_rows(results), summary_rows(results)
    return "\n\n".join(table(rows) for rows in parts if rows)


def failures(results: list[Json]) -> list[str]:
    """List what fails a benchmark: a fault of the add-on, or a server that did not start."""
    return [
        f"FAILED {result['scenario']}, {result['client']}: {'; '.join(faults(result))}"
        for result in results
        if (result["client"].startswith("addon") and faults(result))
        or any(run["status"] == "no-server" for run in result["runs"])
    ]
