"""edge-tta eval"""

import itertools
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from edge_tta.errors import EdgeTTAError
from edge_tta.evaluation import coco_scores
from edge_tta.evaluation.data import ccc, images
from edge_tta.evaluation.data.classes import Classes, ClassFinder
from edge_tta.evaluation.data.imagenet_c import ImageNetC
from edge_tta.evaluation.data.objects import read_objects
from edge_tta.evaluation.data.recording import Recording
from edge_tta.evaluation.data.render import WARPING_SHIFTS, Damage, Renderer, check_keeps_boxes
from edge_tta.evaluation.data.streams import STREAMS, check_stream, image_trials, stream_kind
from edge_tta.evaluation.data.tables import TABLE_SUFFIXES
from edge_tta.evaluation.data.trial import Trial
from edge_tta.evaluation.metrics import Comparison, Outcome
from edge_tta.evaluation.precision import PrecisionComparison
from edge_tta.evaluation.runs import Method
from edge_tta.evaluation.study import Study
from edge_tta.evaluation.sweep import Workers
from edge_tta.formats.bundle import Bundle
from edge_tta.methods.registry import FOR_ANY_TASK
from edge_tta.model import MAX_THREADS
from edge_tta.shifts import CAMERA_FAULTS, IMAGENET_C, SHIFTS
from edge_tta.sources import Region, ValueRange, measure_range, read_image

from . import options, terminal

log = logging.getLogger("edge_tta")

MAX_FRAMES = 2_000_000
MAX_CCC_FRAMES = 100_000_000  # it keeps no plan of each frame
STREAM_HELP = f"From {', '.join([*STREAMS, *ccc.LEVELS])}. Default: shuffled."
SAME_ASPECT = 0.02  # resizing rounds an image's sides
SHIFT_SETS = {"imagenet-c": IMAGENET_C, "camera": CAMERA_FAULTS}
SHIFT_HELP = (
    f"Damage to add, at severity 0 to 5 (default 5): clean, {', '.join(SHIFTS)}, or the sets "
    f"{' and '.join(SHIFT_SETS)}. Default: clean, for a stream that needs no shift."
)


def evaluate(
    bundle: options.BundlePath,
    data: Annotated[
        Path,
        typer.Argument(
            help="A folder with a sub-folder for each class, a CSV file with the columns file and "
            "label, a video, or ImageNet-C as it was released. For a detector or a multi-label "
            "model: a COCO JSON file, or a folder of images that have YOLO labels."
        ),
    ],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="DIR", help="Finished runs there are reused.")
    ] = Path("evaluation"),
    labels: Annotated[
        Path | None,
        typer.Option(
            metavar="PATH",
            help="A CSV file: start, end and label for a video, or file and label for a folder. "
            "Or a folder's COCO JSON file, or the folder of its YOLO labels.",
        ),
    ] = None,
    classes: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Your name for each class, a line each, in model order."),
    ] = None,
    method: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME[:OPTION=VALUE,...]", help="Repeatable. Default: auto."),
    ] = None,
    stream: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME,...", help=STREAM_HELP),
    ] = None,
    shift: Annotated[
        list[str] | None, typer.Option(metavar="NAME[:SEVERITY],...", help=SHIFT_HELP)
    ] = None,
    only: Annotated[
        list[str] | None,
        typer.Option(metavar="CLASS,...", help="Keep these classes: names, numbers or ranges."),
    ] = None,
    frames: Annotated[
        int | None,
        typer.Option(min=1, max=MAX_CCC_FRAMES, help="For each stream. Default: each image once."),
    ] = None,
    orders: Annotated[int, typer.Option(min=1, max=100, help="Random orders to average.")] = 1,
    seed: Annotated[int, typer.Option(min=0, help="Of the first order.")] = 1,
    frost: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Photographs for the frost shift.")
    ] = None,
    roi: options.Roi = None,
    value_range: options.Range = None,
    as_json: options.Json = False,
    threads: Annotated[
        int | None,
        typer.Option(
            min=1,
            max=MAX_THREADS,
            help="In all; with --ray, for each cell. Default: every core; with --ray, 1.",
        ),
    ] = None,
    jobs: Annotated[
        int | None,
        typer.Option(min=1, max=4096, help="Cells that run at once. Default: one for each thread."),
    ] = None,
    ray: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run the cells on this Ray cluster.")
    ] = None,
    device: options.Device = "auto",
) -> None:
    """Measure methods against the frozen model, on labelled images or a recording.

    Example: edge-tta eval parts.tta photos/ --shift clean,low_light:3
    """
    methods = [Method.parse(text) for text in dict.fromkeys(method or ["auto"])]
    given_range, region = ValueRange.parse(value_range), Region.parse(roi)
    damages = list(_damages(_listed(shift)))
    streams = list(dict.fromkeys(_listed(stream) or ["shuffled"]))
    if frames and frames > MAX_FRAMES and not all(map(ccc.is_level, streams)):
        raise EdgeTTAError(f"Only CCC can be longer than {MAX_FRAMES} frames. Lower --frames.")
    if damages and all(map(ccc.is_level, streams)):
        log.warning("CCC chooses its own damage, so --shift has no effect.")
    for name in itertools.filterfalse(ccc.is_level, streams):
        stream_kind(name)  # a misspelt one fails before any image is read
    opened = Bundle.read(bundle)
    task = opened.manifest.task
    _check_task(task, methods, streams, _listed(shift))
    names = Classes(opened.manifest.labels, classes)
    renderer = Renderer(opened.manifest.preprocessing, frost, region)
    study = Study(opened, output, Workers(device, threads, jobs, ray))
    if not data.exists():
        raise EdgeTTAError(f"{data} does not exist. Give a labelled folder, a CSV file or a video.")

    if task == "classify" and data.is_file() and data.suffix.lower() not in TABLE_SUFFIXES:
        if labels is None or stream or only or orders > 1:
            raise EdgeTTAError(
                f"{data} is played as it was recorded. Give --labels a CSV file with the columns "
                "start, end and label, and leave out --stream, --only and --orders."
            )
        recording = Recording(data.absolute(), labels, names, given_range)
        trials = [
            recording.trial(d, renderer, frames) for d in dict.fromkeys(damages or [Damage()])
        ]
    else:
        plain = labels or task != "classify"
        release = None if plain else ImageNetC.find(data, opened.manifest.preprocessing)
        if release and any(map(ccc.is_level, streams)):
            raise EdgeTTAError(f"CCC damages clean images, and {data} is ImageNet-C. Give those.")
        if release and region:
            raise EdgeTTAError(f"{data} is ImageNet-C, which is cropped already. Leave out --roi.")
        if task != "classify":
            found = samples = read_objects(data, labels, ClassFinder(names, _listed(only)), task)
        else:
            named = classes is not None
            found = release.samples(names, named) if release else _labelled(data, labels, names)
            samples = _of_classes(found, data, names, _listed(only))
        samples = _checked(samples, renderer)
        renderer.scale_by(given_range or measure_range([sample.file for sample in found]))

        def measure(tables: Sequence[Trial]) -> list[np.ndarray]:
            with terminal.progress("CCC's accuracy tables") as report:
                return study.frozen_answers(tables, report)

        trials = []
        for name, order in itertools.product(streams, range(seed, seed + orders)):
            if ccc.is_level(name):
                trials.append(ccc.trial(name, samples, renderer, frames, order, measure))
            else:
                chosen = damages or (release.damages if release else [])
                if task == "detect":
                    chosen = _keeping_boxes(chosen, name)
                trials += image_trials(name, samples, chosen, release or renderer, frames, order)
    with terminal.progress("Frames") as report:
        comparisons = study.run(trials, methods, report)

    text = study.write_json(comparisons)
    if as_json:
        print(text)
    else:
        _print_tables(comparisons)
    warn_of_rare_classes(comparisons)
    warn_of_loose_boxes(comparisons)
    if "home_pictures" not in opened.arrays:
        warn_of_no_home(comparisons)
    try:
        study.write_plots(comparisons)
    except EdgeTTAError as error:
        log.warning("%s, then run this command again.", error)
    log.info("The results are in %s.", output)


def _listed(values: Sequence[str] | None) -> list[str]:
    return [item.strip() for value in values or () for item in value.split(",") if item.strip()]


def _damages(texts: Sequence[str]) -> Iterator[Damage]:
    for text in texts:
        name, colon, severity = text.partition(":")
        for shift in SHIFT_SETS.get(name, [name]):
            yield Damage.parse(shift + colon + severity)


def _check_task(
    task: str, methods: Sequence[Method], streams: Sequence[str], shifts: Sequence[str]
) -> None:
    """Before any image is read."""
    if task not in ("classify", "detect", "multilabel"):
        raise EdgeTTAError(
            f"This model's task is {task}, so eval can't tell a right output from a wrong one. If "
            "it is a detector or gives labels, export it with --task detect or multilabel. If "
            "not, call camera(frame, with_frozen=True) in Python, and score result.outputs and "
            "result.frozen.outputs with your own measure."
        )
    for stream in streams:
        check_stream(stream, task)
    for method in methods:
        if task != "classify" and method.name not in FOR_ANY_TASK:
            raise EdgeTTAError(
                f"{method.name} is for classifiers, and this model's task is {task}. Choose from "
                f"{', '.join(FOR_ANY_TASK)}."
            )
        if task == "multilabel" and "threshold" in method.options:
            log.warning("mAP ranks every label's scores, so threshold has no effect on it.")
    if task == "detect":
        coco_scores.library()
        for shift in shifts:
            check_keeps_boxes(shift.partition(":")[0])


def _keeping_boxes(damages: Sequence[Damage], stream: str) -> list[Damage]:
    """A set of shifts goes without those that would be refused by name."""
    damages = damages or [Damage.parse(shift) for shift in stream_kind(stream).default_shifts]
    return [damage for damage in damages if damage.shift not in WARPING_SHIFTS]


def _labelled(data: Path, labels: Path | None, classes: Classes) -> list[images.Sample]:
    if data.is_file() and labels:
        raise EdgeTTAError(f"{data} holds the labels already. Leave out --labels.")
    if data.is_file():
        return images.from_table(data, classes, data.parent)
    return images.from_table(labels, classes, data) if labels else images.from_folder(data, classes)


def _of_classes(
    samples: Sequence[images.Sample], data: Path, classes: Classes, only: Sequence[str]
) -> list[images.Sample]:
    chosen = classes.select(only)
    samples = [sample for sample in samples if not only or sample.label in chosen]
    if not samples:
        raise EdgeTTAError(f"{data} has no image of the classes {', '.join(only)}. Check --only.")
    return samples


def _checked(samples: Sequence[images.Sample], renderer: Renderer) -> list[images.Sample]:
    """Now, because mending the set later would make every finished run stale."""
    with terminal.progress("Checking images") as report:
        for done, sample in enumerate(samples, 1):
            image = read_image(sample.file)
            height, width = image.shape[:2]
            if sample.aspect and abs(sample.aspect * height / width - 1) > SAME_ASPECT:
                raise EdgeTTAError(
                    f"{sample.file} is {width} x {height}, but its labels are for an image of "
                    "another shape. It may have been cropped, or turned by its EXIF tag. Label it "
                    "as a viewer shows it, or correct its width and height."
                )
            renderer.in_region(image, sample.file)
            report(done, len(samples))
    # A worker on a cluster starts in another folder.
    return [sample._replace(file=sample.file.absolute()) for sample in samples]


def _print_tables(comparisons: Sequence[Outcome]) -> None:
    if top_1 := [each for each in comparisons if isinstance(each, Comparison)]:
        _print_table(
            [_row(c, c.frozen.accuracy, c.adapted.accuracy, c.gain, c.interval) for c in top_1]
        )
    if ranked := [each for each in comparisons if isinstance(each, PrecisionComparison)]:
        if ranked[0].frozen.ap50 is not None:
            print("AP, over IoU from 0.5 to 0.95:")
            rows = [_row(c, c.frozen.ap, c.adapted.ap, c.ap_gain, c.ap_interval) for c in ranked]
            _print_table([row[:-1] for row in rows])
            print()
        print(f"{ranked[0].measure}:")
        _print_table(
            [_row(c, c.frozen.judged, c.adapted.judged, c.gain, c.interval) for c in ranked]
        )


def _print_table(rows: Sequence[Sequence[object]]) -> None:
    header = "stream", "shift", "method", "frames", "frozen", "adapted", "gain", "95%", "verdict"
    terminal.print_table(rows, header[: len(rows[0])])


def _row(
    each: Outcome, frozen: float, adapted: float, gain: float, interval: tuple[float, float] | None
) -> tuple[object, ...]:
    shifts = each.shift.count("+") + 1
    shift = each.shift if shifts < 3 else f"{shifts} shifts"
    figures = f"{frozen:.1f}", f"{adapted:.1f}", f"{gain:+.1f}", _span(interval)
    return each.stream, shift, each.method, each.frames, *figures, each.verdict


def warn_of_loose_boxes(comparisons: Sequence[Outcome]) -> None:
    for each in comparisons:
        if isinstance(each, PrecisionComparison) and each.ap_gain < 0 < each.gain:
            log.warning(
                "On %s with %s, %s gains AP50, but AP moves by %+.1f (95%%: %s), so its boxes may "
                "fit less tightly.",
                *(each.stream, each.shift, each.method, each.ap_gain, _span(each.ap_interval)),
            )


def warn_of_no_home(comparisons: Sequence[Outcome]) -> None:
    unnoticed = {
        each.shift: None
        for each in comparisons
        if each.method.startswith("auto") and each.shift != "clean"
        if not (each.shifted or each.active)
    }
    if unnoticed:
        log.warning(
            "auto never noticed %s. A fixed camera takes its first frames for usual, so to "
            "measure one under a shift that is there from the start, export with --home.",
            ", ".join(unnoticed),
        )


def warn_of_rare_classes(comparisons: Sequence[Outcome]) -> None:
    for each in comparisons:
        if isinstance(each, Comparison) and each.recall_gain < 0 < each.gain:
            log.warning(
                "On %s with %s, %s gains top-1, but mean recall moves by %+.1f (95%%: %s). "
                "If rare classes matter, read their recall in results.json.",
                *(each.stream, each.shift, each.method),
                *(each.recall_gain, _span(each.recall_interval)),
            )


def _span(interval: tuple[float, float] | None) -> str:
    return "{:+.1f} to {:+.1f}".format(*interval) if interval else "none"
