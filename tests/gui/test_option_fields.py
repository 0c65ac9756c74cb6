"""Each option that has no field of its own gets one from its declaration."""

import pytest

from kernelscope.gui.form.option_fields import OptionFields
from kernelscope.schema.case import OPTIONS, Case

SAMPLES = {"flag": True, "integer": 7, "text": "it's <odd>", "list": ("a", "b")}
GENERATED = [option for option in OPTIONS.values() if not option.own_field]


@pytest.mark.parametrize("option", GENERATED, ids=lambda option: option.name)
def test_a_field_gives_back_the_value_that_it_shows(qapp, option):
    fields, sample = OptionFields(), list(option.choices)[-1] if option.choices else SAMPLES[option.kind]
    for case in (Case("linear").changed(**{option.name: sample}), Case("linear")):
        fields.fill(case)
        assert Case("linear", **fields.read()) == case
