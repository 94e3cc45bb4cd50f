"""Exports networks of many families with random weights, each by its library's default exporter.

    python benchmarks/export_architectures.py FOLDER [NAME ...]

The result is a suite for `benchmarks.architectures`. Models that are already in the folder are kept. It needs torch,
onnxscript, timm, torchvision, ultralytics, transformers, keras and tensorflow, and nothing of kpuforge.

A freshly made network is a poor test: its signal fades layer by layer, and many residual branches start switched off.
So each batch norm is scaled to pass on a signal of unit size, and each gain that starts near zero is raised.
A new detector also detects nothing: its scores are about 0.00001. Its class biases are raised until it does.
"""

from __future__ import annotations

import json
import shutil
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

SAMPLES, DETECTOR_SAMPLES = 8, 32
"""The signal of a deep random detector varies so much from photo to photo that 8 do not show its range."""
BRANCH_GAIN = 0.25
TOKENS, VOCABULARY = 64, 1000

Samples = np.ndarray
"""Stacked on a first axis."""


def photos(side: int, count: int = SAMPLES) -> Samples:
    """Smooth at several scales, as photos are; NCHW, from 0 to 1."""
    random = np.random.default_rng(0)

    def plane(cells: int) -> np.ndarray:
        return np.asarray(Image.fromarray(random.random((cells, cells), "f")).resize((side, side), Image.BILINEAR))

    planes = [sum(plane(cells) for cells in (3, 9, 27)) / 3 for _ in range(3 * count)]
    return np.reshape(planes, (count, 1, 3, side, side)).astype("f")


def normalised_photos(side: int) -> Samples:
    return (photos(side) - 0.5) / 0.15


def signals(*shape: int) -> Samples:
    walks = np.cumsum(np.random.default_rng(0).normal(size=(SAMPLES, 1, *shape)), -1)
    return ((walks - walks.mean(-1, keepdims=True)) / walks.std()).astype("f")


def tokens() -> Samples:
    return np.random.default_rng(0).integers(5, VOCABULARY, (SAMPLES, 1, TOKENS))


def enliven(model: Any, batch: np.ndarray) -> None:
    import torch

    def to_unit_size(norm: Any, operands: Any) -> None:
        norm.running_var.fill_(operands[0].square().mean().item() or 1)

    for name, parameter in model.named_parameters():
        is_gain = any(word in name for word in ("gamma", "scale", "weight")) and parameter.squeeze().ndim == 1
        if is_gain and parameter.abs().max() < 1e-3:
            parameter.data.fill_(BRANCH_GAIN)
        elif name.endswith("weight") and not parameter.any():  # a head that starts at zero would hide every error
            parameter.data.normal_(0, parameter[0].numel() ** -0.5)
    norms = [layer for layer in model.modules() if isinstance(layer, torch.nn.modules.batchnorm._BatchNorm)]
    hooks = [norm.register_forward_pre_hook(to_unit_size) for norm in norms]
    with torch.no_grad():
        model.eval()(torch.from_numpy(batch))
    for hook in hooks:
        hook.remove()


def from_torch(model: Any, samples: Samples, path: Path, result: str = "") -> Samples:
    """`result` picks one output of a model that returns a dictionary."""
    import torch

    class Picked(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, x: Any) -> Any:
            return self.model(x)[result]

    network = Picked() if result else model
    enliven(network, samples[0])
    torch.onnx.export(network, (torch.from_numpy(samples[0]),), path.with_suffix(".onnx"), verbose=False)
    return samples


def from_torchvision(name: str, samples: Samples, path: Path, result: str = "", **settings: Any) -> Samples:
    import torchvision

    return from_torch(torchvision.models.get_model(name, **settings), samples, path, result)


def from_timm(name: str, side: int, path: Path, **settings: Any) -> Samples:
    import timm

    return from_torch(timm.create_model(name, **settings), normalised_photos(side), path)


def from_transformers(
    name: str, samples: Samples, path: Path, result: str = "last_hidden_state", **size: Any
) -> Samples:
    import transformers

    kind = getattr(transformers, name, None) or transformers.models.whisper.modeling_whisper.WhisperEncoder
    return from_torch(kind(kind.config_class(use_cache=False, **size)), samples, path, result)


def make_it_detect(model: Any, batch: np.ndarray) -> None:
    """Shifts each class head so that a hundredth of its scores pass one half."""
    import torch

    def shift(layer: Any, _: Any, logits: Any) -> None:
        layer.bias.data -= float(np.quantile(logits.numpy(), 0.99))

    head = model.model[-1]
    hooks = [branch[-1].register_forward_hook(shift) for branch in (*head.cv3, *getattr(head, "one2one_cv3", ()))]
    with torch.no_grad():
        model(torch.from_numpy(batch))
    for hook in hooks:
        hook.remove()


def from_ultralytics(name: str, path: Path, side: int = 224) -> Samples:
    import ultralytics

    model = ultralytics.YOLO(f"{name}.yaml")
    samples = photos(side, DETECTOR_SAMPLES)
    enliven(model.model, samples[:, 0])
    make_it_detect(model.model, samples[:, 0])
    with tempfile.TemporaryDirectory() as scratch:
        model.model.pt_path = f"{scratch}/model.pt"  # the export is written beside it
        shutil.move(model.export(format="onnx", imgsz=side), path.with_suffix(".onnx"))
    return samples


def from_keras(build: Callable[[Any, Any], Any], samples: Samples, path: Path) -> Samples:
    """`build` takes the keras module and an input, and gives the output."""
    import keras

    def to_unit_size(norm: Any, x: Any, **settings: Any) -> Any:
        norm.moving_variance.assign(np.full(norm.moving_variance.shape, np.mean(np.square(x)) or 1, "f"))
        return type(norm).call(norm, x, **settings)

    keras.utils.set_random_seed(0)
    x = keras.Input(batch_shape=samples.shape[1:])
    model = keras.Model(x, build(keras, x))
    norms = [layer for layer in model._flatten_layers() if isinstance(layer, keras.layers.BatchNormalization)]
    for norm in norms:
        norm.call = partial(to_unit_size, norm)
    model(samples[0])
    for norm in norms:
        del norm.call
    model.export(str(path.with_suffix(".tflite")), format="litert")
    return samples


def application(name: str, **settings: Any) -> Callable[[Any, Any], Any]:
    def build(keras: Any, x: Any) -> Any:
        network = getattr(keras.applications, name)
        return network(input_shape=x.shape[1:], weights=None, classifier_activation=None, **settings)(x)

    return build


def tutorial_cnn(keras: Any, x: Any) -> Any:
    for width in 16, 32:
        x = keras.layers.MaxPool2D()(keras.layers.Conv2D(width, 3, padding="same", activation="relu")(x))
    return keras.layers.Dense(10)(keras.layers.Dense(32, activation="relu")(keras.layers.Flatten()(x)))


def unet(keras: Any, x: Any, widths: tuple[int, ...] = (16, 32, 64)) -> Any:
    layers = keras.layers
    x = layers.ReLU()(layers.GroupNormalization(4)(layers.Conv2D(widths[0], 3, padding="same")(x)))
    if len(widths) == 1:
        return x
    inner = layers.Conv2DTranspose(widths[0], 2, 2)(unet(keras, layers.MaxPool2D()(x), widths[1:]))
    return layers.SeparableConv2D(widths[0], 3, padding="same")(layers.Concatenate()([x, inner]))


def temporal_cnn(keras: Any, x: Any) -> Any:
    x = keras.layers.Conv1D(64, 1)(x)
    for rate in 1, 2, 4, 8:
        x = x + keras.layers.Conv1D(64, 3, padding="causal", dilation_rate=rate, activation="gelu")(x)
    return keras.layers.UnitNormalization()(keras.layers.GlobalAveragePooling1D()(x))


def stacked_gru(keras: Any, x: Any) -> Any:
    return keras.layers.Dense(12)(keras.layers.GRU(64)(keras.layers.GRU(64, return_sequences=True)(x)))


def for_frames(preset: str, export: Callable[[Path], Samples], path: Path) -> Samples:
    """The kmodel is to take a camera's uint8 frames."""
    side = export(path).shape[-1]
    path.with_suffix(".json").write_text(json.dumps({"preset": preset}))
    return (photos(side) * 255).astype(np.uint8)


def channels_last(samples: Samples) -> Samples:
    return np.ascontiguousarray(np.moveaxis(samples, 2, -1))


_SMALL = {"hidden_size": 192, "intermediate_size": 768, "num_attention_heads": 3, "num_hidden_layers": 2}
_TEXT = _SMALL | {"vocab_size": VOCABULARY}
_CLASSIFIERS = "resnet18 mobilenet_v2 mobilenet_v3_small shufflenet_v2_x0_5 squeezenet1_1 mnasnet0_5 regnet_y_400mf"
_CONVOLUTIONAL = "convnextv2_atto ghostnet_050 lcnet_035 starnet_s050 efficientvit_b0 edgenext_xx_small mobilevit_xxs"
_DETECTORS = "yolov5n yolov6n yolov8n-seg yolov10n yolo11n-obb yolo12n"

EXPORTS: dict[str, Callable[[Path], Samples]] = {
    **{f"torchvision-{n}": partial(from_torchvision, n, normalised_photos(160)) for n in _CLASSIFIERS.split()},
    "torchvision-efficientnet_b0": partial(from_torchvision, "efficientnet_b0", normalised_photos(160)),
    "torchvision-googlenet": partial(
        from_torchvision, "googlenet", normalised_photos(160), aux_logits=False, init_weights=True
    ),
    "torchvision-lraspp": partial(
        from_torchvision, "lraspp_mobilenet_v3_large", normalised_photos(160), result="out", weights_backbone=None
    ),
    "torchvision-mc3_18": partial(from_torchvision, "mc3_18", signals(3, 4, 48, 48)),
    **{f"timm-{name}": partial(from_timm, name, 128) for name in _CONVOLUTIONAL.split()},
    "timm-dla46x_c": partial(from_timm, "dla46x_c", 128),
    "timm-test_nfnet": partial(from_timm, "test_nfnet", 160),
    "timm-pvt_v2_b0": partial(from_timm, "pvt_v2_b0", 128),
    "timm-poolformer": partial(from_timm, "poolformer_s12", 128),
    "timm-deit_tiny": partial(from_timm, "deit_tiny_patch16_224", 160, img_size=160, depth=4),
    "timm-gmlp_ti": partial(from_timm, "gmlp_ti16_224", 160, img_size=160),
    "timm-xcit_nano": partial(from_timm, "xcit_nano_12_p16_224", 160, depth=3),
    "timm-swin": partial(from_timm, "swin_tiny_patch4_window7_224", 112, img_size=112, depths=(2, 2), num_heads=(3, 6)),
    **{f"ultralytics-{name}": partial(from_ultralytics, name) for name in _DETECTORS.split()},
    "transformers-bert": partial(from_transformers, "BertModel", tokens(), **_TEXT),
    "transformers-gpt2": partial(
        from_transformers, "GPT2Model", tokens(), n_embd=192, n_head=3, n_layer=2, vocab_size=VOCABULARY
    ),
    "transformers-llama": partial(from_transformers, "LlamaModel", tokens(), num_key_value_heads=1, **_TEXT),
    "transformers-t5": partial(
        from_transformers, "T5EncoderModel", tokens(), d_model=192, d_ff=768, num_layers=2, vocab_size=VOCABULARY
    ),
    "transformers-clip": partial(from_transformers, "CLIPVisionModel", normalised_photos(224), **_SMALL),
    "transformers-segformer": partial(
        from_transformers, "SegformerForSemanticSegmentation", normalised_photos(128), result="logits", depths=[1] * 4
    ),
    "transformers-wav2vec2": partial(from_transformers, "Wav2Vec2Model", signals(8000), conv_dim=[64] * 7, **_SMALL),
    "transformers-whisper": partial(
        from_transformers, "WhisperEncoder", signals(80, 200), encoder_layers=2, max_source_positions=100
    ),
    "keras-mobilenet": partial(from_keras, application("MobileNet", alpha=0.5), channels_last(normalised_photos(128))),
    "keras-efficientnet_v2": partial(from_keras, application("EfficientNetV2B0"), channels_last(photos(128) * 255)),
    "keras-tutorial_cnn": partial(from_keras, tutorial_cnn, channels_last(photos(180))),
    "keras-unet": partial(from_keras, unet, channels_last(photos(96))),
    "keras-temporal_cnn": partial(from_keras, temporal_cnn, channels_last(signals(16, 256))),
    "keras-stacked_gru": partial(from_keras, stacked_gru, channels_last(signals(16, 24))),
}

LARGE: dict[str, Callable[[Path], Samples]] = {
    **{
        f"{name}-640": partial(for_frames, "yolo", partial(from_ultralytics, name, side=640))
        for name in ("yolo11n", "yolov5s", "yolov8s")
    },
    "resnet50-224": partial(for_frames, "imagenet", partial(from_timm, "resnet50", 224)),
}
"""Exported only when named, for the table of large models in docs/performance.md."""


def main(folder: Path, names: list[str]) -> None:
    for name in names or EXPORTS:
        if not (folder / name).exists():
            if not name.startswith("keras"):
                import torch

                torch.manual_seed(0)
            folder.mkdir(parents=True, exist_ok=True)
            samples = (EXPORTS | LARGE)[name](folder / name)
            (folder / name).mkdir()
            np.save(folder / name / "samples.npy", samples)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), sys.argv[2:])
