"""Gets a build from Vela that computes what the source model does, or refuses the model."""

from functools import partial
from typing import NamedTuple

from npu_encode.errors import CheckError, InputError, VelaError
from npu_encode.source.builds import Build, Meanwhile
from npu_encode.source.checking import Fault, SourceCheck
from npu_encode.source.edits import Edits, Remedy
from npu_encode.source.formats import Source
from npu_encode.source.lowerings.lowering import Risk
from npu_encode.vela.options import VelaOptions


class Builds(NamedTuple):
    plain: Build | None  # of the model as it is, unless Vela fails on that
    right: Build  # the same, unless a fault had to be avoided


def first_edits(is_checked: bool) -> Edits:
    return Edits(Risk.CERTAIN if is_checked else Risk.LIKELY)


def right_build(
    source: Source, options: VelaOptions, edits: Edits, check: SourceCheck | None, meanwhile: Meanwhile = lambda: None
) -> Builds:
    """Raises `CheckError` for a fault that nothing mends."""
    try:
        plain = source.build(options, Edits(), partial(check.prepare, edits, meanwhile) if check else meanwhile)
    except VelaError:
        plain = None
    if plain and not plain.container.calls:
        return Builds(plain, plain._replace(edits=edits))
    build = mended_build(source, options, edits, check, plain)
    is_needless = plain and build.container.data == plain.container.data
    return Builds(plain, build._replace(applied=[]) if is_needless else build)


def mended_build(
    source: Source, options: VelaOptions, edits: Edits, check: SourceCheck | None, plain: Build | None = None
) -> Build:
    """Each round adds a remedy or passes a piece, so it ends."""
    build = _survived(source, options, edits, check, plain)
    while check and (faults := check.faults(build, options)):
        edits = build.edits
        for fault in faults:
            mended = _mended(source, fault, edits, options) if fault.shows(edits) else edits
            if not mended:
                raise CheckError(f"{_cause(fault)}, and no way around that was found", "change that layer")
            edits = mended
        if edits != build.edits:
            try:
                build = _survived(source, options, edits, check, plain)
            except InputError as error:
                raise CheckError(f"{_cause(faults[0])}, and {error.problem}", error.remedy) from None
    return build


def _survived(
    source: Source, options: VelaOptions, edits: Edits, check: SourceCheck | None, plain: Build | None
) -> Build:
    """Builds the model, with a remedy for each layer on which Vela fails."""
    while True:
        try:
            return source.build(options, edits, plain=plain)
        except VelaError as error:
            fault = check.failure(error.reason, edits, options) if check else None
            if not fault or not (mended := _mended(source, fault, edits, options)):
                raise
            edits = mended


def _mended(source: Source, fault: Fault, edits: Edits, options: VelaOptions) -> Edits | None:
    """Adds the first remedy with which the fault no longer shows."""
    for lowering in source.lowerings:
        risks = lowering.risks(source.model, options)
        sites = {layer.site for layer, risk in risks.items() if risk < Risk.CERTAIN}  # the others have it already
        for layers in fault.suspects:
            remedies = [
                Remedy(lowering, layer.site, str(layer), fault.cause) for layer in layers if layer.site in sites
            ]
            is_new = any(lowering not in edits.lowerings_at(each.site) for each in remedies)
            if is_new and not fault.shows(mended := edits.with_remedies(remedies)):
                return mended
    return None


def _cause(fault: Fault) -> str:
    return fault.cause.replace("{}", str(fault.suspects[0][0]), 1)
