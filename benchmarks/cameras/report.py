"""The tables of `fixed_camera.py`."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np

from tables import table

from .faults import BLURS, OUTDOORS
from .footage import UNLABELLED
from .video_codec import CODED_SHIFTS, SUFFIX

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
GROUPS = (
    "Severe shifts",
    "Held-out camera",
    "Outdoor faults",
    "Camera blurs",
    "H.264 video",
    "Held-out shifts",
    "Mild shifts",
    "One class",
    "One class, later",
    "Empty home",
)
HARM = 2  # points under the frozen model


@dataclass(frozen=True)
class Outcome:
    """Scores are mean recall, or top-1 where one class fills the stream."""

    name: str
    model: str
    shift: str
    group: str
    clean: float
    frozen: float
    adapted: float
    after: float  # the gain in top-1 on the clean frames that follow the shift
    wrong_verdicts: float
    delays: tuple[int, int]  # the most frames to a verdict of shifted, and to one of clean
    events: int
    spells: int
    optimism: float | None  # of the last `agreement`, over the true one in the shift's second half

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
    optimism = None
    if record["agreement"] is not None and natural:
        late = during & (np.arange(len(labels)) * record["every"] >= frames // 2)
        clean = np.array(record["clean"])[late]
        same = np.array(record["answers"])[late] == clean
        optimism = 100 * (
            record["agreement"] - np.mean([same[clean == c].mean() for c in {*clean}])
        )
    return Outcome(
        name=" ".join(record[key] for key in ("model", "camera", "shift", "mix", "place")),
        model=record["model"],
        shift=record["shift"],
        group=_group(record),
        clean=score("clean", during, natural),
        frozen=score("frozen", during, natural),
        adapted=score("answers", during, natural),
        after=score("answers", ~during, False) - score("frozen", ~during, False),
        wrong_verdicts=100 * float(np.mean(verdicts != truth)),
        delays=(delays[True], delays[False]),
        events=sum(kind in ("shifted", "clean") for _, kind in record["events"]),
        spells=record["spells"],
        optimism=optimism,
    )


def each_stream(outcomes: list[Outcome]) -> str:
    rows = [
        [
            each.name,
            *(f"{score:.1f}" for score in (each.clean, each.frozen, each.adapted)),
            *(f"{gain:+.1f}" for gain in (each.gain, each.after)),
            f"{each.wrong_verdicts:.0f}%",
            "{} / {}".format(*each.delays),
            str(each.events),
        ]
        for each in outcomes
    ]
    return table("Stream, Clean, Frozen, Adapted, Gain, After, Wrong, Delays, Events", rows)


def gains(outcomes: list[Outcome]) -> str:
    groups = defaultdict(list)
    for each in outcomes:
        groups[GROUPS.index(each.group), each.model].append(each)
    rows = [
        [f"{GROUPS[place]} ({len(members)})", model, *_summary(members)]
        for (place, model), members in sorted(groups.items())
    ]
    return table("Streams, Model, Lost, Gain, Won back, Worst, After, Optimism", rows)


def each_model(outcomes: list[Outcome]) -> str:
    rows = []
    for model in dict.fromkeys(each.model for each in outcomes):
        own = [each for each in outcomes if each.model == model]
        later = [each.gain for each in own if each.group == "One class, later"]
        mixed = [each for each in own if each.group != "One class, later"]
        rows.append([model, *_summary(mixed)[:4], f"{min(later):+.1f}"])
    return table("Model, Lost, Gain, Won back, Worst, Worst of one class", rows)


def each_shift(outcomes: list[Outcome]) -> str:
    groups = defaultdict(list)
    for each in outcomes:
        groups[each.shift.removesuffix(SUFFIX), each.model].append(each)
    rows = [
        [f"`{shift}`", model, *_summary(members)]
        for (shift, model), members in sorted(groups.items())
    ]
    return table("Fault, Model, Lost, Gain, Won back, Worst, After, Optimism", rows)


def health(outcomes: list[Outcome]) -> str:
    rows = []
    for shift in dict.fromkeys(each.shift for each in outcomes):
        members = [each for each in outcomes if each.shift == shift]
        delays = np.max([each.delays for each in members], axis=0)
        events = sum(each.events for each in members) / sum(each.spells for each in members)
        wrong = max(each.wrong_verdicts for each in members)
        rows.append([shift, *map(str, delays), f"{events:.1f}", f"{wrong:.1f}%"])
    return table("Fault, Frames to shifted, Frames to clean, Events a spell, Wrong verdicts", rows)


def _group(record: dict[str, Any]) -> str:
    if record["home"] == "empty":
        return "Empty home"
    if record["mix"] != "natural":
        return "One class, later" if record["home"] == "mixed" else "One class"
    if record["shift"] in OUTDOORS:
        return "Outdoor faults"
    if record["shift"] in BLURS:
        return "Camera blurs"
    if record["shift"] in CODED_SHIFTS:
        return "H.264 video"
    if record["shift"] not in TUNING_SHIFTS:
        return "Held-out shifts" if record["shift"] in HELD_OUT_SHIFTS else "Mild shifts"
    return "Held-out camera" if record["camera"] == HELD_OUT_CAMERA else "Severe shifts"


def _summary(members: list[Outcome]) -> list[str]:
    lost = np.mean([each.clean - each.frozen for each in members])
    gains = np.array([each.gain for each in members])
    optimism = [each.optimism for each in members if each.optimism is not None]
    return [
        f"{lost:.1f}",
        f"{gains.mean():+.1f}",
        f"{100 * gains.mean() / lost:.0f}%" if lost > HARM else "",
        f"{gains.min():+.1f}",
        f"{min(each.after for each in members):+.1f}",
        f"{np.mean(optimism):+.0f} ± {np.std(optimism):.0f}" if optimism else "",
    ]
