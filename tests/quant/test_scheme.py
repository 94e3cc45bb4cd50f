import json

import pytest

from compiler import CompileError, compile_model
from tests.generators import networks
from tests.oracle import onnx_model
from tests.quant.models import SAME, Model, layers, noise, residual

MODEL = residual()
RANGES = {"x": (-4, 4), "r1": (0, 5), "c2": (-4, 4), "s": (0, 1), "a": (0, 6), "flat": (0, 6), "y": (-30, 30)}
WEIGHTS = {"w1": (-0.7, 0.7), "w2": (-0.5, 0.5), "w3": (-2, 2)}


def vendor_scheme(without=(), ranges=None, **types):
    """With the entries and keys that nncase 2.11 exports for this model."""
    entries = [
        {
            "Name": name,
            "DataType": types.get(name, "u8"),
            "DataRangeMode": "by_tensor",
            "DataRange": [{"Min": low, "Max": high, "IsFull": False}],
        }
        for name, (low, high) in (RANGES | WEIGHTS | (ranges or {})).items()
        if name not in without
    ]
    return {"Version": "1.0", "Model": None, "Outputs": entries}


def placements(result):
    return {name: layer["placement"] for name, layer in layers(result).items() if layer["op"] in ("conv", "matmul")}


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"export_weight_range_by_channel": False},
        {"calibrate_method": "Kld", "int16_budget": 0},
        {"quant_type": "int8", "w_quant_type": "int8"},
        {"target_cosine": 0.999999, "int16_budget": 0},
    ],
    ids=str,
)
def test_an_exported_scheme_gives_the_same_bytes_with_no_calibration(options):
    exported = MODEL.compile(export_quant_scheme=True, **options)
    imported = MODEL.compile(exported.quant_scheme.encode(), calibrated=False)
    assert imported.kmodel == exported.kmodel == MODEL.compile(**options).kmodel
    assert imported.report["warnings"] == []


def test_a_scheme_carries_the_room_of_channels_and_the_coarser_grids_of_short_rows():
    model = Model(networks.mobile(32), list(networks.images(8, 32)))
    exported = model.compile(export_quant_scheme=True)
    assert '"Room"' in exported.quant_scheme and '"Stretch"' in exported.quant_scheme
    assert model.compile(exported.quant_scheme.encode(), calibrated=False).kmodel == exported.kmodel


def test_the_export_has_the_models_names_and_a_range_for_each_output_channel():
    entries = {e["Name"]: e for e in json.loads(MODEL.compile(export_quant_scheme=True).quant_scheme)["Outputs"]}
    assert {*RANGES, *WEIGHTS} <= set(entries)
    assert [len(entries[name]["DataRange"]) for name in ("r1", "w1", "w3")] == [1, 8, 5]
    assert entries["r1"]["DataRange"][0]["Min"] == 0


@pytest.mark.parametrize("strict", [False, True])
def test_a_scheme_in_the_vendors_form_puts_the_model_on_the_kpu(strict):
    result = MODEL.compile(vendor_scheme(), calibrated=False, quant_scheme_strict_mode=strict)
    assert set(placements(result).values()) == {"kpu"}
    assert result.report["warnings"] == []
    assert MODEL.error(result) < 0.04


def test_a_range_travels_to_the_tensor_that_takes_its_place():
    text = f"""g (float[1,4,8,8] x) => (float[1,8,8,8] y) {{
        c = {SAME}(x, w1)  r = Relu(c)  again = Relu(r)  y = {SAME}(again, w2) }}"""
    model = Model(onnx_model(text, w1=(8, 4, 3, 3), w2=(8, 8, 3, 3)), noise(1, 4, 8, 8))
    scheme = vendor_scheme(without=[*(RANGES.keys() - {"x", "y"}), "w3", "r1"], ranges={"y": (-4, 4)})
    scheme["Outputs"] += vendor_scheme(without=[*RANGES, *WEIGHTS], ranges={"again": (0, 5)})["Outputs"]
    result = model.compile(scheme, calibrated=False)
    assert placements(result) == {"r": "kpu", "y": "kpu"}  # the second Relu is gone, and its name with it
    assert model.error(result) < 0.04


def test_only_strict_mode_keeps_the_files_weight_ranges():
    plain, wide = vendor_scheme(), vendor_scheme(ranges={"w1": (-7, 7)})
    for strict in False, True:
        a, b = (MODEL.compile(scheme, False, quant_scheme_strict_mode=strict).kmodel for scheme in (plain, wide))
        assert (a != b) == strict


@pytest.mark.parametrize(("short", "dtype"), [("u8", "uint8"), ("i8", "int8"), ("i16", "int16"), ("I16", "int16")])
def test_a_weight_and_a_tensor_take_the_type_given(short, dtype):
    result = MODEL.compile(vendor_scheme(w1=short, flat=short), calibrated=False)
    assert layers(result)["r1"]["weight_dtype"] == dtype
    assert layers(result)[layers(result)["y"]["inputs"][0]]["dtype"] == dtype
    assert MODEL.error(result) < 0.04


@pytest.mark.parametrize("short", ["f32", "f16"])
def test_a_convolution_with_float_weights_stays_on_the_cpu_and_says_why(short):
    result = MODEL.compile(vendor_scheme(w2=short), calibrated=False)
    assert placements(result)["c2"] == "cpu" and '"w2"' in layers(result)["c2"]["reason"]
    assert MODEL.error(result) < 0.04


def test_unknown_and_missing_names_are_reported_with_the_nearest():
    scheme = vendor_scheme(without=["x"], ranges={"x_": (-4, 4)})
    result = MODEL.compile(scheme, calibrated=False)
    unknown, missing = result.report["warnings"]
    assert '"x_" (nearest: "x")' in unknown and '"x" (nearest: "x_")' in missing
    assert placements(result)["r1"] == "cpu"
    assert MODEL.error(result) < 0.04


def test_an_edited_range_replaces_the_exported_ones_of_its_channels():
    scheme = json.loads(MODEL.compile(export_quant_scheme=True, int16_budget=0).quant_scheme)
    next(entry for entry in scheme["Outputs"] if entry["Name"] == "r1")["DataRange"][0]["Max"] = 0.25
    assert MODEL.error(MODEL.compile(scheme, calibrated=False)) > 0.2


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
def test_a_scheme_saved_on_windows_gives_the_same_bytes(encoding):
    text = json.dumps(vendor_scheme(), indent=2)
    saved = text.replace("\n", "\r\n").encode(encoding)
    assert MODEL.compile(saved, calibrated=False).kmodel == MODEL.compile(text.encode(), calibrated=False).kmodel


@pytest.mark.parametrize(
    ("scheme", "words"),
    [
        (b"", "not valid JSON"),
        (b"[]", "top level"),
        (vendor_scheme(x="u4"), "Outputs.0.DataType"),
        (vendor_scheme(ranges={"r1": (5, 0)}), '"r1" has a Min above its Max'),
        (vendor_scheme(ranges={"x": (0, float("nan"))}), "Outputs.0.DataRange.0.Max"),
        (vendor_scheme() | {"Kpuforge": {"Version": 2}}, "Kpuforge.Version"),
    ],
)
def test_a_damaged_scheme_is_refused_with_the_place(scheme, words):
    with pytest.raises(CompileError, match=words):
        MODEL.compile(scheme, calibrated=False)


def test_a_scheme_for_the_cpu_target_is_said_to_have_no_effect():
    warnings = residual().compile(vendor_scheme(), calibrated=False, target="cpu").report["warnings"]
    assert any("had no effect" in warning for warning in warnings)


@pytest.mark.parametrize(("op", "gates"), [("LSTM", 4), ("GRU", 3)])
def test_time_steps_that_read_different_formats_keep_their_own_roundings(op, gates):
    text = f'g (float[3,1,8] x, float[1,1,8] h) => (float[] y) {{ y = {op}<hidden_size=8>(x, w, r, b, "", h) }}'
    data = onnx_model(text, w=(1, gates * 8, 8), r=(1, gates * 8, 8), b=(1, gates * 16))
    samples = [{"x": x, "h": h} for x, h in zip(noise(3, 1, 8), noise(1, 1, 8, seed=1), strict=True)]
    result = compile_model(data, {"export_quant_scheme": True}, samples)
    assert result.report["estimate"]["launches"] == 1
    assert compile_model(data, quant_scheme=result.quant_scheme.encode()).kmodel == result.kmodel
