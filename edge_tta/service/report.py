"""A run in words: the line for each frame, and the closing summary."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from edge_tta.methods.parts.counters import totals
from edge_tta.result import Result
from edge_tta.sources.status import Status, unix_time

from .answers import as_json, best_classes, in_words
from .feed import Answer, Feed, FeedEvent


def record(feed: Feed, answer: Answer, shadow: bool, top: int | None = None) -> dict[str, Any]:
    def fields(result: Result) -> dict[str, Any]:
        best = {"top": best_classes(result, feed.camera.manifest, top)} if top else {}
        return as_json(result, answer.task) | best

    line = {"frame": answer.number, **fields(answer.served(shadow))}
    if answer.file:
        line["file"] = str(answer.file)
    line |= {
        "source": feed.name,
        "shifted": answer.health.shifted,
        "active": answer.health.active,
    }
    if answer.covered:
        line["covered"] = True
    if shadow:
        line["adapted"] = fields(answer.result)
    if answer.age is not None:
        line |= {
            "time": round(answer.time, 3),
            "age": round(answer.age, 3),
            "dropped": feed.stream.dropped,
        }
    return line


def columns(line: dict[str, Any], answer: Answer, with_source: bool) -> list[str]:
    """The part of a record that a person reads."""
    shadow = "adapted" in line
    values = [line["frame"], *_cells(line, answer.served(shadow), answer.task)]
    if shadow:
        values += _cells(line["adapted"], answer.result, answer.task)
    values += [line["source"]] * with_source + ([line["file"]] if "file" in line else [])
    return [str(value) for value in values]


def _cells(fields: dict[str, Any], result: Result, task: str) -> list[object]:
    words, classes = [in_words(result, task)], fields.get("top", [])
    if task == "classify":
        words, classes = [], classes or [fields]
    return [*words, *(each[key] for each in classes for key in ("index", "label", "confidence"))]


def status_record(status: Status) -> dict[str, Any]:
    return {"state": status.state, "since": unix_time(status.since), "reason": status.reason}


def event_record(event: FeedEvent) -> dict[str, Any]:
    when = {"time": unix_time(event.at), "frame": event.frame}
    return {**when, "kind": event.kind, "reason": event.reason}


def summary(feed: Feed, compared: bool) -> Iterator[str]:
    stream, stats = feed.stream, feed.camera.stats
    health = stats.health
    mishaps = {
        "dropped frames": stream.dropped,
        "reconnections": stream.reconnects,
        "stalls": feed.spells["stalled"],
        "times covered": feed.spells["covered"],
        "frames with non-finite outputs": feed.failed,
        "unreadable files": stream.unreadable,
        "damaged frames": stream.damaged,
    }
    counts = [f"{name} {count}" for name, count in mishaps.items() if count]
    yield f"Done with {feed.name}: {', '.join([f'answered {feed.answered}', *counts])}."
    in_all = (f"{name.replace('_', ' ')} {count}" for name, count in totals(stats).items())
    yield f"  In all: {', '.join(in_all)}."
    if not feed.answered:
        return

    def share(frames: int) -> str:
        return f"{frames / feed.answered:.0%}"

    shifted = {None: "unknown", True: "yes", False: "no"}[health.shifted]
    yield f"  Input shifted: {shifted}" + (
        f" (on {share(feed.shifted)} of this run)." if health.shifted is not None else "."
    )
    yield (
        f"  Adaptation {'active' if health.active else 'not active'}: {health.reason} "
        f"(active on {share(feed.active)} of this run)."
    )
    if health.agreement is not None:
        yield (
            f"  Estimated agreement with good conditions: {health.agreement:.0%}, against "
            f"{health.frozen_agreement:.0%} frozen."
        )
    if kept := health.retention:
        yield (
            f"  Log-TLR on the probe set: {kept.scores['log_tlr']:.3f}, against "
            f"{kept.source['log_tlr']:.3f} frozen (trend {kept.trend['log_tlr']:+.3f}, "
            f"rounds {kept.rounds})."
        )
    if compared:
        yield (
            f"  The frozen and adapted answers differed on {feed.differing} frames "
            f"({share(feed.differing)})."
        )
