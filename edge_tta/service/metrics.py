"""A run as Prometheus metrics. docs/service.md lists them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import prometheus_client
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, InfoMetricFamily, Metric
from prometheus_client.registry import Collector

from edge_tta.methods.parts.counters import totals
from edge_tta.sources.status import STATES, unix_time

from .feed import Feed
from .write_failures import WriteFailures

CONTENT_TYPE = prometheus_client.CONTENT_TYPE_LATEST

_HELP = {
    "frames_total": "Frames answered",
    "learned_frames_total": "Frames taken into the statistics or a window",
    "accepted_frames_total": "Frames that entered a loss",
    "forward_passes_total": "Forward passes that the method needed",
    "backward_passes_total": "Backward passes",
    "updates_total": "Optimiser steps",
    "resets_total": "Resets, whole or selective",
    "skipped_frames_total": "Frames not learned from because of non-finite values",
    "differing_frames_total": "Frames whose frozen and adapted answers differ",
    "failed_frames_total": "Frames for which even the frozen model's outputs were not finite",
    "dropped_frames_total": "Live frames that a newer one replaced",
    "reconnects_total": "Times that a live source came back",
    "unreadable_files_total": "Image files that were skipped",
    "damaged_frames_total": "Frames of a video or stream that were skipped",
    "connected": "Whether the source is giving frames",
    "covered": "Whether its pictures show nothing, as when the lens is covered",
    "source_state_timestamp_seconds": "When the source's present state began",
    "shifted": "Whether the input has shifted",
    "drift": "Drift of the input, where a shift begins at 1",
    "agreement": "The share of home's answers expected to survive the shift, as answered",
    "frozen_agreement": "The same for the frozen model",
    "active": "Whether adaptation shapes the answers",
    "frame_age_seconds": "From the last live frame's arrival to its answer",
    "last_frame_timestamp_seconds": "When the last frame was answered",
    "last_save_timestamp_seconds": "When the state was last saved",
}
_HEALTH = "shifted", "drift", "agreement", "frozen_agreement", "active"
_RETENTION = {
    "probe_score": ("scores", "How well the probe set is still known, from 0 to 1"),
    "probe_source_score": ("source", "How well the frozen model knows the probe set"),
    "probe_trend": ("trend", "The change in a probe score for each round"),
}


class Metrics(Collector):
    """Reads the run when it is scraped, so that a frame pays nothing."""

    def __init__(
        self,
        feeds: Sequence[Feed],
        facts: Mapping[str, str],
        failures: Mapping[str, Sequence[WriteFailures]],
    ) -> None:
        self._feeds, self._facts, self._failures = feeds, facts, failures
        self._registry = prometheus_client.CollectorRegistry()
        self._registry.register(self)
        prometheus_client.ProcessCollector(registry=self._registry)

    def render(self) -> bytes:
        return prometheus_client.generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        facts = {key: _valid(value) for key, value in self._facts.items()}
        yield InfoMetricFamily("edge_tta", "What is running", facts)
        readings = [(_valid(feed.name), _read(feed)) for feed in self._feeds]
        for name, text in _HELP.items():
            kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
            family = kind(f"edge_tta_{name}", text, labels=["source"])
            for source, values in readings:
                if (value := values.get(name)) is not None:
                    family.add_metric([source], value)
            yield family
        yield from self._states()
        yield self._found()
        yield from self._retention()
        failures = CounterMetricFamily(
            "edge_tta_write_failures_total", "Writes that failed", labels=["output"]
        )
        failing = GaugeMetricFamily(
            "edge_tta_write_failing", "Whether the last write failed", labels=["output"]
        )
        for output, group in self._failures.items():
            failures.add_metric([output], sum(each.count for each in group))
            failing.add_metric([output], any(each.message for each in group))
        yield from (failures, failing)

    def _states(self) -> Iterator[Metric]:
        labels = ["source", "state"]
        now = GaugeMetricFamily("edge_tta_source_state", "1 for the source's state", labels=labels)
        spells = CounterMetricFamily(
            "edge_tta_source_state_changes_total", "Times that a state began", labels=labels
        )
        for feed in self._feeds:
            present = feed.status.state
            for state in STATES:
                now.add_metric([_valid(feed.name), state], state == present)
                spells.add_metric([_valid(feed.name), state], feed.spells[state])
        yield from (now, spells)

    def _found(self) -> Metric:
        text = "Boxes of a class in the answer being served, or 1 for a label in it"
        family = GaugeMetricFamily("edge_tta_found", text, labels=["source", "label"])
        for feed in self._feeds:
            if (latest := feed.latest) and latest.task != "classify" and feed.status.answering:
                served = latest.served(shadow=self._facts.get("serving") == "frozen")
                for label, count in Counter(served.labels).items():
                    family.add_metric([_valid(feed.name), _valid(label)], count)
        return family

    def _retention(self) -> Iterator[Metric]:
        for name, (field, text) in _RETENTION.items():
            family = GaugeMetricFamily(f"edge_tta_{name}", text, labels=["source", "score"])
            for feed in self._feeds:
                if retention := feed.stats.health.retention:
                    for score, value in getattr(retention, field).items():
                        family.add_metric([_valid(feed.name), score], value)
            yield family


def _read(feed: Feed) -> dict[str, float | None]:
    stats, stream, latest = feed.stats, feed.stream, feed.latest
    # What was judged of the last frame says nothing of a source that now gives none.
    health = {name: getattr(stats.health, name) for name in _HEALTH if feed.status.answering}
    return {
        **{f"{name}_total": count for name, count in totals(stats).items()},
        "differing_frames_total": feed.differing,
        "failed_frames_total": feed.failed,
        "dropped_frames_total": stream.dropped,
        "reconnects_total": stream.reconnects,
        "unreadable_files_total": stream.unreadable,
        "damaged_frames_total": stream.damaged,
        "connected": stream.connected and not feed.ended,
        "covered": feed.status.state == "covered",
        "source_state_timestamp_seconds": round(unix_time(feed.status.since), 1),
        **health,
        "frame_age_seconds": latest.age if latest else None,
        "last_frame_timestamp_seconds": latest.time if latest else None,
        "last_save_timestamp_seconds": feed.state.saved_at if feed.state else None,
    }


def _valid(text: str) -> str:
    """A file's name need not be valid UTF-8, and a label's value must."""
    return text.encode(errors="backslashreplace").decode()
