"""Every method on one short stream of `varied.py`, one frame at a time.

    python benchmarks/methods.py DATA CACHE [--name NAME] [--model ViT] [--shift jpeg:3]

Passes are forward + backward for each frame. `edge-tta eval` compares methods on other streams.
"""

import argparse
import functools

import cv2

from edge_tta.methods.registry import METHODS
from tables import add_folders, kept, table
from varied import SOURCES, Stream, bundle, gain, play

WITHOUT_WINDOW = "frozen", "stats", "auto"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add_folders(parser)
    parser.add_argument("--model", choices=SOURCES, default="timm")
    parser.add_argument("--shift", default="pixelate", help="NAME[:SEVERITY]")
    parser.add_argument("--frames", type=int, default=400)
    args = parser.parse_args()
    args.cache.mkdir(parents=True, exist_ok=True)
    cv2.setNumThreads(1)

    stream = Stream("shuffled", args.shift, args.frames)
    path = bundle(args.model, False, args.data, args.cache)
    folder, records = args.cache / "results" / args.name / "methods", {}
    for method in METHODS:
        options = {} if method in WITHOUT_WINDOW else {"window": 1}
        measure = functools.partial(play, path, stream, args.data, method, **options)
        records[method] = kept(folder / f"{args.model}-{stream.key}-{method}.json", measure)

    rows = []
    for method, record in records.items():
        frozen, points, margin = gain([{**record, "frozen": records["frozen"]["answers"]}])
        passes = "+".join(f"{count / args.frames:.1f}" for count in record["passes"])
        rows.append([f"`{method}`", f"{frozen + points:.1f}", f"±{margin:.1f}", passes])
    print(table("Method, Top-1, Gain's interval, Passes", rows))


if __name__ == "__main__":
    main()
