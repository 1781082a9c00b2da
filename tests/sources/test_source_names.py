"""What a source is called, with no secret, and which state that gives it."""

from types import SimpleNamespace

import pytest

from edge_tta import EdgeTTAError
from edge_tta.formats import durable
from edge_tta.service.naming import name_sources, state_path
from edge_tta.sources import open_source
from edge_tta.sources.secrets import hide_secrets

CAMERA = SimpleNamespace(method="auto", manifest=SimpleNamespace(identity="0123456789abcdef"))
ENDING = ".auto.0123456789ab.state"


def paths(folder, *sources):
    return [state_path(folder, CAMERA, names) for names in name_sources(list(sources), None)]


@pytest.mark.parametrize(
    ("source", "shown"),
    [
        ("rtsp://cam.test:554/live/1", None),
        ("rtsp://[::1]:554/Streaming/Channels/101", None),
        ("rtsp://cam.test/h264Preview_01_main", None),
        ("http://cam.test/axis-cgi/mjpg/video.cgi?resolution=640x480", None),
        ("rtsp://cam.test/monitor?channel=2&subtype=0", None),
        ("/dev/v4l/by-path/pci-0000:00:14.0-video-index0", None),
        ("v4l2src device=/dev/video0 ! video/x-raw,format=BGR ! appsink drop=1", None),
        ("nvarguscamerasrc ! video/x-raw(memory:NVMM), width=(int)1280 ! appsink", None),
        ("rtsp://me:SECRET@cam.test/live", "rtsp://***@cam.test/live"),
        ("rtsp://me:S@E[C R!T@cam.test/live", "rtsp://***@cam.test/live"),
        ("rtsp://me:S@E/C?R#E T:/@cam.test/live", "rtsp://***"),
        ("rtsp://me:SECRET/live", "rtsp://***"),
        ("rtsp:/me:SECRET@cam.test/live", "rtsp:/***@cam.test/live"),
        ("me:SECRET@cam.test/live", "***@cam.test/live"),
        ("rtmp://cam.test/live/SECRET", "rtmp://cam.test/live/***"),
        ("rtsp://cam.test/123456/live", "rtsp://cam.test/***/live"),
        ("http://cam.test/v?u=me&p=SECRET&ch=3", "http://cam.test/v?u=***&p=***&ch=3"),
        ("http://cam.test/v?SECRET", "http://cam.test/v?***"),
        ("http://cam.test/v?u[key]=SECRET", "http://cam.test/v?***"),
        ("http://cam.test/v?pwd=S&E&C=R#ET", "http://cam.test/v?pwd=***&***&***#***"),
        ("http://cam.test/v?ch=1;pwd=SECRET", "http://cam.test/v?ch=***"),
        ("http://cam.test/v?src=rtsp%3A%2F%2Fme%3ASECRET", "http://cam.test/v?src=***"),
        ("http://cam.test/v?pwd=SEC@RET", "http://***"),
        (
            "rtsp://cam.test/user=me&password=SEC/RET&channel=1",
            "rtsp://cam.test/user=***&password=***&channel=1",
        ),
        ("rtsp://cam.test/channel=1_password=SECRET_stream=0", "rtsp://cam.test/channel=***"),
        ('rtspsrc user-pw="SEC ! RET" ! appsink', "rtspsrc user-pw=*** ! appsink"),
        ("rtspsrc user-pw = SECRET ! appsink", "rtspsrc *** *** *** ! appsink"),
        ("souphttpsrc cookies=SECRET ! appsink", "souphttpsrc cookies=*** ! appsink"),
        (
            "rtspsrc location=rtsp://me:SECRET@cam.test ! appsink",
            "rtspsrc location=rtsp://***@cam.test ! appsink",
        ),
    ],
)
def test_only_what_is_known_to_be_harmless_is_shown(source, shown):
    assert hide_secrets(source) == (shown or source)


def test_a_missing_file_is_named_though_it_has_a_colon():
    with pytest.raises(EdgeTTAError, match=r"'gate/12:30\.mp4' does not exist"):
        open_source("gate/12:30.mp4")


@pytest.mark.parametrize(
    ("sources", "names"),  # as the first release's own code named them
    [
        (["0"], ["0-5feceb66"]),
        (["rtsp://me:pw@cam.test/live"], ["rtsp-cam-test-live-a232d362"]),
        (["rtsp://nvr.test/porch"], ["rtsp-nvr-test-porch-aa64fc8c"]),
        (["http://cam.test/v?u[key]=SECRET"], ["http-cam-test-v-u-key-SECRET-a4ced72f"]),
        (["http://cam.test/v?pwd=top&SECRET"], ["http-cam-test-v-pwd-SECRET-cfd71224"]),
        (
            ["http://cam.test/v?id=1", "http://cam.test/v?id=2"],
            ["http-cam-test-v-id-612a982b", "http-cam-test-v-id-2-87857d37"],
        ),
        (
            ["rtspsrc location=rtsp://me:pw@cam.test/porch ! appsink"],
            ["src-location-rtsp-cam-test-porch-appsink-3291e6e6"],
        ),
    ],
)
def test_the_first_releases_states_are_found_with_their_snapshots(sources, names, tmp_path):
    for name in names:
        for snapshot in "", ".1", ".4":
            (tmp_path / f"{name}{ENDING}{snapshot}").write_text(name + snapshot)
    for _ in range(2):
        for path, name in zip(paths(tmp_path, *sources), names, strict=True):
            assert path.read_text() == name
            assert path.with_name(f"{path.name}.4").read_text() == f"{name}.4"
    left = [path.name for path in tmp_path.iterdir()]
    assert len(left) == 3 * len(names) and "SECRET" not in str(left)


def test_an_earlier_state_that_is_in_use_stays_where_it_is(tmp_path):
    (earlier := tmp_path / f"http-cam-test-v-u-key-SECRET-a4ced72f{ENDING}").write_text("a state")
    with durable.sole_writer(earlier), pytest.raises(EdgeTTAError, match="Stop any other") as error:
        paths(tmp_path, "http://cam.test/v?u[key]=SECRET")
    assert earlier.exists() and "SECRET" not in str(error.value)


@pytest.mark.parametrize(
    "address", ["rtsp://nvr.test/{}", "http://a.test/v?u[n]={}", "http://a.test/?id={}"]
)
def test_cameras_that_are_shown_alike_share_nothing(address, tmp_path):
    porch, shed = address.format("porch"), address.format("shed")
    first, second = name_sources([porch, shed], None)
    assert second.shown == f"{first.shown} #2"
    together = paths(tmp_path, porch, shed)
    assert together[0] != together[1]
    assert together == paths(tmp_path, shed, porch)[::-1]
    assert together == paths(tmp_path, porch) + paths(tmp_path, shed)


@pytest.mark.parametrize("address", ["rtsp://me:{}@a.test/live", "http://a.test/?id=1&token={}"])
def test_a_state_outlasts_a_new_password(address, tmp_path):
    assert paths(tmp_path, address.format("old")) == paths(tmp_path, address.format("new"))
