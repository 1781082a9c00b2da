"""Reading boxes and lists of labels, and moving them with the picture."""

import json
import shutil

import numpy as np
import pytest

from detectors import LABELS, scene, scenes
from edge_tta import EdgeTTAError
from edge_tta.evaluation.data.classes import Classes, ClassFinder
from edge_tta.evaluation.data.objects import read_objects
from edge_tta.evaluation.data.render import Damage, Renderer
from edge_tta.evaluation.data.streams import image_trials
from edge_tta.preprocessing import Preprocessing
from edge_tta.sources import Region
from labelled import write_boxes

SCENES = [*scenes(4), *scenes(2, (150, 90), seed=1), (scene({}), {})]
PIXELS = {"mean": (0, 0, 0), "std": (1, 1, 1)}
FITS = {
    "pad": Preprocessing(128, 128, **PIXELS, crop=1, pad=(114,) * 3),
    "corner": Preprocessing(128, 192, **PIXELS, crop=1, pad=(114,) * 3, align="top-left"),
    "stretch": Preprocessing(128, 192, **PIXELS, crop=1, stretch=True),
    "crop": Preprocessing(128, 128, **PIXELS, crop=0.9),
}


@pytest.fixture
def root(tmp_path):
    return write_boxes(tmp_path / "set", SCENES)


def read(data, labels=None, task="detect", only=(), names=LABELS):
    return read_objects(data, labels, ClassFinder(Classes(names), only), task)


def assert_scenes(samples):
    assert [sample.file.name for sample in samples] == [f"{n}.png" for n in range(len(SCENES))]
    for sample, (frame, boxes) in zip(samples, SCENES, strict=True):
        assert [LABELS[index] for index in sample.truth.counted] == list(boxes)
        pixels = sample.truth.boxes * (frame.shape[1::-1] * 2)
        np.testing.assert_allclose(pixels, np.reshape([*boxes.values()], (-1, 4)), atol=1e-6)


def change_coco(root, change):
    data = json.loads((root / "coco.json").read_text())
    change(data)
    (root / "coco.json").write_text(json.dumps(data))
    return root / "coco.json"


def test_every_layout_gives_the_boxes_that_were_drawn(root, caplog):
    assert_scenes(read(root / "coco.json"))
    assert_scenes(read(root / "images", root / "coco.json"))
    assert_scenes(read(root))
    assert not caplog.text.count("WARNING")
    (root / "labels" / "6.txt").unlink()
    (root / "data.yaml").write_text("names:\n  2: red\n  0: Blue\n  1: green\n  3: no\n")
    assert_scenes(read(root / "images"))
    assert "background: 1 of 7" in caplog.text
    (root / "data.yaml").unlink()
    (root / "labels" / "classes.txt").write_bytes("blue\r\ngreen\r\nred\r\n\r\n".encode("utf-16"))
    assert_scenes(read(root / "images", (root / "labels").rename(root / "elsewhere")))
    shutil.copytree(root / "elsewhere", root / "images", dirs_exist_ok=True)
    assert_scenes(read(root / "images"))
    (root / "images" / "classes.txt").unlink()
    numbers = [index for sample in read(root / "images") for index in sample.truth.indices]
    assert numbers == [LABELS[::-1].index(label) for _, boxes in SCENES for label in boxes]
    assert "taken for the model's own" in caplog.text


def test_a_crowd_is_ignored_as_a_box_and_present_as_a_label(root):
    path = change_coco(root, lambda data: data["annotations"][0].update(iscrowd=1))
    count = sum(len(boxes) for _, boxes in SCENES)
    for task, crowds in ("detect", 1), ("multilabel", 0):
        flags = [flag for sample in read(path, task=task) for flag in sample.truth.ignored]
        assert flags == [crowds] + [0] * (count - 1)


def test_a_name_that_the_model_lacks_is_an_error_unless_it_is_unused_or_left_out(root):
    path = change_coco(root, lambda data: data["categories"].append({"id": 5, "name": "things"}))
    assert_scenes(read(path))
    with pytest.raises(EdgeTTAError, match=r"category 0: 'green' is not one.*--only"):
        read(path, names=["blue", "red"])
    for data in path, root:
        kept = read(data, only=["red"], names=["blue", "red"])
        assert [s.truth.indices.tolist() for s in kept] == [[1] * ("red" in b) for _, b in SCENES]


@pytest.mark.parametrize(
    ("kind", "change", "message"),
    [
        ("annotations", {"image_id": 99}, "one of its images"),
        ("annotations", {"category_id": 1}, "one of its categories"),
        ("annotations", {"bbox": [1, 2, 3]}, "needs a bbox"),
        ("annotations", {"bbox": [1, 2, -3, 4]}, "needs a bbox"),
        ("annotations", {"bbox": [900, 2, 3, 4]}, "needs a bbox"),
        ("annotations", {"bbox": [float("nan"), 2, 3, 4]}, "needs a bbox"),
        ("images", {"width": 0}, "height above 0"),
        ("images", {"id": 1}, "two images have the id 1"),
        ("images", {"file_name": "1.png"}, "lists 1.png twice"),
        ("images", {"file_name": "gone.png"}, "there is no image"),
        ("categories", {"id": 90}, "two categories"),
    ],
)
def test_a_fault_in_coco_json_is_named(root, kind, change, message):
    with pytest.raises(EdgeTTAError, match=message):
        read(change_coco(root, lambda data: data[kind][0].update(change)))


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("labels/1.txt", "\n0 0.5 0.5 0.1", "1.txt, line 2: .* not five numbers"),
        ("labels/1.txt", "0 0.1 0.1 0.5 0.1 0.5 0.5", "as plain boxes"),
        ("labels/1.txt", "0 50 50 20 20", "Divide pixels"),
        ("labels/1.txt", "0.5 0.5 0.5 0.1 0.1", "is no class"),
        ("labels/1.txt", "3 0.5 0.5 0.1 0.1", "has no class 3"),
        ("labels/classes.txt", "blue\n\ngreen\nred", "line 2 is empty"),
        ("data.yaml", "nc: 3", "does not list its classes"),
        ("data.yaml", "names: [a", "line 1 is not YAML"),
        ("coco.json", "[]", "lacks COCO's lists"),
        ("coco.json", "{", "is not JSON"),
        ("tags.csv", "file,labels,by\nimages/0.png,red,blue,me", "more cells than the header"),
        ("tags.csv", "file,labels\nimages/0.png,red;mauve", "line 2: 'mauve'"),
        ("tags.csv", "file,labels\nimages/0.png,", "labels nothing"),
    ],
)
def test_a_fault_in_a_text_file_is_named(root, name, text, message):
    (root / name).write_text(text)
    with pytest.raises(EdgeTTAError, match=message):
        read(root / name if name in ("coco.json", "tags.csv") else root, task="multilabel")


@pytest.mark.parametrize(
    "rows",
    [
        "file,labels\n0.png,red;dark blue\n1.png,",
        'image;tags;note\n0.png;"red, dark_blue";x\n1.png;;y',
        "file,label\n0.png,red\n1.png\n0.png,2",
        "file,labels,,\n0.png,red,navy,\n1.png,,,",
        "file,label,label,note\n0.png,red,navy,green\n1.png,,,green",
        'file,labels\n0.png,"dark blue, navy|red"\n1.png,',
    ],
)
def test_a_table_may_list_several_labels_in_any_usual_way(root, rows):
    (root / "tags.csv").write_text(rows)
    names = "red", "green", "dark blue, navy"
    samples = read(root / "images", root / "tags.csv", "multilabel", names=names)
    assert [sample.truth.indices.tolist() for sample in samples] == [[0, 2], []]


def painted(picture, index):
    """The box round the pixels of one of the colours, in pixels."""
    channels = picture[..., ::-1].astype(int)
    mask = channels[..., index] - np.delete(channels, index, 2).max(axis=2) > 120
    rows, columns = np.nonzero(mask)
    return [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1] if rows.size else None


@pytest.mark.parametrize("fit", FITS)
@pytest.mark.parametrize(
    ("stream", "roi"), [("shuffled", None), ("shuffled", "10,20,75,90"), ("held", None)]
)
def test_boxes_stay_on_their_objects(root, fit, stream, roi):
    renderer = Renderer(FITS[fit], region=Region.parse(roi))
    frames, step = (280, 7) if stream == "held" else (40, 1)  # each image comes again, cropped
    (trial,) = image_trials(stream, read(root), [], renderer, frames, 1)
    checked = 0
    for at in range(0, frames, step):
        picture, truth = next(trial.frames(at)), trial.truth(at).in_view()
        boxes = truth.boxes * (picture.shape[1::-1] * 2)
        for index, box in zip(truth.counted, boxes[~truth.ignored], strict=True):
            np.testing.assert_allclose(box, painted(picture, index), atol=3 + 3 * (step > 1))
            checked += 1
        assert not any(painted(picture, index) for index in {0, 1, 2} - {*truth.indices})
    assert checked > 20


def test_a_pasted_subject_takes_its_boxes_along_and_the_backdrop_is_ignored(root):
    samples = read(root)
    (trial,) = image_trials("fixed", samples, [], Renderer(FITS["pad"]), 140, 1)
    assert sum(len(trial.truth(at).counted) for at in range(0, 140, 20)) == sum(
        len(boxes) for _, boxes in SCENES
    )
    for at in range(0, 140, 20):
        picture, truth = next(trial.frames(at)), trial.truth(at)
        assert truth.ignored.any()
        for index, box in zip(truth.counted, truth.boxes[~truth.ignored], strict=True):
            x1, y1, x2, y2 = np.rint(box * (picture.shape[1::-1] * 2)).astype(int)
            assert picture[y1 + 1 : y2 - 1, x1 + 1 : x2 - 1, 2 - index].min() > 220


def test_a_region_counts_what_is_mostly_in_it_and_a_fit_hides_nothing(tmp_path):
    boxes = {"red": (30, 10, 70, 30), "green": (10, 40, 50, 60), "blue": (0, 70, 20, 90)}
    samples = read(write_boxes(tmp_path, [(scene(boxes), boxes)]))

    def truth(fit, region):
        return next(image_trials("shuffled", samples, [], Renderer(fit, None, region), 1, 1)).truth

    inside = truth(FITS["stretch"], Region(40, 0, 100, 100))(0)
    assert inside.indices.tolist() == [0, 1] and inside.counted.tolist() == [0]
    np.testing.assert_allclose(100 * inside.boxes, [[0, 10, 30, 30], [0, 40, 10, 60]], atol=1e-4)
    cropped = truth(FITS["crop"], None)(0)
    assert cropped.counted.tolist() == [0, 1, 2] and cropped.boxes[2, 2] < 0


@pytest.mark.parametrize("fit", ["pad", "corner"])
def test_no_shift_reaches_the_bars(root, fit):
    samples, fit = read(root)[:1], FITS[fit]
    (trial,) = image_trials("shuffled", samples, [Damage("low_light", 5)], Renderer(fit), 1, 1)
    shown, clean = fit.fit(next(trial.frames(0))), fit.fit(SCENES[0][0])
    bars = (clean == 114).all(axis=2)
    assert bars.mean() > 0.1 and (shown[bars] == 114).all()
    assert shown[~bars].mean() < clean[~bars].mean() / 2
