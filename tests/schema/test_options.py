"""Each option of a case reaches every front end. A new option is tested here with no further line."""

import runpy
import shlex

import pytest

import kernelscope
from kernelscope.api import checks
from kernelscope.cli import checking, main
from kernelscope.reporting import code_export, records
from kernelscope.schema.case import OPTIONS, Case
from kernelscope.schema.errors import STOPPED
from kernelscope.schema.records import CheckRecord
from kernelscope.storage.journal import Journal

SAMPLES = {"flag": True, "integer": 7, "text": "it's <odd>", "list": ("a b", "c"), "assignments": {"N": "5"}}
BASE = Case("linear", candidates=("triton",), seed=0)


def with_option(option):
    return BASE.changed(**{option.name: list(option.choices)[-1] if option.choices else SAMPLES[option.kind]})


def each_option(wanted=lambda option: True):
    return pytest.mark.parametrize("option", [*filter(wanted, OPTIONS.values())], ids=lambda option: option.name)


@each_option()
def test_a_command_gives_the_case_back(option, monkeypatch):
    case, parsed = with_option(option), []

    def noting(targets, options, *_, **__):
        parsed.append(options.request(*targets)[0].changed(host=next(iter(options.workers), None)))

    monkeypatch.setattr(checking, "check", noting)
    main.app(shlex.split(code_export.command(case, None))[1:], standalone_mode=False)
    assert parsed == [case]


@each_option(lambda option: option.keyword)
def test_an_exported_script_gives_the_case_back(option, monkeypatch, tmp_path):
    case, given = with_option(option), []
    monkeypatch.setattr(checks, "_run", lambda case, *_: given.append(case) or True)
    (path := tmp_path / "script.py").write_text(code_export.script(case, None, path))
    runpy.run_path(str(path), run_name="__main__")
    assert given == [case] and option.keyword in kernelscope.check.__signature__.parameters


@each_option(lambda option: option.name != "candidates")
def test_the_json_has_it(option):
    case = with_option(option)
    printed, value = records.as_dict(records.error_record("linear", STOPPED, case)), getattr(case, option.name)
    assert printed["case"][option.name] == (list(value) if option.kind == "list" else value)


@each_option()
def test_the_journal_tells_it_apart(option, tmp_path):
    case, result = with_option(option), [CheckRecord(target="linear", verdict="pass", summary="")]
    Journal(tmp_path / "journal").add(case, None, result, [])
    again = Journal(tmp_path / "journal")
    assert (again.find(case, None), again.find(BASE, None)) == (result, None)
