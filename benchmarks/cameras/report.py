"""The tables of `fixed_camera.py`."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np

from tables import table

from .footage import UNLABELLED

TUNING_SHIFTS = (
    "gaussian_noise",
    "contrast",
    "defocus_blur",
    "pixelate",
    "jpeg",
    "low_light",
    "colour_cast",
)
HELD_OUT_SHIFTS = ("fog", "motion_blur", "dirty_lens", "snow", "shot_noise", "infrared")
HELD_OUT_CAMERA = "animals"  # which alone shows the second half of the validation images
HARM = 2  # points under the frozen model


@dataclass(frozen=True)
class Outcome:
    """Scores are mean recall, or top-1 where one class fills the stream."""

    name: str
    group: tuple[str, ...]
    clean: float
    frozen: float
    adapted: float
    after: float  # the gain in top-1 on the clean frames that follow the shift
    wrong_verdicts: float
    delays: tuple[int, int]  # the most frames to a verdict of shifted, and to one of clean
    events: int
    cost: float  # milliseconds of CPU a frame, over the last quarter of the shift

    @property
    def gain(self) -> float:
        return self.adapted - self.frozen


def outcome(record: dict[str, Any]) -> Outcome:
    labels, faulty = np.array(record["labels"]), np.array(record["faulty"])
    during = faulty[:: record["every"]]

    def score(answers: str, frames: np.ndarray, balanced: bool) -> float:
        right, frames = np.array(record[answers]) == labels, frames & (labels != UNLABELLED)
        if not balanced:
            return 100 * float(right[frames].mean())
        return 100 * float(
            np.mean([right[frames & (labels == c)].mean() for c in {*labels[frames]}])
        )

    natural, frames = record["mix"] == "natural", record["frames"]
    truth, verdicts = faulty & (record["shift"] != "clean"), np.array(record["verdicts"])
    delays = {True: 0, False: 0}
    for part in np.split(np.arange(len(truth)), np.flatnonzero(np.diff(truth)) + 1):
        right = np.append(verdicts[part] == truth[part], True)
        delays[truth[part[0]]] = max(delays[truth[part[0]]], int(right.argmax()))
    return Outcome(
        name=" ".join(record[key] for key in ("model", "camera", "shift", "mix", "place")),
        group=(
            record["model"],
            "held out" if record["camera"] == HELD_OUT_CAMERA else "tuning",
            _kind(record["shift"]),
            "natural" if natural else "one class",
            record["place"],
        ),
        clean=score("clean", during, natural),
        frozen=score("frozen", during, natural),
        adapted=score("answers", during, natural),
        after=score("answers", ~during, False) - score("frozen", ~during, False),
        wrong_verdicts=100 * float(np.mean(verdicts != truth)),
        delays=(delays[True], delays[False]),
        events=sum(kind in ("shifted", "clean") for _, kind in record["events"]),
        cost=1000 * float(np.mean(record["seconds"][3 * frames // 4 : frames])),
    )


def report(records: list[dict[str, Any]]) -> str:
    outcomes = [outcome(record) for record in records]
    groups = defaultdict(list)
    for each in outcomes:
        groups[each.group].append(each)
    streams = table(
        "Stream, Clean, Frozen, Adapted, Gain, After, Wrong verdicts %, Delays, Events, Settled ms",
        [_stream_row(each) for each in outcomes],
    )
    summary = table(
        "Model, Cameras, Shifts, Mix, Place, Streams, Lost, Gain, Won back %, Worst, Harmed, "
        "Worst after, Wrong verdicts %",
        [[*group, *_summary_row(members)] for group, members in sorted(groups.items())],
    )
    return f"{streams}\n\n{summary}"


def _kind(shift: str) -> str:
    name, _, severity = shift.partition(":")
    if name not in (*TUNING_SHIFTS, *HELD_OUT_SHIFTS):
        return name
    kind = "tuning" if name in TUNING_SHIFTS else "held out"
    return kind if float(severity or 5) == 5 else f"{kind}, milder"


def _stream_row(each: Outcome) -> list[str]:
    return [
        each.name,
        *(f"{score:.1f}" for score in (each.clean, each.frozen, each.adapted)),
        *(f"{gain:+.1f}" for gain in (each.gain, each.after)),
        f"{each.wrong_verdicts:.0f}",
        "{} / {}".format(*each.delays),
        str(each.events),
        f"{each.cost:.0f}",
    ]


def _summary_row(members: list[Outcome]) -> list[str]:
    lost = np.mean([each.clean - each.frozen for each in members])
    gains = np.array([each.gain for each in members])
    return [
        str(len(members)),
        f"{lost:.1f}",
        f"{gains.mean():+.1f}",
        f"{100 * gains.mean() / lost:.0f}" if lost > HARM else "",
        f"{gains.min():+.1f}",
        str((gains < -HARM).sum()),
        f"{min(each.after for each in members):+.1f}",
        f"{np.mean([each.wrong_verdicts for each in members]):.1f}",
    ]
