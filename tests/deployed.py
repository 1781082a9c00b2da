"""ONNX files as people deploy them, and what plain ONNX Runtime makes of them."""

import numpy as np
import onnxruntime
import torch
from onnxruntime import quantization
from torch import nn

import edge_tta
from edge_tta.export import export
from edge_tta.formats.bundle import Bundle
from support import RAW_PIXELS, frames, randomise_norms, tensor_of


class ResidualNet(nn.Module):
    def __init__(self):
        super().__init__()

        def block(inputs, outputs, *shape, **options):
            conv = nn.Conv2d(inputs, outputs, *shape, bias=False, **options)
            return conv, nn.BatchNorm2d(outputs, momentum=1.0)

        self.stem = nn.Sequential(*block(3, 8, 3, 1, 1), nn.ReLU(), nn.MaxPool2d(2))
        self.branch = nn.Sequential(*block(8, 8, 3, 1, 1, groups=8), nn.ReLU6(), *block(8, 8, 1))
        self.top = nn.Sequential(*block(8, 16, 3, 2, 1), nn.ReLU(), nn.AdaptiveAvgPool2d(1))
        self.head = nn.Linear(16, 10)

    def forward(self, image):
        x = self.stem(image)
        return self.head(self.top(x + self.branch(x)).flatten(1))


def residual_net():
    torch.manual_seed(0)
    net, images = ResidualNet(), torch.cat([tensor_of(frame) for frame in frames(64, seed=99)])
    randomise_norms(net)
    with torch.no_grad():
        net.head.weight *= 2 / net(images).std(dim=0).mean()
        net.head.bias -= net(images).mean(dim=0)
    return net.eval()


def to_onnx(module, path, example=None, **options):
    """With the exporter's defaults, which fold BatchNorm."""
    example = torch.zeros(1, 3, 16, 16) if example is None else example
    torch.onnx.export(
        module, (example,), path, **{"dynamo": False, "input_names": ["x"], **options}
    )
    return path


def quantise(source, path, form="QDQ", activations="QUInt8", pictures=None, **options):
    class Images(quantization.CalibrationDataReader):
        feeds = ({"x": tensor_of(frame).numpy()} for frame in pictures or frames(32, seed=98))

        def get_next(self):
            return next(self.feeds, None)

    if form == "dynamic":
        quantization.quantize_dynamic(source, path, weight_type=quantization.QuantType.QUInt8)
    else:
        types = {"activation_type": quantization.QuantType[activations]}
        form = quantization.QuantFormat[form]
        quantization.quantize_static(source, path, Images(), form, **types, **options)
    return path


def plain(path):
    """A function from the model's input to its first output."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(path, options)
    name = session.get_inputs()[0].name
    return lambda image: session.run(None, {name: np.ascontiguousarray(image)})[0]


def bring(path, **options):
    """The model and the manifest of an ONNX file's bundle."""
    bundle = export(path, path.with_suffix(".tta"), **{**RAW_PIXELS, **options})
    return edge_tta.load(bundle, threads=1), Bundle.read(bundle).manifest
