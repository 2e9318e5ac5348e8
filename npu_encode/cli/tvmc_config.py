"""The JSON file of `tvmc --config`, which holds defaults for the flags."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from npu_encode.cli.console import Parser
from npu_encode.cli.tvmc_flags import target_flags
from npu_encode.errors import InputError, located
from npu_encode.files import read_file
from npu_encode.text import decode_text

# One file served all of tvmc's commands.
_OF_OTHER_COMMANDS = "trials tuner number repeat timeout parallel early-stopping min-repeat-ms device profile".split()


def with_defaults(words: list[str]) -> list[str]:
    """Returns the command line with the file's flags in place of `--config`."""
    parser = Parser(prog="tvmc", add_help=False)
    parser.add_argument("--config")
    found, rest = parser.parse_known_args(words)
    if found.config is None or "compile" not in rest:
        return rest
    path = found.config if found.config.lower().endswith(".json") else f"{found.config}.json"
    parser.add_argument("--target", default="ethos-u")
    given = {word.partition("=")[0] for word in rest} | target_flags(parser.parse_known_args(rest)[0].target).keys()
    content = read_file(path)
    with located(path):
        try:
            flags = list(setting_flags(json.loads(decode_text(content))))
        except json.JSONDecodeError as error:
            raise InputError(f"it is no JSON ({error})", "correct it") from None
        except (AttributeError, KeyError, TypeError):
            raise InputError("it has the wrong form", 'write it as {"targets": [{"kind": "ethos-u"}], ...}') from None
        if spaced := [flag for flag, _ in flags if " " in flag]:  # argparse would take it for the model
            raise InputError(f"it gives the flag {spaced[0]!r}", "take the spaces out of its keys and kinds")
    defaults = [f"{flag}={value}" for flag, value in flags if flag not in given or flag == "--pass-config"]
    at = rest.index("compile") + 1
    return [*rest[:at], *defaults, *rest[at:]]


def setting_flags(settings: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    for name, value in settings.items():
        key = name.replace("_", "-")
        if key == "targets":
            yield "--target", ",".join(target["kind"] for target in value)
            for target in value:
                yield from ((f"--target-{target['kind']}-{k}", _text(v)) for k, v in target.items() if k != "kind")
        elif key in ("executor", "runtime") and isinstance(value, Mapping):
            options = {f"{key}-{value['kind']}-{option}": each for option, each in value.items() if option != "kind"}
            yield from setting_flags({key: value["kind"], **options})
        elif isinstance(value, Mapping):
            yield from ((f"--{key}", f"{option}={_text(each)}") for option, each in value.items())
        elif key not in _OF_OTHER_COMMANDS and value is not None:
            flag = f"--{name if name.startswith('target-') else key}"
            yield from ((flag, _text(each)) for each in (value if isinstance(value, list | tuple) else [value]))


def _text(value: Any) -> str:
    return (
        ",".join(map(_text, value))
        if isinstance(value, list)
        else str(int(value) if isinstance(value, bool) else value)
    )
