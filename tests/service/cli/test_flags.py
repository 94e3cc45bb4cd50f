import shlex
from pathlib import Path

import pytest
import typer

from compiler.errors import CompileError
from compiler.options import CompileOptions, parse_options
from service.cli import new_app
from service.cli.flags import SpacedNumbers, as_flags, flag_values, with_option_flags
from service.cli.options_page import options_page


def parsed(line):
    app, given = new_app(), {}
    app.command(cls=SpacedNumbers)(with_option_flags(lambda **flags: given.update(flag_values(flags))))
    typer.main.get_command(app).main(shlex.split(line), standalone_mode=False)
    return parse_options(given).model_dump(exclude_unset=True)


@pytest.mark.parametrize(
    ("line", "options"),
    [
        ("", {}),
        ("--target cpu --target-cosine 0.99", {"target": "cpu", "target_cosine": 0.99}),
        ("--no-dump-ir --swapRB", {"dump_ir": False, "swapRB": True}),
        (
            "--mean -1 .5 2e1 --std=1,2 --input-range '[0, 1]'",
            {"mean": [-1, 0.5, 20], "std": [1, 2], "input_range": [0, 1]},
        ),
        ("--output-names 12,b --output-names '[\"c,d\"]'", {"output_names": ["12", "b", "c,d"]}),
        ("--input-shapes in:0=1,n --input-shapes '{\"b\": [2]}'", {"input_shapes": {"in:0": [1, "n"], "b": [2]}}),
        ("--shape-bucket-range-info -1=1,64,8", {"shape_bucket_range_info": {"-1": [1, 64, 8]}}),
        ("--pre-process --letter-box-value 7", {"preprocess": True, "letterbox_value": 7}),
        ("--wquant-type Int16 --calib-method kld", {"w_quant_type": "int16", "calibrate_method": "Kld"}),
        ("--fixed-vars n:123", {"shape_bucket_fix_var_map": {"n": 123}}),
    ],
)
def test_flags_become_options(line, options):
    assert parsed(line) == options


@pytest.mark.parametrize(
    ("line", "message"),
    [("--input-shapes 1,3", "NAME=VALUE"), ("--mean [1,", "not valid JSON"), ("--quant-type int4", "'int16'")],
)
def test_a_bad_value_is_explained(line, message):
    with pytest.raises(CompileError, match=message):
        parsed(line)


def test_a_fix_can_be_pasted_back_as_flags():
    fix = {"output_names": ["it's, odd"], "swapRB": False, "input_layout": "NHWC", "input_shapes": {"x": [1, "n"]}}
    assert parsed(as_flags(fix)) == fix


@pytest.mark.parametrize("name", CompileOptions.model_fields)
def test_a_fix_can_reset_any_option(name):
    assert parsed(as_flags({name: None}))[name] == getattr(CompileOptions(), name)


def test_the_options_page_is_current():
    page = Path(__file__).parents[3] / "docs/options.md"
    assert page.read_text() == options_page(), "Run: python -m service.cli.options_page > docs/options.md"


def test_a_choice_may_be_in_any_letter_case():
    typed = {"calibrate_method": " noclip", "preprocess_inputs": {"x": {"input_type": "UInt8", "input_layout": "nhwc"}}}
    clean = {"calibrate_method": "NoClip", "preprocess_inputs": {"x": {"input_type": "uint8", "input_layout": "NHWC"}}}
    assert parse_options(typed) == parse_options(clean)


@pytest.mark.parametrize(("key", "advice"), [("model_layout", "Remove the option"), ("zzz", "Remove it")])
def test_an_option_with_no_near_match_is_not_mistaken_for_another(key, advice):
    with pytest.raises(CompileError, match=advice):
        parse_options({key: "NCHW"})
