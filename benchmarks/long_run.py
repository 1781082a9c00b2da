"""The long run, recovery and ablation, over one stream of changing and recurring shifts.

    python benchmarks/long_run.py BUNDLE IMAGES CLASSES OUT --processes 12

IMAGES has a folder for each class, and line i of CLASSES names class i. Run it again with the same
OUT to carry on where it stopped; empty OUT after changing a method.
"""

import argparse
import dataclasses
import itertools
import logging
import multiprocessing
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import cv2
import numpy as np
from ablations import ABLATIONS

from edge_tta.evaluation.data.classes import Classes
from edge_tta.evaluation.data.images import from_folder
from edge_tta.evaluation.data.render import Damage, Renderer
from edge_tta.evaluation.data.streams import STREAMS, plan_frames
from edge_tta.evaluation.data.trial import Trial
from edge_tta.evaluation.metrics import compare, gain_by_frame, moving_mean, paired_interval
from edge_tta.evaluation.records import FROZEN, Record
from edge_tta.evaluation.runs import Method, Runner
from edge_tta.formats.bundle import Bundle

# Each shift stays for one spell. The first ten spells are five shifts that all return.
RETURNING = ["shot_noise", "motion_blur", "snow", "pixelate", "frost"]
LATER = [
    *("clean", "impulse_noise:3", "fog", "shot_noise", "brightness:2"),
    *("low_light", "clean", "low_light", "jpeg", "snow"),
    *("defocus_blur:2", "elastic", "motion_blur", "contrast", "clean"),
    *("dirty_lens", "pixelate:2", "frost", "colour_cast", "shot_noise"),
]
SPELLS = [*RETURNING, *RETURNING, *LATER, "clean"]
COMPARED_SPELLS = 2 * len(RETURNING)

RIVALS = ["tent", "eta", "eta:reset=periodic,period={period}", "eta:reset=asr"]
PERIOD_SPELLS = 3  # the default period would never run out here
RECOVERY_FRAMES, RECOVERY_POINTS = 100, 2


def make_trial(args: argparse.Namespace, spells: int) -> Trial:
    manifest = Bundle.read(args.bundle).manifest
    samples = from_folder(args.images, Classes(manifest.labels, args.classes))
    # The order is planned for the whole run, so that a shorter trial is its beginning.
    planned = plan_frames(STREAMS["shuffled"], samples, [Damage()], len(SPELLS) * args.spell, 1)
    specs = [
        # From take 1 on, every showing has a crop and a flip of its own.
        spec._replace(take=spec.take + 1, damage=Damage.parse(SPELLS[position // args.spell]))
        for position, spec in enumerate(itertools.islice(planned, spells * args.spell))
    ]
    renderer = Renderer(manifest.preprocessing)

    def pictures(start: int) -> Iterator[np.ndarray]:
        return map(renderer.render, specs[start:])

    labels = np.array([samples[spec.number].label for spec in specs])
    groups = np.array([spec.number for spec in specs])
    return Trial("long run", "", labels, groups, pictures, repr((SPELLS[:spells], args.spell)))


def run(job: tuple[argparse.Namespace, str]) -> Record:
    args, name = job
    logging.disable(logging.WARNING)
    cv2.setNumThreads(1)
    trial = make_trial(args, args.spells if name == "auto" else COMPARED_SPELLS)
    runner = Runner(Bundle.read(args.bundle), args.out, 1, args.device)

    def report(done: int) -> None:
        if done % args.spell == 0:
            print(f"{name}: {done} of {len(trial.labels)} frames", file=sys.stderr, flush=True)

    # auto runs the frozen model anyway, and its answers serve every row.
    cell = dataclasses.replace(runner.cell(trial, Method.parse(name)), with_frozen=name == "auto")
    runner.complete(cell, report)
    return cell.files.read() | (cell.files.read(FROZEN) if cell.with_frozen else {})


def recovery(right: np.ndarray, spell: int) -> str:
    """Until a returning shift is answered about as well as in the latter half of its first spell.

    That level is the method's own, so it is given too: a method that gains nothing takes no time.
    The five returns are averaged, and the count is still uncertain by some 50 frames.
    """
    first, second = 100 * right.reshape(2, len(RETURNING), spell).mean(axis=1)
    ahead = moving_mean(second, min(RECOVERY_FRAMES, spell))
    level = first[spell // 2 :].mean()
    reached = np.flatnonzero(ahead >= level - RECOVERY_POINTS)
    return f"{reached[0] if reached.size else 'never'}, to {level:.1f}"


def print_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    for row in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(map(str, row)), "|")
    print()


def print_long_run(trial: Trial, record: Record, spell: int) -> None:
    whole = compare("auto", [(trial, record)], 1000)
    gains = gain_by_frame(trial, record)
    stretch = 2 * spell
    print(
        f"auto over {len(gains):,} frames: {whole.gain:+.1f} on frozen's "
        f"{whole.frozen.accuracy:.1f}. Its worst {stretch:,} frames in a row: "
        f"{moving_mean(gains, stretch).min():+.1f}.\n"
    )
    frozen = 100 * (record["frozen_index"] == trial.labels)
    columns = (each.reshape(-1, spell) for each in (frozen, gains, record["shifted"] == 1))
    print_table(
        ["Spell", "Frozen", "Gain", "Called shifted"],
        [
            [name, f"{own.mean():.1f}", f"{gain.mean():+.1f}", f"{shifted.mean():.0%}"]
            for name, own, gain, shifted in zip(SPELLS, *columns, strict=False)
        ],
    )


def print_comparison(trial: Trial, records: dict[str, Record], spell: int) -> None:
    rows = []
    auto_right = records["auto"]["index"][: len(trial.labels)] == trial.labels
    for name, own in records.items():
        with_frozen = records["auto"] | own
        record = {key: column[: len(trial.labels)] for key, column in with_frozen.items()}
        each, right = compare(name, [(trial, record)], 1000), record["index"] == trial.labels
        interval = paired_interval(100.0 * right - 100.0 * auto_right, trial.groups)
        rows.append(
            [
                name,
                f"{each.adapted.accuracy:.1f}",
                f"{each.gain:+.1f}",
                "{:+.1f} to {:+.1f}".format(*interval) if interval and name != "auto" else "-",
                " ".join(f"{100 * part.mean():.1f}" for part in right.reshape(-1, spell)),
                recovery(right, spell),
                f"{each.forward_passes:.2f} + {each.backward_passes:.2f}",
                each.resets,
            ]
        )
    print(f"The first {len(trial.labels):,} frames:\n")
    accuracy = ["Top-1", "Gain", "Against auto, 95%", "By spell"]
    print_table(["Method", *accuracy, "Frames to recover", "Passes", "Resets"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("bundle", "images", "classes", "out"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--spell", type=int, default=1000, help="frames for each shift")
    parser.add_argument(
        "--spells",
        type=int,
        default=len(SPELLS),
        choices=range(COMPARED_SPELLS, len(SPELLS) + 1),
        metavar="N",
        help="stop auto after this many",
    )
    parser.add_argument("--methods", nargs="*", help="beside auto; default: every one")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--processes", type=int, default=1, help="each runs one method at a time")
    args = parser.parse_args()

    rivals = [name.format(period=PERIOD_SPELLS * args.spell) for name in RIVALS]
    names = ["auto", *([*ABLATIONS, *rivals] if args.methods is None else args.methods)]
    args.out.mkdir(parents=True, exist_ok=True)
    with multiprocessing.get_context("spawn").Pool(args.processes) as pool:
        records = pool.map(run, [(args, name) for name in names], chunksize=1)
    print_long_run(make_trial(args, args.spells), records[0], args.spell)
    compared = make_trial(args, COMPARED_SPELLS)
    print_comparison(compared, dict(zip(names, records, strict=True)), args.spell)


if __name__ == "__main__":
    main()
