"""The edge-tta command. Results go to stdout; progress, logs and errors go to stderr."""

import signal
import sys


def main() -> None:
    # Loading takes seconds on a device. Ctrl-C has nothing to clear away yet, so it just quits.
    if (on_ctrl_c := signal.getsignal(signal.SIGINT)) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    if sys.argv[1:2] == ["doctor"]:  # which has to start when ONNX Runtime or OpenCV can't
        from .doctor import dispatch
    else:
        from .commands import dispatch

    signal.signal(signal.SIGINT, on_ctrl_c)
    dispatch()
