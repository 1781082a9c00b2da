"""Measures the tables that the docs give, and fills the docs from the files that keep them.

    python benchmarks/results.py [TABLE ...] [--data DIR] [--cache DIR] [--force]
    python benchmarks/results.py --fill

A table that has a file in benchmarks/results/ is measured again only with --force. The cache keeps
finished streams for each version of the product and its benchmarks, so a stopped run carries on.
Runs of different tables may overlap, but a timed table needs the machine to itself.
"""

import argparse
import fcntl
import hashlib
import importlib.util
import json
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from machine import describe_machine

ROOT = Path(__file__).resolve().parents[1]
RESULTS = ROOT / "benchmarks" / "results"
PRODUCT = {"edge_tta": "edge_tta", "edge_tta.kernels": "kernels", "edge_tta.export": "export"}
NOT_MEASURED = "Not measured."
# `columns: N` shows the first N columns. With `rows: PATTERN` too, a page repeats matching rows.
MARKED = re.compile(
    r"(?P<start><!-- results: (?P<name>\w+)"
    r"(?: columns: (?P<columns>\d+))?(?: rows: (?P<rows>.+?))? -->\n)"
    r"(?s:.*?)(?P<end><!-- end of results -->)"
)


@dataclass(frozen=True)
class Table:
    command: str  # prints one Markdown table; DATA, CACHE and NAME are filled in
    method: str
    kept_out: str  # of tuning
    needs_gpu: bool = False


SEVERE_SHIFTS = "gaussian_noise contrast defocus_blur pixelate jpeg low_light colour_cast"
TIMED = "Nothing: it measures time, not accuracy."
CAMERAS_KEPT_OUT = (
    "The camera `animals`, the second half of the ImageNet images, and the shifts fog, "
    "motion_blur, dirty_lens and snow. Their row also has shot_noise, which led to one rule, and "
    "infrared, which was used in tuning."
)
IMAGES_KEPT_OUT = (
    "The fixed camera's constants never saw these images. Those for varied streams were chosen "
    "earlier, on all of the images and on these shifts."
)
TABLES = {
    "fixed_camera": Table(
        "fixed_camera.py DATA CACHE --name NAME --suite gains",
        "A head is fitted on a camera's earlier footage. That plays clean, and then later footage "
        "under a shift. Scores are mean recall, or top-1 where one class fills the stream.",
        CAMERAS_KEPT_OUT,
    ),
    "held_out_models": Table(
        "fixed_camera.py DATA CACHE --name NAME --suite held-out-models",
        "As `fixed_camera`, with other backbones: all four cameras under the seven severe shifts, "
        "and the streams that one class fills later.",
        "The models.",
    ),
    "substream": Table(
        "fixed_camera.py DATA CACHE --name NAME --suite substream",
        "As `fixed_camera`, but pixelate, jpeg and defocus_blur act on a frame 416 pixels wide, "
        "before it is stretched to the model's size.",
        "The camera `animals`, but for its backdrop, and the second half of the ImageNet images.",
    ),
    "sensor": Table(
        "fixed_camera.py DATA CACHE --name NAME --suite sensor",
        "As `substream`, under demosaiced noise, a steep tone curve and an infrared night mode, "
        "each followed by H.264, and under paired faults.",
        "The subjects of the camera `animals`: the second half of the ImageNet images.",
    ),
    "health": Table(
        "fixed_camera.py DATA CACHE --name NAME --suite health",
        "The health verdicts and events of the same cameras, against when each fault was applied.",
        CAMERAS_KEPT_OUT,
    ),
    "bad_start": Table(
        "endurance.py bad-start DATA CACHE --name NAME",
        "A camera with an uncalibrated model starts in bad conditions, and then sees clean frames.",
        "Nothing.",
    ),
    "month": Table(
        "endurance.py month DATA CACHE --name NAME",
        "One camera runs through 30 days and nights without a restart.",
        "Nothing.",
    ),
    "real_shifts": Table(
        "real_shifts.py DATA CACHE --name NAME",
        "A head fitted on Office's product photographs is shown its webcam and DSLR photographs "
        "from a cold start. Scores are top-1.",
        "Nothing: the limit on disagreement was chosen with timm's streams in view.",
    ),
    "other_tasks": Table(
        "other_tasks.py photographs DATA CACHE --name NAME --models yolox yolox-raw "
        f"--shifts {SEVERE_SHIFTS} clean",
        "COCO validation photographs under each shift, from a cold start, with training "
        "photographs as calibration and home. Scores are AP50.",
        "Every second photograph.",
    ),
    "multilabel": Table(
        "other_tasks.py photographs DATA CACHE --name NAME --models timm microsoft "
        f"--shifts {SEVERE_SHIFTS} clean",
        "As `other_tasks`, in mean average precision, for heads that are fitted on the training "
        "photographs. Their training labels are model-labelled, by YOLOX-nano.",
        "All but timm under defocus_blur, on which the share of the statistics was chosen.",
    ),
    "detr": Table(
        "other_tasks.py photographs DATA CACHE --name NAME --models detr "
        "--shifts gaussian_noise contrast",
        "As `other_tasks`, for facebook/detr-resnet-50 on fewer and smaller frames.",
        "The model.",
    ),
    "detector_cameras": Table(
        "other_tasks.py videos DATA CACHE --name NAME",
        "A video plays clean, and then 600 later frames under a shift. The frozen model's boxes on "
        "those frames without the shift are the truth. Scores are AP50.",
        "The photographs that stand for unseen objects, and one camera, though both have guided "
        "fixes.",
    ),
    "pedestrians": Table(
        "other_tasks.py pedestrians DATA CACHE --name NAME",
        "As `detector_cameras`, on a surveillance camera whose subjects are small. Only people are "
        "scored. The swaying camera's later frames are moved, in the truth too.",
        "Nothing.",
    ),
    "detector_speed": Table(
        "detector_speed.py DATA CACHE",
        "YOLOX-nano's time for a frame over plain ONNX Runtime's, with decoding on both sides.",
        TIMED,
    ),
    "varied": Table(
        "varied.py DATA CACHE --name NAME",
        "`auto` on streams of different photographs, uncalibrated and from a cold start, in one "
        "order. Cells are the gain, half of its 95% interval, and the frozen model's score.",
        IMAGES_KEPT_OUT,
    ),
    "methods": Table(
        "methods.py DATA CACHE --name NAME",
        "Each method, at a window of one frame, on the shuffled and pixelated stream of `varied`, "
        "with timm/resnet18.a1_in1k.",
        IMAGES_KEPT_OUT,
    ),
    "speed": Table(
        "speed.py --work CACHE/speed/NAME --rounds 7 --seconds 0.6 --rivals eager channels-last",
        "Every layer learns from every frame. Each contender has a process of its own, and they "
        "take turns. Cells are the median ratio to frozen ONNX Runtime, and peak resident memory.",
        TIMED,
    ),
    "cost": Table(
        "cost.py DATA CACHE",
        "`auto`'s mean processor time for a frame on one thread, over that of plain ONNX Runtime, "
        "which takes turns with it. Preprocessing counts on both sides.",
        TIMED,
    ),
    "gpu": Table(
        "gpu_step.py",
        "A whole learning step, from a frame's bytes on the host to an answer on the host, "
        "against rivals in float16 that are each recorded as one CUDA graph.",
        TIMED,
        needs_gpu=True,
    ),
}


def source_digest(folders: Iterable[Path]) -> str:
    digest = hashlib.sha256()
    for folder in folders:
        for file in sorted(folder.rglob("*")):
            if file.suffix in (".py", ".c", ".h", ".jpg"):
                digest.update(file.read_bytes())
    return digest.hexdigest()[:12]


def source_version() -> str:
    """A file names this checkout's commit, so the code that runs must be this checkout's."""
    product = [ROOT / folder for folder in PRODUCT.values()]
    imported = [Path(importlib.util.find_spec(name).origin).parent for name in PRODUCT]
    if source_digest(imported) != source_digest(product):
        places = ", ".join(map(str, imported))
        raise SystemExit(f"Python imports other code than this checkout's, from {places}.")
    return source_digest([*product, ROOT / "benchmarks"])


def commit() -> str:
    def git(*arguments: str) -> str:
        return subprocess.check_output(["git", *arguments], cwd=ROOT, text=True).strip()

    code = *PRODUCT.values(), "benchmarks", ":!benchmarks/results"
    changed = git("status", "--porcelain", "--untracked-files=no", "--", *code)
    return git("rev-parse", "--short", "HEAD") + "-modified" * bool(changed)


def only_table(printed: str) -> str:
    tables = re.findall(r"(?:^\|.*\|\n)+", printed + "\n", re.MULTILINE)
    if len(tables) != 1 or tables[0].count("\n") < 3:
        raise ValueError(f"It must print one table with rows, and printed:\n{printed}")
    return tables[0].strip()


def measure(name: str, table: Table, places: dict[str, str], results: Path = RESULTS) -> None:
    """`places` gives DATA, CACHE and NAME. The file keeps those words, and so holds no path."""
    script, *arguments = (
        re.sub("|".join(places), lambda word: places[word[0]], argument)
        for argument in shlex.split(table.command)
    )
    record = {
        "command": f"python benchmarks/{table.command}",
        "commit": commit(),
        "source": places["NAME"],
        "machine": describe_machine("onnxruntime-gpu" if table.needs_gpu else "onnxruntime"),
        "method": table.method,
        "kept_out_of_tuning": table.kept_out,
    }
    command = [sys.executable, str(ROOT / "benchmarks" / script), *arguments]
    rows = only_table(subprocess.check_output(command, text=True))
    print(rows, flush=True)
    results.mkdir(exist_ok=True)
    partial = results / f"{name}.partial"
    text = json.dumps({**record, "table": rows.splitlines()}, indent=2, ensure_ascii=False)
    partial.write_text(text + "\n", encoding="utf-8")
    partial.replace(results / f"{name}.json")


def shown(marker: re.Match[str], results: Path) -> str:
    name, pattern = marker["name"], marker["rows"]
    if name not in TABLES:
        raise ValueError(f"A page asks for the table {name}, which is not in TABLES.")
    file = results / f"{name}.json"
    if not file.exists():
        return NOT_MEASURED
    record = json.loads(file.read_text(encoding="utf-8"))
    header, rule, *rows = record["table"]
    if not (rows := [row for row in rows if re.search(pattern or "", row)]):
        raise ValueError(f"No row of the table {name} matches {pattern!r}.")
    columns = int(marker["columns"] or 0) or None
    cells = (row.split("|")[1:-1][:columns] for row in (header, rule, *rows))
    shown_rows = "\n".join(f"|{'|'.join(row)}|" for row in cells)
    return shown_rows if pattern else f"{shown_rows}\n\nAt {record['commit']}; {record['machine']}."


def filled(page: str, results: Path = RESULTS) -> str:
    def fill(part: re.Match[str]) -> str:
        return f"{part['start']}{shown(part, results)}\n\n{part['end']}"

    return MARKED.sub(fill, page)


def fill_pages() -> None:
    with Path(__file__).open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # another run may finish at the same moment
        for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
            text = page.read_text(encoding="utf-8")
            if (new := filled(text)) != text:
                page.write_text(new, encoding="utf-8")


def reason_to_skip(name: str, force: bool) -> str | None:
    if not force and (RESULTS / f"{name}.json").exists():
        return "measured already; --force (FORCE=1 with make) measures it again"
    if TABLES[name].needs_gpu and not shutil.which("nvidia-smi"):
        return "not measured, since it needs an NVIDIA GPU"
    return None


def measure_all(names: Iterable[str], data: Path, cache: Path, force: bool) -> list[str]:
    """Returns those that failed, so that one failure doesn't waste a night."""
    places = {"DATA": str(data), "CACHE": str(cache), "NAME": source_version()}
    cache.mkdir(parents=True, exist_ok=True)
    failed = []
    for name in names:
        reason = reason_to_skip(name, force)
        print(f"{name}: {reason or 'measuring'}", flush=True)
        if reason:
            continue
        try:
            if "DATA" in TABLES[name].command and not data.is_dir():
                raise ValueError(f"There is no {data}. docs/results.md says what DATA must hold.")
            measure(name, TABLES[name], places)
        except (subprocess.CalledProcessError, ValueError) as error:
            print(f"{name}: {error}", file=sys.stderr)
            failed.append(name)
    return failed


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("tables", nargs="*", metavar="TABLE", help=", ".join(TABLES))
    parser.add_argument("--data", type=Path, default=ROOT.parent / "shared" / "data")
    parser.add_argument("--cache", type=Path, default=ROOT / "build" / "results")
    parser.add_argument("--force", action="store_true", help="measure those that have a file too")
    parser.add_argument("--fill", action="store_true", help="measure nothing")
    args = parser.parse_args()
    if unknown := [name for name in args.tables if name not in TABLES]:
        parser.error(f"There is no table {unknown[0]}. Choose from {', '.join(TABLES)}.")

    names = args.tables or TABLES
    failed = [] if args.fill else measure_all(names, args.data, args.cache, args.force)
    fill_pages()
    if failed:
        raise SystemExit(f"These failed: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
