"""edge-tta run"""

import json
import logging
import os
import re
import sys
from contextlib import ExitStack, nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import edge_tta
from edge_tta.errors import EdgeTTAError
from edge_tta.service import report
from edge_tta.service.feed import Answer, Feed
from edge_tta.service.naming import name_sources, state_path
from edge_tta.service.output import Output
from edge_tta.service.runner import Runner
from edge_tta.service.sample import Sample
from edge_tta.service.state_file import StateFile
from edge_tta.service.stop import Stop, Stopped
from edge_tta.service.write_failures import WriteFailures
from edge_tta.sources import Region, ValueRange, prepare_source
from edge_tta.sources.live import LiveStream
from edge_tta.sources.region import WHOLE

from . import options, terminal

if TYPE_CHECKING:
    from edge_tta.service.dashboard import Dashboard
    from edge_tta.service.mqtt.publisher import Publisher

log = logging.getLogger("edge_tta")

READER_PATIENCE = 0.3  # seconds, at the end of a run


def run(
    bundle: options.BundlePath,
    sources: Annotated[
        list[str],
        typer.Argument(
            metavar="SOURCE...",
            help=f"{options.SOURCE_HELP} Each adapts by itself. env:NAME reads a variable.",
        ),
    ],
    method: options.MethodWithOptions = "auto",
    jsonl: Annotated[
        str | None, typer.Option(metavar="FILE|-", help="Append one JSON object for each frame.")
    ] = None,
    name: Annotated[
        list[str] | None,
        typer.Option(metavar="TEXT", help="What to call a source. Give one for each, in order."),
    ] = None,
    roi: Annotated[
        list[str] | None,
        typer.Option(
            metavar="X,Y,W,H",
            help="Show the model only this part of each frame, in pixels. Give one for all "
            f"sources, or one for each, where `{WHOLE}` is a whole frame.",
        ),
    ] = None,
    fps: Annotated[
        float | None,
        typer.Option(metavar="N", help="Answer at most N frames in each second of a source."),
    ] = None,
    top: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Give the N best classes.")
    ] = None,
    mqtt: Annotated[
        str | None,
        typer.Option(
            metavar="URL",
            help="Publish to mqtt[s]://[USER:PASSWORD@]HOST[:PORT][/TOPIC][?ca=FILE], or env:NAME.",
        ),
    ] = None,
    state: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Carry on from this if it exists, and save to it."),
    ] = None,
    state_dir: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Keep a state here for each model, method and source."),
    ] = None,
    save_every: Annotated[
        float, typer.Option(min=0, metavar="SECONDS", help="Between saves of a state.")
    ] = 60,
    serve: Annotated[
        str | None,
        typer.Option(metavar="[HOST:]PORT", help="Serve a live page, and metrics at /metrics."),
    ] = None,
    shadow: Annotated[
        bool, typer.Option("--shadow", help="Serve the frozen answer, and log the adapted one too.")
    ] = False,
    sample: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Keep frames where the two differ here, for labelling."),
    ] = None,
    sample_size: Annotated[
        int, typer.Option(min=1, max=10_000, metavar="N", help="The most frames to keep there.")
    ] = 200,
    max_frames: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Stop each source there.")
    ] = None,
    value_range: options.Range = None,
    device: options.Device = "auto",
    kernels: options.Kernels = "auto",
    cuda_graphs: options.CudaGraphs = True,
    threads: options.Threads = None,
    window: options.Window = None,
    lr: options.LearningRate = None,
    reset: options.Reset = None,
    budget: options.Budget = None,
    smooth: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="Average answers over N frames of one view."),
    ] = None,
    remember: Annotated[
        int | None,
        typer.Option(metavar="N", help="Pictures that auto keeps of a fixed camera: 32, or 0."),
    ] = None,
    replay: Annotated[
        int | None, typer.Option(metavar="N", help="Probe pictures to learn from, each 64 frames.")
    ] = None,
) -> None:
    """Answer one or more streams, and adapt to each.

    Example: edge-tta run resnet18.tta 0 --state-dir states --serve 8080
    """
    log_file = None if jsonl in (None, "-") else Path(str(jsonl))
    sources = [_from_environment(source) for source in sources]
    regions = _regions(roi, len(sources))
    names = name_sources(sources, name, regions)
    method, settings = options.method_and_options(
        method,
        window=window,
        lr=lr,
        reset=reset,
        budget=budget,
        smooth=smooth,
        remember=remember,
        replay=replay,
    )
    publisher = None if mqtt is None else _publisher(mqtt, [each.shown for each in names])
    given_range = ValueRange.parse(value_range)
    _check_outputs(sources, log_file, state, state_dir, sample)
    stop, feeds = Stop(), list[Feed]()
    with stop.on_signals(), suppress(Stopped), ExitStack() as held:
        with stop.interruptible():
            output = Output(log_file, stop)
            model = edge_tta.load(bundle, device, kernels, threads, cuda_graphs=cuda_graphs)
            if top and model.task == "raw":
                raise EdgeTTAError("A raw model has no classes. Leave out --top.")
            streams = [prepare_source(source, given_range, fps) for source in sources]
            for called, stream, region in zip(names, streams, regions, strict=True):
                # Every adapter would give the same warnings as the first.
                with terminal.muted() if feeds else nullcontext():
                    camera = model.adapter(method, **settings)
                path = state_path(state_dir, camera, called) if state_dir else state
                file = StateFile(path, camera, save_every) if path else None
                if file:
                    held.enter_context(file.held())
                feeds.append(Feed(called.shown, stream, camera, file, region))
            kept = Sample(sample, sample_size) if sample else None
            if kept:
                held.enter_context(kept.held())
            dashboard = None
            if serve is not None:
                facts = {
                    "model": bundle.resolve().name,
                    "identity": camera.manifest.identity[:12],
                    "task": model.task,
                    "method": method,
                    "device": model.device,
                    "serving": "frozen" if shadow else "adapted",
                }
                failures = {
                    "answers": [output.failures],
                    "state": [feed.state.failures for feed in feeds if feed.state],
                    "sample": [kept.failures] if kept else [],
                    "mqtt": [publisher.failures] if publisher else [],
                }
                dashboard = _serve(serve, held, feeds, facts, failures)
            output.open()
            held.callback(output.close)
        log.info("Running %s on %s, with %s kernels.", method, model.device, model.kernels)
        if publisher:
            held.enter_context(publisher.held(feeds))

        # On a terminal the answers are the progress, and a bar would be drawn over them.
        bar = log_file is not None or not sys.stdout.isatty()
        progress = held.enter_context(terminal.progress("Frames", bar))
        total = _total(feeds, max_frames)

        def deliver(feed: Feed, answer: Answer) -> None:
            record = report.record(feed, answer, shadow, top)
            if publisher:
                publisher.answer(feed, answer.served(shadow), record, answer.time)
            if jsonl:
                output.write(json.dumps(record))
            else:
                cells = report.columns(record, answer, with_source=len(feeds) > 1)
                output.write("\t".join(map(terminal.printable, cells)))
            progress(sum(each.answered for each in feeds), total)

        compared = bool(shadow or kept or dashboard)
        tell = publisher.tell if publisher else None
        Runner(feeds, deliver, stop, compared, max_frames, kept, dashboard, tell).run()
        for feed in feeds:
            for line in report.summary(feed, compared):
                log.info("%s", line)
        if lost := output.failures.count:
            raise EdgeTTAError(
                f"{lost} answers could not be written to {output.name}. Make room on its disk."
            )
    _leave_blocked_readers(feeds)


def _regions(given: list[str] | None, sources: int) -> list[Region | None]:
    regions = [Region.parse(text) for text in given or [WHOLE]]
    if len(regions) not in (1, sources):
        raise EdgeTTAError(
            f"There are {len(regions)} regions for {sources} sources. Give --roi once for all, or "
            f"once for each, with `--roi {WHOLE}` for a whole frame."
        )
    return regions * (sources // len(regions))


def _publisher(url: str, names: list[str]) -> "Publisher":
    # Only now, to spare every other run the memory of TLS.
    from edge_tta.service.mqtt.address import Address
    from edge_tta.service.mqtt.publisher import Publisher

    return Publisher(Address.parse(_from_environment(url, "the broker's URL")), names)


def _from_environment(text: str, meaning: str = "a source") -> str:
    """Any user can read a command line, and systemd's journal stores it with every message."""
    if not (match := re.fullmatch(r"env:(\w+)", text)):
        return text
    if not (value := os.environ.get(match[1])):
        raise EdgeTTAError(f"The environment variable {match[1]} is not set. Set it to {meaning}.")
    return value


def _check_outputs(
    sources: list[str],
    log_file: Path | None,
    state: Path | None,
    state_dir: Path | None,
    sample: Path | None,
) -> None:
    if state and state_dir:
        raise EdgeTTAError("--state and --state-dir both say where the state goes. Give only one.")
    if state and len(sources) > 1:
        raise EdgeTTAError("--state holds one source's state. For several, use --state-dir.")
    if log_file and state and log_file.resolve() == state.resolve():
        raise EdgeTTAError(f"--jsonl and --state both name {state}. Give each its own file.")
    for folder in filter(os.path.isdir, sources):
        if sample and sample.resolve().is_relative_to(Path(folder).resolve()):
            raise EdgeTTAError(f"--sample {sample} is in the source {folder}. Put it elsewhere.")


def _serve(
    address: str,
    held: ExitStack,
    feeds: list[Feed],
    facts: dict[str, str],
    failures: dict[str, list[WriteFailures]],
) -> "Dashboard":
    # Only now, to spare every other command the memory.
    from edge_tta.service.dashboard import Dashboard
    from edge_tta.service.server import parse_address, serving

    dashboard = Dashboard(feeds, facts, failures)
    held.enter_context(serving(*parse_address(address), dashboard))
    return dashboard


def _total(feeds: list[Feed], max_frames: int | None) -> int | None:
    limits = [min(filter(None, (c.stream.length, max_frames)), default=0) for c in feeds]
    return sum(limits) if all(limits) else None


def _leave_blocked_readers(feeds: list[Feed]) -> None:
    """Everything is saved and closed by now, and a stalled camera could take 10 s to time out."""
    streams = [c.stream for c in feeds if isinstance(c.stream, LiveStream)]
    if not all(stream.join(READER_PATIENCE) for stream in streams):
        os._exit(0)
