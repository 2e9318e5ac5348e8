"""Lists the public interface, one fact to a line. It imports only public names, so it runs on any release.

python tests/support/interface.py > tests/released_interface.txt
"""

import argparse
import contextlib
import dataclasses
import importlib
import inspect
import io
import json
import tempfile
from unittest import mock

PACKAGES = ("npu_encode", "npu_encode.passes", "npu_encode.target", "npu_encode.tir")


def _parameters(title, function):
    for position, each in enumerate(inspect.signature(function).parameters.values()):
        place = f"at {position}" if each.kind is each.POSITIONAL_OR_KEYWORD else each.kind.description
        yield f"{title} takes {each.name} {place}"
        if each.default is not each.empty:
            yield f"{title} gives {each.name} the default {each.default!r}"
    required = [each.name for each in inspect.signature(function).parameters.values() if each.default is each.empty]
    yield f"{title} requires {', '.join(required) or 'nothing'}"


def python_names():
    for package in map(importlib.import_module, PACKAGES):
        for name in package.__all__:
            title, item = f"{package.__name__}.{name}", getattr(package, name)
            yield title
            if inspect.isclass(item) and issubclass(item, BaseException):
                yield from (f"{title} is a {base.__name__}" for base in item.__mro__[1:-1])
            elif callable(item):
                yield from _parameters(title, item)
            fields = [each.name for each in dataclasses.fields(item)] if dataclasses.is_dataclass(item) else []
            for member in sorted({*vars(item), *fields}) if inspect.isclass(item) else ():
                if not member.startswith("_"):
                    yield f"{title}.{member}"
                    if inspect.isfunction(method := getattr(item, member, None)):
                        yield from _parameters(f"{title}.{member}", method)


def _flags(title, parser):
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, command in action.choices.items():
                yield from _flags(f"{title} {name}", command)
        for flag in action.option_strings:
            yield f"{title} {flag} takes {'nothing' if action.nargs == 0 else 'a value'}"
            yield from (f"{title} {flag} {choice}" for choice in action.choices or ())


def flags():
    parse_known_args = argparse.ArgumentParser.parse_known_args

    def until_the_main_parser(parser, *arguments):
        if parser._subparsers:
            raise SystemExit
        return parse_known_args(parser, *arguments)

    for program, module in (("npu-encode", "npu_encode.cli.main"), ("tvmc", "npu_encode.cli.tvmc")):
        with mock.patch.object(argparse.ArgumentParser, "parse_known_args", autospec=True) as parse:
            parse.side_effect = until_the_main_parser
            with contextlib.suppress(SystemExit):
                importlib.import_module(module).main(["compile", "model.tflite"])
        yield from _flags(program, parse.call_args.args[0])


def _keys(title, value):
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _keys(f"{title}.{key}", item)
    elif isinstance(value, list) and value:
        yield from _keys(f"{title}[]", value[0])
    elif value is not None and value != []:
        yield f"{title} is {'a number' if type(value) in (int, float) else type(value).__name__}"


def json_keys():
    from npu_encode.cli.main import main

    with tempfile.TemporaryDirectory() as folder:
        u55, output = "--accelerator-config=ethos-u55-128", f"{folder}/mixed.tflite"
        for title, words in {
            "compile": ["compile", "models/mixed.tflite", "-o", output, u55],
            "batch": ["compile", "models/striped_vela.tflite", "-o", f"{folder}/batch/"],
            "inspect": ["inspect", output, "--commands"],
            "run": ["run", "models/striped_vela.tflite"],
            "verify": ["verify", "models/mixed.tflite", output],
            "error": ["inspect", f"{folder}/absent"],
        }.items():
            with contextlib.redirect_stdout(text := io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
                main([*words, "--json"])
            yield from _keys(f"json of {title}", json.loads(text.getvalue()))


def interface():
    return [*python_names(), *flags(), *json_keys()]


if __name__ == "__main__":
    print("\n".join(interface()))
